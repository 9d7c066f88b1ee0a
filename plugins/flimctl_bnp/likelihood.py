"""The likelihood of every pixel's photons and empty pulses, and its slopes.

A source is the dark counts (number 0) or a species. With a_m detections per pulse from each and A from
all, a pulse is empty with probability exp(−A), and a photon is from m in proportion to exp(a_m) − 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import vector as v
from flimctl_bnp.arrivals import BINS
from flimctl_bnp.products import Matrix

# Sources are taken four at a time, so that their sums stay in registers.
SOURCES_AT_ONCE = 4
# The rows of each source's curves, and of its sums:
SHARE, BY_LOG_TAU, BY_OFFSET = range(3)
ASSIGNED, BY_FLAT = 0, 3


class Counts(NamedTuple):
    """What was recorded, in groups of as many pixels as a vector holds."""

    histogram: Matrix
    """(group, bin, lane)"""
    photons: Matrix
    pulses: Matrix
    """(row, column), and 0 where a pixel is left out."""


@v.kernel
def likelihood(
    counts: Counts,
    sources: int,
    curves: Matrix,
    rates: Matrix,
    wants_value: bool,
    sums: NDArray[np.float64],
) -> float:
    """Replace each source's `rates` by the log-likelihood's slope along them, and return it if wanted.

    `sums` gets, for each source: its photons, and the slopes by its ln τ, by its offset (all sources' in the
    first of four) and by flattening its curve.
    """
    excess, weight, ratio, totals, own = (
        v.registers(),
        v.registers(),
        v.registers(),
        v.registers(),
        v.registers(),
    )
    slots = -(-sources // SOURCES_AT_ONCE) * SOURCES_AT_ONCE
    for i in range(4 * slots):
        totals[i] = 0.0
    value = 0.0
    for group in range(len(counts.histogram)):
        photons, pulses = (
            v.rows_at(counts.photons.ctypes.data)[group],
            v.rows_at(counts.pulses.ctypes.data)[group],
        )
        histogram = v.rows_at(counts.histogram[group].ctypes.data)
        rate, fired = v.splat(0.0), v.splat(0.0)
        for m in range(sources):
            own[0] = v.clip(v.rows_at(rates[m].ctypes.data)[group], 1e-16, 10.0)
            excess[m] = v.expm1(own[0])
            rate += own[0]
            fired += excess[m]
        per_fired = 1.0 / fired
        for m in range(slots):
            weight[m] = excess[m] * per_fired if m < sources else v.splat(0.0)

        for first in range(0, slots, SOURCES_AT_ONCE):
            for b in range(BINS):
                mixed = ratio[b] if first else v.splat(0.0)
                for i in range(SOURCES_AT_ONCE):
                    mixed += weight[first + i] * _curve(curves, first + i, SHARE, b)
                ratio[b] = mixed
        any_fired = v.expm1(rate)
        if wants_value:
            own[0] = photons * v.log(any_fired) - pulses * rate
            for b in range(BINS):
                own[0] += histogram[b] * v.log(ratio[b])
            value += total(own[0])
        for b in range(BINS):
            ratio[b] = histogram[b] / ratio[b]

        shared, flat = photons / any_fired + (photons - pulses), v.splat(0.0)
        for first in range(0, slots, SOURCES_AT_ONCE):
            _project(curves, first, ratio, weight, own)
            flat = flat if first else own[SHARE]
            totals[4 * first + BY_OFFSET] += own[BY_OFFSET]
            for i in range(SOURCES_AT_ONCE):
                m, overlap = first + i, own[4 * i + SHARE]
                if m < sources:
                    slope = shared + (1.0 + excess[m]) * (overlap - photons) * per_fired
                    v.rows_at(rates[m].ctypes.data)[group] = slope
                    totals[4 * m + ASSIGNED] += weight[m] * overlap
                    totals[4 * m + BY_LOG_TAU] += weight[m] * own[4 * i + BY_LOG_TAU]
                    totals[4 * m + BY_FLAT] += weight[m] * (flat - overlap)
    for m in range(sources):
        for i in range(4):
            sums[m, i] = total(totals[4 * m + i])
    return value


@v.inline
def _curve(curves: Matrix, source: int, row: int, b: int) -> v.Lanes:
    return v.splat(v.rows_at(curves.ctypes.data)[0, (source * 3 + row) * BINS + b])


@v.inline
def _project(curves: Matrix, first: int, ratio: v.Rows, weight: v.Rows, sums: v.Rows) -> None:
    for i in range(4 * SOURCES_AT_ONCE):
        sums[i] = 0.0
    for b in range(BINS):
        for i in range(SOURCES_AT_ONCE):
            for row in range(3):
                sums[4 * i + row] += ratio[b] * _curve(curves, first + i, row, b)
    sums[BY_OFFSET] *= weight[first]
    for i in range(1, SOURCES_AT_ONCE):
        sums[BY_OFFSET] += weight[first + i] * sums[4 * i + BY_OFFSET]


@v.inline
def total(lanes: v.Lanes) -> float:
    """Return the sum of the lanes, in double precision."""
    row, result = v.registers(), 0.0
    row[0] = lanes
    for lane in range(v.LANES):
        result += row[0, lane]
    return result
