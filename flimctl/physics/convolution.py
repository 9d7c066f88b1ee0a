"""A periodic exponential convolved with a response: the kernel of the forward model.

The signal C obeys dC/dx = (r(x) − C) / τ, where r is the gate, or the TCSPC response summed over a
bin. Within each step of the grid r is a straight line, given by its values at two Gauss points, and
the step is integrated exactly. So C, and each derivative of it, costs a few multiply-adds per step.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.physics.grid import Grid
from flimctl.vector.compiling import inline
from flimctl.vector.functions import exp_negative, expm1, log, maximum, minimum
from flimctl.vector.lanes import LANES, Lanes, Mask, Rows, lowest, registers, splat, where

GAUSS_POINTS = (0.5 - 0.5 / math.sqrt(3), 0.5 + 0.5 / math.sqrt(3))

# A curve's row holds the signal, then its derivatives by ln τ and, if they are fitted, by width and t0.
SIGNAL, BY_LOG_TAU, BY_GATE = 0, 1, 2

# A gate counts as closed below exp(−_CLOSED).
_CLOSED = 14.0
# Keeps a decayed signal clear of denormal numbers, which are slow.
_TINY = 1e-14

type GateTerms = tuple[int, ...]
"""Two items if width and t0 are fitted, else none. A tuple's length is known when compiling."""


class Shape(NamedTuple):
    """A response: a super-Gaussian gate if `order` is positive, else a table."""

    order: float
    table: NDArray[np.float32]
    """(pixels or 1, 2 × steps): the response at each step's Gauss points."""
    first_step: int
    stop_step: int


def gate_reach(order: float, closed: float = _CLOSED) -> float:
    """Return the distance from a gate's centre, in widths, at which it has fallen to exp(−closed)."""
    return float(0.5 * (closed / math.log(2)) ** (1 / order))


_gate_reach = inline(gate_reach)


@inline
def sample_gate(
    grid: Grid, order: float, width_ns: Lanes, t0_ns: Lanes, wanted: Mask, gate: GateTerms, response: Rows
) -> tuple[int, int]:
    """Write the gate at each step's Gauss points, and return the range of steps where it is open."""
    stride = 1 + len(gate)
    reach_ns = width_ns * _gate_reach(order, _CLOSED)
    opens_ns = lowest(where(wanted, t0_ns - reach_ns, 1e30))
    closes_ns = -lowest(where(wanted, -(t0_ns + reach_ns), 1e30))
    node_ns, period_ns = grid.node_ns, grid.period_ns
    per_ns = 2.0 / width_ns
    first = stop = 0
    # Each laser pulse whose gate touches the grid adds its own copy.
    for pulse in range(
        math.ceil((node_ns[0] - closes_ns) / period_ns), math.floor((node_ns[-1] - opens_ns) / period_ns) + 1
    ):
        pulse_ns = pulse * period_ns
        begin = max(np.searchsorted(node_ns, opens_ns + pulse_ns) - 1, 0)
        end = min(np.searchsorted(node_ns, closes_ns + pulse_ns), node_ns.size - 1)
        if stop == 0:
            first = stop = begin
        for row in range(2 * stride * stop, 2 * stride * end):
            response[row] = 0.0
        stop = max(stop, end)
        for step in range(begin, end):
            for point in range(2):
                at_ns = node_ns[step] - pulse_ns + GAUSS_POINTS[point] * grid.step_ns[step]
                v = (at_ns - t0_ns) * per_ns
                v2 = v * v
                power = v2 * v2 if order == 6 else exp_negative((1 - order / 2) * log(maximum(v2, 1e-12)))
                slope = minimum(power, 1e6) * v * math.log(2)
                g = where(slope * v < _CLOSED, exp_negative(slope * v), 0.0)
                at = response + (2 * step + point) * stride
                at[0] += g
                if len(gate):
                    by_t0 = g * slope * (per_ns * order)
                    at[1] += by_t0 * v * 0.5
                    at[2] += by_t0
    return first, stop


