"""The solver's main loop: groups of pixels go in, and each leaves when it has converged.

A group is iterated only while most of its lanes are busy. The stragglers are parked in a group of
their own, so that a hard pixel costs its neighbours nothing.
"""

import numpy as np
from numpy.typing import NDArray

from flimctl.fitting.problem import (
    ACTIVE,
    CHI2,
    LIVE_SHARE,
    PHOTONS,
    PIXEL,
    STATUS,
    THETA,
    VACANT,
    Components,
    Problem,
    error_rows,
    group_rows,
    parameter_rows,
)
from flimctl.fitting.scoring import advance
from flimctl.fitting.start import begin
from flimctl.model.status import Status
from flimctl.physics.convolution import BY_GATE, GateTerms, Shape, convolve, sample_gate, sample_table
from flimctl.vector.compiling import inline, kernel
from flimctl.vector.functions import exp_negative
from flimctl.vector.lanes import LANES, Rows, count, registers, rows_at, scratch, splat, where
from flimctl.vector.loading import next_group, tile_rows

_STRAGGLERS = LANES * 3 // 8
_GROUP_ROWS = 80


def output_rows(components: int, fits_gate: bool, profiles: bool) -> dict[str, int]:
    """Return the names of the maps that `solve` writes, in order, and the number of rows of each."""
    rows = {"photons": 1, "chi2": 1, "tau": components, "amplitude": components, "background": 1}
    if fits_gate:
        rows |= {"width_ns": 1, "t0_ns": 1}
    if profiles:
        return rows | {"slope": components, "curvature": components * (components + 1) // 2}
    rows |= {"tau_sd": components}
    if components > 1:
        rows |= {"fraction_sd": components, "tau_amplitude_sd": 1, "tau_intensity_sd": 1}
    return rows


def solve(
    problem: Problem,
    shape: Shape,
    start: int,
    stop: int,
    outputs: NDArray[np.float32],
    status: NDArray[np.uint8],
) -> None:
    """Fit the pixels from `start` to `stop`."""
    components = (0,) * len(problem.log_tau_limits)
    gate = (0, 0) if problem.fits_width or problem.fits_t0 else ()
    delays = problem.image.cube.delays
    memory = scratch(
        2 * _GROUP_ROWS + 2 * delays + (6 + 4 * len(components)) * problem.grid.rows + tile_rows(delays)
    )
    _solve(problem, shape, components, gate, start, stop, memory, outputs, status)


@kernel
def _solve(
    problem: Problem,
    shape: Shape,
    components: Components,
    gate: GateTerms,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    outputs: NDArray[np.float32],
    status: NDArray[np.uint8],
) -> None:
    grid, delays = problem.grid, problem.image.cube.delays
    _, _, width_at, t0_at = parameter_rows(components)
    fresh = rows_at(memory.ctypes.data)
    parked = fresh + _GROUP_ROWS
    parked_counts = parked + _GROUP_ROWS
    density = parked_counts + delays
    response = density + delays
    curves = response + 6 * grid.rows
    tile = curves + 4 * len(components) * grid.rows
    lane_number = registers()
    for lane in range(LANES):
        lane_number[0, lane] = lane
    parked[STATUS] = VACANT
    first = end = 0
    sampled = False
    pixel = start
    while pixel < stop or count(parked[STATUS] == ACTIVE):
        is_fresh = pixel < stop and count(parked[STATUS] == ACTIVE) <= LANES - _STRAGGLERS
        if is_fresh:
            group, counts, leftover = (
                fresh,
                next_group(problem.image.cube, pixel, start, stop, tile),
                _STRAGGLERS,
            )
            begin(problem, components, pixel, counts, density, fresh)
            fresh[PIXEL] = lane_number[0] + (pixel - start)
            fresh[STATUS] = where(fresh[PIXEL] < stop - start, fresh[STATUS], VACANT)
            pixel += LANES
        else:
            group, counts, leftover = parked, parked_counts, LANES - _STRAGGLERS if pixel < stop else 0
        # Only a table that all pixels share stays valid from one group to the next.
        sampled = sampled and len(shape.table) == 1 and not shape.order
        while count(group[STATUS] == ACTIVE) > leftover:
            theta = group + THETA
            if shape.order and (len(gate) or not sampled):
                active = group[STATUS] == ACTIVE
                first, end = sample_gate(
                    grid, shape.order, theta[width_at], theta[t0_at], active, gate, response
                )
            elif not sampled:
                first, end = sample_table(shape, 0, group + PIXEL, response)
            sampled = True
            for c in range(len(components)):
                curve = curves + c * grid.rows * (BY_GATE + len(gate))
                convolve(grid, response, first, end, exp_negative(theta[c]), gate, curve)
            advance(problem, components, gate, group, counts, curves)
        _retire(problem, components, gate, group, start, outputs, status)
        if is_fresh:
            _park(group_rows(components)[4], delays, fresh, counts, parked, parked_counts)


@inline
def _park(rows: int, delays: int, group: Rows, counts: Rows, parked: Rows, parked_counts: Rows) -> None:
    if count(group[STATUS] == ACTIVE) == 0:
        return
    target = 0
    for lane in range(LANES):
        if group[STATUS, lane] == ACTIVE:
            while parked[STATUS, target] == ACTIVE:
                target += 1
            for row in range(rows):
                parked[row, target] = group[row, lane]
            for delay in range(delays):
                parked_counts[delay, target] = counts[delay, lane]


@inline
def _retire(
    problem: Problem,
    components: Components,
    gate: GateTerms,
    group: Rows,
    start: int,
    outputs: NDArray[np.float32],
    status: NDArray[np.uint8],
) -> None:
    """Write the results of finished pixels in the order of `output_rows`, and vacate their lanes."""
    amplitude_at, background_at, width_at, _ = parameter_rows(components)
    _, low_row, high_row, error_row, _ = group_rows(components)
    theta, low, high = group + THETA, group + low_row, group + high_row
    parameters = width_at + len(gate)
    verdict, freedom = group[STATUS], splat(problem.samples.delay.size)
    fitted = (verdict == Status.GOOD.value) | (verdict == Status.UNDETERMINED.value)
    out = registers()
    for i in range(parameters):
        freedom -= where(low[i] < high[i], 1.0, 0.0)
        out[2 + i] = exp_negative(-theta[i]) if i < amplitude_at else theta[i]
        if i < amplitude_at or i > background_at:
            at_limit = (low[i] < high[i]) & ((theta[i] < low[i] + 1e-5) | (theta[i] > high[i] - 1e-5))
            verdict = where(fitted & at_limit, Status.AT_LIMIT.value, verdict)
    for i in range(error_rows(components)):
        out[2 + parameters + i] = group[error_row + i]
    out[0], out[1] = group[PHOTONS], group[CHI2] * group[LIVE_SHARE] / freedom
    rows = len(outputs)
    for row in range(1, rows):
        out[row] = where(verdict == Status.GOOD.value, out[row], np.nan)
    out[rows] = verdict
    for lane in range(LANES):
        if out[rows, lane] >= 0:
            pixel = start + int(group[PIXEL, lane])
            status[pixel] = int(out[rows, lane])
            for row in range(rows):
                outputs[row, pixel] = out[row, lane]
    group[STATUS] = where(group[STATUS] == ACTIVE, ACTIVE, VACANT)
