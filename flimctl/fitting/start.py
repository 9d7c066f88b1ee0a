"""Screening a group of pixels, and first estimates for those worth fitting."""

import numpy as np
from numpy.typing import NDArray

from flimctl.fitting.mixture import Guess
from flimctl.fitting.problem import (
    ACTIVE,
    CHI2,
    GAIN,
    ITERATIONS,
    LIVE_SHARE,
    PER_FRAME,
    PHOTONS,
    READ_VARIANCE,
    STATUS,
    THETA,
    Components,
    Problem,
    Samples,
    StartTable,
    group_rows,
    parameter_rows,
)
from flimctl.fitting.screening import close_tally, live_share, open_tally, read_photons
from flimctl.model.status import Status
from flimctl.physics.curves import evaluate
from flimctl.physics.detection import Detector, variance
from flimctl.physics.forward import ForwardModel
from flimctl.vector.compiling import inline, kernel
from flimctl.vector.functions import clip, maximum, minimum
from flimctl.vector.lanes import LANES, Lanes, Rows, count, magnitude, registers, rows_at, splat, where
from flimctl.vector.loading import load_map

_SPREAD, _LOG_TAU, _AREA, _FLOOR, _EDGE = range(5)
_KNOTS = 16
_ZONES = 10
# The rising edge is the mean of the quantiles of a decay below this one.
_EDGE_SHARE = 0.3
# Flat background passes for a decay in about one pixel of 2,000.
_FLAT_SIGMAS = 5.5
_TILT_SIGMAS = 3.6
_MAX_SATURATED_SHARE = 1 / 3
_UNBOUNDED = 1e30
# With several components, pixels differ more in their fractions than in their lifetimes.
_FOLLOWS = 0.3


