"""The log posterior for a given number of species, and its slopes."""

import math
from typing import NamedTuple

import numpy as np

from flimctl.api import vector as v
from flimctl_bnp.arrivals import BINS, Arrivals, interpolate
from flimctl_bnp.geometry import Geometry
from flimctl_bnp.likelihood import ASSIGNED, BY_FLAT, BY_LOG_TAU, BY_OFFSET, SHARE, Counts, likelihood, total
from flimctl_bnp.priors import (
    AFTERPULSING,
    BACKGROUND_SHARE,
    DARK,
    LEVEL,
    LOG_AMPLITUDE,
    LOG_LENGTH,
    LOG_TAU,
    OFFSET,
    SLOTS,
    Numbers,
    Priors,
    add_priors,
    in_range,
)
from flimctl_bnp.process import add_prior, coefficients, set_spectra
from flimctl_bnp.products import Matrix, Separable, spare_for, transform, zeros

# By column of a species' row: how tightly a tether holds it. That of the level holds ln(photons).
TETHER_SD = np.array([1.0, np.inf, 0.3, 0.3])


class Model(NamedTuple):
    """One image, and all that the posterior needs to know about it."""

    counts: Counts
    geometry: Geometry
    arrivals: Arrivals
    priors: Priors


class Point(NamedTuple):
    """A state of a chain, or slopes along one."""

    numbers: Numbers
    modes: Matrix
    """(species, row, column)"""


class Frame(NamedTuple):
    """What stays fixed along one trajectory."""

    information: Numbers
    """For each species: what the data knows of one knot. It sets the modes' coordinates."""
    tethers: Numbers
    """(species, 4), or empty: noisy copies of the state. Masses may depend on these but not on the state
    itself, and their density is part of the target."""


class Work(NamedTuple):
    """A chain's buffers. `grids`, `expected` and `curves` describe the latest point."""

    spectra: Matrix
    knots: Matrix
    grids: Matrix
    """Each species' detections per pulse, on the half-pixel grid."""
    grid: Matrix
    rates: Matrix
    curves: Matrix
    expected: Numbers
    """Each source's photons."""
    sums: Numbers
    spare: Matrix


def work_for(model: Model) -> Work:
    """Return buffers for any number of species."""
    geometry, sources = model.geometry, 8
    knots, grid, pixels = (_size(step) for step in geometry[:3])
    curves = zeros(sources, 3, BINS)
    curves[0, SHARE] = model.arrivals.flat + 1e-9
    return Work(
        spectra=zeros(SLOTS, 2, 2, max(geometry.is_mode.shape) + v.LANES),
        knots=zeros(*knots),
        grids=zeros(SLOTS, *grid),
        grid=zeros(*grid),
        rates=zeros(SLOTS + 1, *pixels),
        curves=curves,
        expected=np.zeros(sources),
        sums=np.zeros((sources, 4)),
        spare=spare_for(grid[1], knots[1], geometry.is_mode.shape[1]),
    )


def _size(step: Separable) -> tuple[int, int]:
    return len(step.left), step.right.shape[1]