@inline
def sample_table(shape: Shape, first_pixel: int, pixel: Rows, response: Rows) -> tuple[int, int]:
    """Write the tabulated response of the pixels in `pixel[0]`, and return the range of its steps."""
    last = len(shape.table) - 1
    for row in range(2 * shape.first_step, 2 * shape.stop_step):
        if last == 0:
            response[row] = shape.table[0, row]
        else:
            for lane in range(LANES):
                response[row, lane] = shape.table[min(first_pixel + int(pixel[0, lane]), last), row]
    return shape.first_step, shape.stop_step


@inline
def _step_weights(z: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Return, for a step of z lifetimes, what survives of C and what each Gauss point adds.

    Each of the three is followed by its derivative by ln τ.
    """
    lost = -expm1(-minimum(z, 30.0))
    kept = 1.0 - lost
    # The integral of v exp(−zv) over (0, 1); its closed form cancels for small z.
    series = 1 / 2 - z * (1 / 3 - z * (1 / 8 - z * (1 / 30 - z * (1 / 144 - z * (1 / 840 - z * (1 / 5760))))))
    moment = where(z < 0.5, series, (lost - z * kept) / (z * z))
    tilt = (lost - 2.0 * z * moment) * (math.sqrt(3) / 2)
    d_kept = z * kept
    d_tilt = (d_kept - 2.0 * z * moment) * (math.sqrt(3) / 2)
    return kept, d_kept, 0.5 * lost - tilt, -0.5 * d_kept - d_tilt, 0.5 * lost + tilt, d_tilt - 0.5 * d_kept


@inline
def convolve(
    grid: Grid, response: Rows, first: int, stop: int, rate_per_ns: Lanes, gate: GateTerms, curve: Rows
) -> None:
    """Write the share of one pulse's photons that each gate or bin gets, and its derivatives.

    `response` is read for steps from `first` to `stop`, and is zero elsewhere.
    """
    stride, size = 1 + len(gate), BY_GATE + len(gate)
    state = registers()
    for term in range(size):
        state[term] = 0.0
    step_ns = np.float32(-1)
    kept = d_kept = early = d_early = late = d_late = splat(0.0)
    # The first lap runs over the response alone, to find the light left by all earlier pulses.
    begin, end = first, max(first, min(stop, grid.period_steps))
    for lap in range(2):
        for step in range(begin, end):
            if grid.step_ns[step] != step_ns:
                step_ns = grid.step_ns[step]
                kept, d_kept, early, d_early, late, d_late = _step_weights(rate_per_ns * step_ns)
            carried = state[SIGNAL] * d_kept
            if first <= step < stop:
                at = response + 2 * stride * step
                state[BY_LOG_TAU] = state[BY_LOG_TAU] * kept + (
                    carried + at[0] * d_early + at[stride] * d_late
                )
                state[SIGNAL] = state[SIGNAL] * kept + (_TINY + at[0] * early + at[stride] * late)
                for term in range(len(gate)):
                    added = _TINY + at[1 + term] * early + at[stride + 1 + term] * late
                    state[BY_GATE + term] = state[BY_GATE + term] * kept + added
            else:
                for term in range(size):
                    state[term] = state[term] * kept + (carried if term == BY_LOG_TAU else splat(_TINY))
            for term in range(size):
                curve[(step + 1) * size + term] = state[term]
        if lap == 0:
            wait = rate_per_ns * max(grid.node_ns[grid.period_steps] - grid.node_ns[end], 0.0)
            period = rate_per_ns * grid.period_ns
            all_pulses = -1.0 / expm1(-minimum(period, 30.0))
            state[BY_LOG_TAU] += state[SIGNAL] * (wait + period * (all_pulses - 1.0))
            survives = exp_negative(wait) * all_pulses
            for term in range(size):
                state[term] = state[term] * survives + _TINY
                curve[term] = state[term]
            begin, end = 0, grid.window_steps
    for sample in range(grid.sum_start.size - 1):
        for term in range(size):
            total = splat(0.0)
            for part in range(grid.sum_start[sample], grid.sum_start[sample + 1]):
                total += curve[grid.sum_node[part] * size + term] * grid.sum_weight[part]
            curve[grid.sample_row[sample] * size + term] = total
