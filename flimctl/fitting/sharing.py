"""Lifetimes that all pixels share, each with amplitudes and a background of its own."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimctl.fitting.fit import fit_pixels
from flimctl.fitting.setup import Setup
from flimctl.fitting.species import Species
from flimctl.model.cutting import cut, memory_limit_bytes
from flimctl.parallel import each, progress

# Each pool adds a bias of about 1 / its photons, which no number of pools averages away.
_PHOTONS_PER_POOL = 100_000
_MAX_POOLS = 256
_MAX_ITERATIONS = 40
_REACH_LOG_TAU = 0.5
# Every lifetime, and every ratio of two, must stand this many deviations clear.
_SIGNIFICANT = 3.0


@dataclass(frozen=True)
class SharedLifetimes:
    """The lifetimes in ns and their deviations, in the order of the species. NaN if the data cannot tell."""

    tau_ns: NDArray[np.float64]
    tau_sd_ns: NDArray[np.float64]


def fit_shared(images: Iterable[Setup], species: Species) -> SharedLifetimes:
    """Maximise the likelihood of all images together, by Newton steps on the lifetimes.

    Lazy images that cannot be pooled are read again for each step, so that they need not fit in memory.
    """
    pools = [pool for setup in images for pool in _pooled(setup)]
    brightest = max(pools, key=lambda pool: pool.pool.total.sum())
    low, high = species.log_tau_limits(brightest.data.period_ns)[: species.count].T.astype(np.float64)
    start = species.guess(brightest)
    log_tau = np.log(start.tau_ns[: species.count]).clip(low, high)
    free = low < high
    step, gain = np.zeros_like(log_tau), 0.0
    # Each pool's own fit stops a little short of its best, which leaves this much noise in the slope.
    tolerance = 0.02 + 1e-4 * sum(pool.pixels for pool in pools)
    unknown = SharedLifetimes(log_tau * np.nan, log_tau * np.nan)
    for _ in range(_MAX_ITERATIONS):
        fixed = replace(species, start=start, bounds_ns=tuple((tau, tau) for tau in np.exp(log_tau)))
        slope, curvature, amplitude, fitted = _profile(pools, fixed)
        if (overshoot := -slope @ step) > 0.6 * gain > 0.01 or (gain and not curvature.any()):
            kept = np.clip(gain / (gain + max(overshoot, 0)), 0.3, 0.7)
            log_tau, step, gain = log_tau - (1 - kept) * step, kept * step, kept * gain
            continue
        moving = free & ~((log_tau <= low) & (slope < 0)) & ~((log_tau >= high) & (slope > 0))
        inner = curvature[np.ix_(moving, moving)]
        if not (np.linalg.eigvalsh(inner) > 0).all():
            return unknown
        covariance = np.zeros_like(curvature)
        covariance[np.ix_(moving, moving)] = np.linalg.inv(inner)
        step = covariance @ slope
        step = (log_tau + step / max(1, np.abs(step).max() / _REACH_LOG_TAU)).clip(low, high) - log_tau
        log_tau, gain = log_tau + step, slope @ step
        if gain < tolerance or np.abs(step).max() < 1e-5:
            supported = (
                (moving == free).all() and (amplitude[free] > 0).all() and _resolved(log_tau, covariance)
            )
            # Pixels that cannot be pooled leave their bias in, and the error must own up to it.
            log_sd = np.hypot(np.sqrt(covariance.diagonal()), free * fitted / max(amplitude.sum(), 1))
            return SharedLifetimes(np.exp(log_tau), np.exp(log_tau) * log_sd) if supported else unknown
    return unknown


def _pooled(setup: Setup) -> list[Setup]:
    """Return the image in a few bright pools, unless its pixels have responses or pile-up of their own."""
    detector = setup.detector
    if (
        setup.data.kind == "gated"
        or setup.model.has_pixel_tables
        or detector.piles_up
        or detector.has_dead_time
    ):
        if setup.counts.chunks is None:
            return [setup]
        dims = ("y", "x") if setup.counts.nbytes > memory_limit_bytes() else ()
        return [setup.isel(region) for region in cut(setup.counts, dims)]
    photons = setup.pool.total.sum() / max(int(setup.pool.pixels.sum()), 1)
    members = max(_PHOTONS_PER_POOL / max(photons, 1e-3), setup.pixels / _MAX_POOLS)
    binning = math.ceil(min(members, setup.pixels**2) ** (1 / max(len(setup.data.pixel_sizes), 1)))
    return [setup.with_data(setup.sound_data().bin(binning)).load()]


def _profile(
    pools: Sequence[Setup], fixed: Species
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], int]:
    """Return the summed slope and curvature along each ln τ, the summed amplitudes, and the fits made."""
    parts = each((partial(_summed_profile, fixed), pool) for pool in pools)
    sums = zip(*progress(parts, len(pools), "image"), strict=True)
    slope, lower, amplitude, fitted = (np.sum(values, axis=0) for values in sums)
    size, count = fixed.count + fixed.scatter, fixed.count
    curvature = np.zeros((size, size))
    curvature[np.tril_indices(size)] = lower
    curvature += np.tril(curvature, -1).T
    return slope[:count], curvature[:count, :count], amplitude[:count], int(fitted)


def _summed_profile(fixed: Species, pool: Setup) -> tuple[Any, ...]:
    maps = fit_pixels(pool, fixed, profiles=True).maps
    sums = (np.nansum(maps[name], axis=1, dtype=np.float64) for name in ("slope", "curvature", "amplitude"))
    return *sums, int(np.isfinite(maps["slope"][0]).sum())


def _resolved(log_tau: NDArray[np.float64], covariance: NDArray[np.float64]) -> bool:
    own = covariance.diagonal()
    of_ratio = own[:, None] + own - 2 * covariance
    apart = np.subtract.outer(log_tau, log_tau) ** 2 >= _SIGNIFICANT**2 * of_ratio
    return bool(apart.all() and (own * _SIGNIFICANT**2 < 1).all())
