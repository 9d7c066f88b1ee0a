"""Sums that give a whole period's phasor from part of one.

Once the response is over, a decay is an exponential on a background, around the period and up to the
next rise. Three stretches of it (early, late, and a base before the next rise) therefore fix the tail's
rate and the background. With the step D = early − base and the ratio ρ = (late − base) / D, both the
light left in the base and the unrecorded part of the period are D times a function of ρ alone.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Setup, fit_mixture, flatten_map

AREA, COSINE, SINE, EARLY, LATE, BASE = range(6)
# Rows of `Tail.completion`, after AREA, COSINE and SINE:
LEFT_IN_BASE = 3

_DEGREE = 9


class Tail(NamedTuple):
    """What the kernel needs to complete each decay."""

    weights: NDArray[np.float32]
    """(used delay, 3): the weights of the sums AREA, COSINE and SINE."""
    edges: NDArray[np.int64]
    """Cuts the used delays into stretches."""
    means: NDArray[np.float32]
    """(stretch, 3): the weight of each one's AREA in the sums EARLY, LATE and BASE."""
    flat: NDArray[np.float32]
    """AREA, COSINE and SINE of a background of 1."""
    base: NDArray[np.float32]
    """A flattened map that is added to the sum BASE."""
    completion: NDArray[np.float32]
    """(4, degree + 1): those functions times 1 − ρ, as polynomials in 2ρ/max_ratio − 1."""
    max_ratio: float
    base_variance: float = 0.0
    """The variance of the sum BASE for a background of 1."""


def plan_tail(setup: Setup, omega_per_ns: float, margin_ns: float) -> Tail | None:
    """Return the sums for this image, or None if its delays do not allow them.

    They must be even, fine enough to sample the response, and miss none of its rise.
    `margin_ns` allows for pixels whose response differs from the typical one.
    """
    data, detector = setup.data, setup.detector
    delay_ns = data.delay_ns[setup.used]
    begin_ns, end_ns = setup.response_span_ns
    if delay_ns.size < 8:
        return None
    step_ns = (delay_ns[-1] - delay_ns[0]) / (delay_ns.size - 1)
    if step_ns <= 0 or np.abs(np.diff(delay_ns) - step_ns).max() > 1e-3 * step_ns:
        return None
    if data.kind == "gated" and step_ns > (end_ns - begin_ns) / 8:
        return None
    own_base = setup.background is None and data.kind == "gated"
    span_ns = (round(begin_ns - margin_ns, 3), round(end_ns + margin_ns, 3))
    tail = _plan(delay_ns[0], step_ns, delay_ns.size, data.period_ns, span_ns, omega_per_ns, own_base)
    if tail is None:
        return None
    weights = tail.weights / detector.background_scale[setup.used, None]
    base, means = np.zeros(1, np.float32), tail.means.copy()
    if setup.background is not None:
        base = flatten_map(setup.background, data.pixel_sizes)
    elif not own_base:
        base[0], share = shared_background(setup)
        means[:, BASE - EARLY] = share / step_ns
    return tail._replace(weights=weights, means=means, base=base)


def shared_background(setup: Setup) -> tuple[float, float]:
    """Return a TCSPC detector's background per bin: a level, and a share of each pixel's photons.

    One detector has one dark rate and one chance of afterpulsing, and the whole image knows them far
    better than a pixel does.
    """
    pool, used = setup.pool, setup.used
    filled = np.flatnonzero(pool.pixels)
    if filled.size == 0:
        return 0.0, 0.0
    photons = pool.sums[filled][:, used].sum(axis=1) / pool.pixels[filled]
    levels = [
        fit_mixture(pool.sums[i], used, setup.typical, setup.detector).background / pool.pixels[i]
        for i in filled
    ]
    share = np.clip((levels[-1] - levels[0]) / max(photons[-1] - photons[0], 1e-9), 0, 1 / used.sum())
    return float(np.average(levels - share * photons, weights=pool.pixels[filled])), float(share)