def order_samples(
    delay_ns: NDArray[np.float64],
    used: NDArray[np.bool_],
    onset_ns: float,
    period_ns: float,
    detector: Detector,
) -> Samples:
    """Return the `used` samples in order of time since `onset_ns`, around the period."""
    index = np.flatnonzero(used)
    since_ns = (delay_ns[index] - onset_ns) % period_ns
    order = np.argsort(since_ns, kind="stable")
    index, since_ns = index[order], since_ns[order]
    gaps_ns = np.diff(since_ns, append=since_ns[0] + period_ns)
    # A sample beside the unrecorded part of the period does not stand for it.
    gaps_ns = np.minimum(gaps_ns, 2 * np.sort(gaps_ns)[-2])
    extent_ns = (gaps_ns + np.roll(gaps_ns, 1)) / 2
    zones = min(_ZONES, index.size)
    return Samples(
        index.astype(np.int32),
        since_ns.astype(np.float32),
        extent_ns.astype(np.float32),
        np.reciprocal(detector.background_scale[index]),
        (np.arange(zones + 1) * index.size // zones).astype(np.int32),
        float(((extent_ns * (since_ns - np.average(since_ns, weights=extent_ns))) ** 2).sum()),
    )


def start_table(
    typical: ForwardModel, samples: Samples, detector: Detector, guess: Guess, *, uses_edge: bool
) -> StartTable:
    """Measure model decays of known lifetime as a pixel will be measured, for a response with no maps."""
    log_tau = np.linspace(
        np.log(typical.period_ns / 2000), np.log(typical.period_ns), _KNOTS, dtype=np.float32
    )
    (curves,) = evaluate(typical, np.exp(log_tau), 0, _KNOTS)
    density = (curves * detector.signal_scale[:, None])[samples.delay] * samples.per_background[:, None]
    measured = np.empty((_KNOTS // LANES, 4, LANES), np.float32)
    _measure_all(samples, density.reshape(len(density), -1, LANES).transpose(1, 0, 2).copy(), measured)
    floor, area, centroid_ns, edge_ns = measured.transpose(1, 0, 2).reshape(4, _KNOTS)
    spread_ns = centroid_ns - edge_ns if uses_edge else centroid_ns
    # Keep the knots that can be told apart: spread levels off at both ends.
    kept: list[int] = []
    for knot in np.flatnonzero(area > 1e-3 * area.max()).tolist():
        if not kept or spread_ns[knot] > spread_ns[kept[-1]] + 0.1 * np.exp(log_tau[kept[-1]]):
            kept.append(knot)
        elif len(kept) == 1:
            kept[0] = knot
    knots = np.stack([spread_ns, log_tau, area, floor, edge_ns])[:, kept or [_KNOTS // 2]]
    return StartTable(
        np.ascontiguousarray(knots),
        float(typical.t0_ns[0]),
        uses_edge,
        np.log(guess.tau_ns, dtype=np.float32),
        guess.share.astype(np.float32),
        1.0 if len(guess.share) == 1 else _FOLLOWS,
    )


@kernel
def _measure_all(samples: Samples, density: NDArray[np.float32], measured: NDArray[np.float32]) -> None:
    for group in range(len(density)):
        out = rows_at(measured[group].ctypes.data)
        out[0], out[1], out[2], out[3], _, _ = _measure(samples, rows_at(density[group].ctypes.data), True)


@inline
def _measure(
    samples: Samples, density: Rows, needs_edge: bool
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Return the darkest zone's level; the area, centroid and rising edge above it; the mean; the contrast.

    A pixel whose noise exceeds its contrast is flat.
    """
    floor, total, squares, area, moment = splat(_UNBOUNDED), splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    flat_area = flat_moment = np.float32(0)
    for zone in range(samples.zone_start.size - 1):
        begin, end = samples.zone_start[zone], samples.zone_start[zone + 1]
        level = splat(0.0)
        for k in range(begin, end):
            extent_ns = samples.extent_ns[k]
            level += density[k]
            area += density[k] * extent_ns
            moment += density[k] * (extent_ns * samples.since_ns[k])
            flat_area += extent_ns
            flat_moment += extent_ns * samples.since_ns[k]
        total += level
        squares += level * level * (1 / (end - begin))
        floor = minimum(floor, level * (1 / (end - begin)))
    area = maximum(area - floor * flat_area, 1e-20)
    centroid_ns = (moment - floor * flat_moment) / area
    edge_ns, remaining = splat(samples.since_ns[0]), splat(1.0)
    if needs_edge:
        per_area = (1 / _EDGE_SHARE) / area
        for k in range(samples.delay.size):
            remaining = where(
                remaining > 0.0, remaining - (density[k] - floor) * per_area * samples.extent_ns[k], 0.0
            )
            edge_ns += maximum(remaining, 0.0) * samples.extent_ns[k]
            if count(remaining > 0.0) == 0:
                break
    mean = total * (1 / samples.delay.size)
    # Two tests against a flat line, in units of one sample's variance: any structure, and a tilt.
    freedom = samples.zone_start.size - 2
    uneven = (squares - total * mean) * (1 / (freedom + _FLAT_SIGMAS * (2 * freedom) ** 0.5))
    tilt = maximum(area * (flat_moment / flat_area - centroid_ns), 0.0)
    return (
        floor,
        area,
        centroid_ns,
        edge_ns,
        mean,
        maximum(uneven, tilt * tilt * (1 / (_TILT_SIGMAS**2 * samples.tilt_variance))),
    )


@inline
def _look_up(knots: NDArray[np.float32], row: int, spread_ns: Lanes) -> Lanes:
    value = splat(knots[row, 0])
    for knot in range(knots.shape[1] - 1):
        low, high = knots[_SPREAD, knot], knots[_SPREAD, knot + 1]
        value += clip(spread_ns - low, 0.0, high - low) * (
            (knots[row, knot + 1] - knots[row, knot]) / (high - low)
        )
    return value


@inline
def begin(
    problem: Problem, components: Components, pixel: int, counts: Rows, density: Rows, group: Rows
) -> None:
    """Fill `group` for the pixels from `pixel` on, and turn `counts` into what the fit compares with."""
    image, samples, table = problem.image, problem.samples, problem.table
    detector = image.detector
    tally = registers()
    open_tally(image, pixel, counts, tally)
    for k in range(samples.delay.size):
        density[k] = read_photons(image, pixel, counts, samples.delay[k], tally) * samples.per_background[k]
    # Least squares needs the corrected counts, which are infinite in a saturated gate.
    tolerated = 0.0 if problem.least_squares else _MAX_SATURATED_SHARE
    photons, status = close_tally(image, pixel, counts, tally, tolerated)
    group[STATUS], group[PHOTONS] = status, photons
    if count(status == Status.GOOD.value) == 0:
        return
    group[LIVE_SHARE] = live_share(image, tally)
    if detector.is_analog or detector.has_dead_time or problem.least_squares:
        for k in range(samples.delay.size):
            counts[samples.delay[k]] = density[k] * detector.background_scale[samples.delay[k]]
    floor, area, centroid_ns, edge_ns, mean, contrast = _measure(samples, density, table.uses_edge)

    per_frame, read_variance = load_map(detector.per_frame, pixel), load_map(detector.read_variance, pixel)
    width_ns, t0_ns = load_map(problem.width_ns, pixel), load_map(problem.t0_ns, pixel)
    background = load_map(problem.background, pixel)
    noise = variance(mean, detector.piles_up, per_frame, read_variance)
    verdict = where(contrast < noise, Status.NO_DECAY.value, ACTIVE)
    verdict = where(magnitude(width_ns + t0_ns + background) < _UNBOUNDED, verdict, Status.INVALID.value)
    group[STATUS] = where(status == Status.GOOD.value, verdict, status)
    group[PER_FRAME], group[READ_VARIANCE] = per_frame, read_variance
    group[ITERATIONS] = group[GAIN] = group[CHI2] = 0.0

    amplitude_at, background_at, width_at, t0_at = parameter_rows(components)
    step_row, low_row, high_row, _, _ = group_rows(components)
    theta, low, high = group + THETA, group + low_row, group + high_row
    spread_ns = centroid_ns - (edge_ns if table.uses_edge else t0_ns - table.t0_ns)
    log_tau = _look_up(table.knots, _LOG_TAU, spread_ns)
    amplitude = area / _look_up(table.knots, _AREA, spread_ns)
    for c in range(len(components)):
        log_tau -= table.log_tau[c] * table.share[c] if c < problem.species else 0.0
    for c in range(len(components)):
        theta[c] = table.log_tau[c] + table.follows * log_tau
        low[c], high[c] = problem.log_tau_limits[c, 0], problem.log_tau_limits[c, 1]
        theta[amplitude_at + c] = amplitude * table.share[c]
        low[amplitude_at + c], high[amplitude_at + c] = -_UNBOUNDED if problem.profiles else 1e-6, _UNBOUNDED
    leaked = amplitude * _look_up(table.knots, _FLOOR, spread_ns)
    theta[background_at] = maximum(floor - leaked, 0.3 * floor + 0.003 * mean)
    low[background_at] = background
    high[background_at] = splat(_UNBOUNDED) if problem.fits_background else background
    theta[width_at] = low[width_at] = high[width_at] = width_ns
    theta[t0_at] = low[t0_at] = high[t0_at] = t0_ns
    if problem.fits_width:
        low[width_at], high[width_at] = width_ns * 0.4, width_ns * 2.5
    if problem.fits_t0:
        theta[t0_at] += edge_ns - _look_up(table.knots, _EDGE, spread_ns)
        low[t0_at], high[t0_at] = t0_ns - 1.5 * width_ns, t0_ns + 1.5 * width_ns
    for i in range(t0_at + 1):
        theta[i] = clip(theta[i], low[i], high[i])
        group[step_row + i] = 0.0