@v.kernel
def predict(model: Model, frame: Frame, point: Point, work: Work, spare_modes: Matrix) -> None:
    """Write each source's grid, rates, curves and expected photons."""
    geometry, numbers = model.geometry, point.numbers
    flattened = numbers[0, AFTERPULSING] * BACKGROUND_SHARE
    for i in range(work.rates[0].size // v.LANES):
        v.rows_at(work.rates.ctypes.data)[i] = numbers[0, DARK] * model.priors.dark_unit
    for m in range(len(point.modes)):
        own, grid, curves = numbers[m + 1], v.rows_at(work.grids[m].ctypes.data), work.curves[m + 1]
        set_spectra(geometry, own[LOG_AMPLITUDE], own[LOG_LENGTH], work.spectra[m])
        coefficients(geometry, work.spectra[m], frame.information[m], point.modes[m], spare_modes[m])
        transform(geometry.to_knots, spare_modes[m], work.spare, work.knots)
        transform(geometry.to_grid, work.knots, work.spare, work.grids[m])
        for i in range(work.grid.size // v.LANES):
            grid[i] = v.exp_negative(v.maximum(-own[LEVEL] - grid[i], -10.0))
        transform(geometry.to_pixels, work.grids[m], work.spare, work.rates[m + 1])
        interpolate(model.arrivals, own[LOG_TAU], numbers[0, OFFSET], curves)
        for row in range(3):
            for b in range(BINS):
                curves[row, b] += flattened * (work.curves[0, row, b] - curves[row, b])
    for m in range(len(numbers)):
        photons = v.splat(1e-30)
        for i in range(work.rates[m].size // v.LANES):
            photons += v.rows_at(work.rates[m].ctypes.data)[i] * v.rows_at(model.counts.pulses.ctypes.data)[i]
        work.expected[m] = total(photons)


@v.kernel
def log_likelihood(
    model: Model, frame: Frame, point: Point, work: Work, wants_value: bool, slopes: Point
) -> float:
    """Return the log-likelihood if wanted, leaving its slopes in the buffers; −∞ out of range."""
    if not in_range(point.numbers):
        return -math.inf
    predict(model, frame, point, work, slopes.modes)
    value = likelihood(model.counts, len(point.numbers), work.curves, work.rates, wants_value, work.sums)
    # Single precision leaves each curve's sum a little off 1, which millions of photons would notice.
    for m in range(len(point.numbers) if wants_value else 0):
        excess = -1.0
        for b in range(BINS):
            excess += work.curves[m, SHARE, b]
        value -= excess * work.sums[m, ASSIGNED]
    return value


@v.kernel
def log_posterior(
    model: Model, frame: Frame, point: Point, work: Work, wants_value: bool, slopes: Point
) -> float:
    """Write the slopes. Return the value if wanted, and −∞ out of range."""
    value = log_likelihood(model, frame, point, work, wants_value, slopes)
    if value == -math.inf:
        return value
    geometry, numbers, by = model.geometry, point.numbers, slopes.numbers
    pulses = v.rows_at(model.counts.pulses.ctypes.data)
    groups, by_dark = work.rates[0].size // v.LANES, v.splat(0.0)
    for i in range(groups):
        by_dark += v.rows_at(work.rates.ctypes.data)[i]
    by[0, OFFSET] = by[0, AFTERPULSING] = by[0, 3] = 0.0
    by[0, DARK] = total(by_dark) * model.priors.dark_unit
    per_flat = BACKGROUND_SHARE / (1 - numbers[0, AFTERPULSING] * BACKGROUND_SHARE)
    for m in range(len(numbers)):
        by[0, OFFSET] += work.sums[m, BY_OFFSET]
        by[0, AFTERPULSING] += work.sums[m, BY_FLAT] * per_flat

    for m in range(len(point.modes)):
        own, by_own, by_rate = numbers[m + 1], by[m + 1], v.rows_at(work.rates[m + 1].ctypes.data)
        if len(frame.tethers):
            stretch = (frame.tethers[m, LEVEL] - math.log(work.expected[m + 1])) / TETHER_SD[LEVEL]
            value -= 0.5 * stretch * stretch
            for i in range(groups):
                by_rate[i] += pulses[i] * (stretch / TETHER_SD[LEVEL] / work.expected[m + 1])
        transform(geometry.from_pixels, work.rates[m + 1], work.spare, work.grid)
        by_grid, by_level = v.rows_at(work.grid.ctypes.data), v.splat(0.0)
        for i in range(work.grid.size // v.LANES):
            by_grid[i] *= v.rows_at(work.grids[m].ctypes.data)[i]
            by_level += by_grid[i]
        transform(geometry.from_grid, work.grid, work.spare, work.knots)
        transform(geometry.from_knots, work.knots, work.spare, slopes.modes[m])
        prior, by_own[LOG_AMPLITUDE], by_own[LOG_LENGTH] = add_prior(
            geometry, work.spectra[m], frame.information[m], point.modes[m], wants_value, slopes.modes[m]
        )
        value += prior
        by_own[LEVEL], by_own[LOG_TAU] = total(by_level), work.sums[m + 1, BY_LOG_TAU]
        for column in range(LOG_AMPLITUDE, 4 if len(frame.tethers) else 0):
            stretch = (frame.tethers[m, column] - own[column]) / TETHER_SD[column]
            value -= 0.5 * stretch * stretch
            by_own[column] += stretch / TETHER_SD[column]
    return value + add_priors(model.priors, numbers, by)