@lru_cache(32)
def _plan(
    first_ns: float,
    step_ns: float,
    count: int,
    period_ns: float,
    span_ns: tuple[float, float],
    omega_per_ns: float,
    own_base: bool,
) -> Tail | None:
    delay_ns = first_ns + step_ns * np.arange(count)
    # Each sample stands for one step, but for those that lie past one period.
    extent_ns = np.clip(period_ns - step_ns * np.arange(count), 0, step_ns)
    gap_ns = period_ns - extent_ns.sum()
    since_ns = (delay_ns - span_ns[1]) % period_ns
    quiet_ns = period_ns - (span_ns[1] - span_ns[0])
    quiet = np.flatnonzero((since_ns < quiet_ns) & (extent_ns > 0))
    quiet = quiet[np.argsort(since_ns[quiet])]
    has_gap = gap_ns > 1e-3 * step_ns
    gap_start_ns = since_ns[-1] + step_ns / 2
    if has_gap and gap_start_ns + gap_ns > quiet_ns + step_ns:
        return None

    tail = quiet[since_ns[quiet] < gap_start_ns] if has_gap else quiet
    base = quiet[tail.size :] if own_base else quiet[:0]
    if own_base and (gap_ns < 0.1 * period_ns or base.size == 0):
        tail, base = np.split(quiet, [quiet.size - quiet.size // 3])
    elif not own_base:
        # The end of the tail says most about what follows it, if there are several lifetimes.
        tail = tail[tail.size // 3 :]
    wave = extent_ns * np.exp(1j * omega_per_ns * delay_ns)
    weights = np.column_stack([extent_ns, wave.real, wave.imag]).astype(np.float32)
    nothing = np.zeros((4, 1), np.float32)
    whole = Tail(
        weights,
        np.array([0, count]),
        np.zeros((1, 3), np.float32),
        weights.sum(axis=0, dtype=float).astype(np.float32),
        nothing[0],
        nothing,
        np.inf,
    )
    if not has_gap and not own_base:
        return whole
    if tail.size < 4 or np.ptp(since_ns[tail]) < 0.05 * period_ns:
        return None
    means = np.zeros((count, 3))
    for column, members in enumerate((tail[: tail.size // 2], tail[tail.size // 2 :], base)):
        means[members, column] = 1 / max(extent_ns[members].sum(), 1e-30)
    starts = np.flatnonzero(np.diff(means, axis=0, prepend=-1).any(axis=1))

    tau_ns = np.geomspace(np.ptp(since_ns[tail]) / 16, np.ptp(since_ns[tail]) * (2.5 if own_base else 5), 96)
    early, late, left = (means.T * extent_ns) @ np.exp(-since_ns[:, None] / tau_ns)
    ratio = (late - left) / (early - left)
    rate = np.array([[0], [1j * omega_per_ns]]) - 1 / tau_ns
    # The gap's missing samples, as a geometric series whose last term may be a fraction.
    missing = step_ns * np.exp(rate * step_ns) * np.expm1(rate * gap_ns) / np.expm1(rate * step_ns)
    missing *= np.exp(-since_ns[-1] / tau_ns + np.array([[0], [1j * omega_per_ns * delay_ns[-1]]])) * has_gap
    values = np.stack([missing[0].real, missing[1].real, missing[1].imag, left]) / (early - left)
    # All four have a pole at ρ = 1, which no polynomial could follow.
    completion = np.polyfit(2 * ratio / ratio.max() - 1, (values * (1 - ratio)).T, _DEGREE).T
    return whole._replace(
        edges=np.append(starts, count),
        means=means[starts].astype(np.float32),
        completion=np.ascontiguousarray(completion, np.float32),
        max_ratio=float(ratio.max()),
        base_variance=1 / base.size if base.size else 0.0,
    )
