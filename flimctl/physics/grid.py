"""The steps along which a decay is convolved, and how each gate or bin reads them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.model.delay import bin_widths_ns

# Beyond this many steps on either side of the window, the rest of the period is one step.
_MARGIN_STEPS = 1024


class Grid(NamedTuple):
    """Nodes that cover every delay and at least one period."""

    node_ns: NDArray[np.float64]
    step_ns: NDArray[np.float32]
    """Equal steps are exactly equal, so that they share their weights."""
    period_ns: float
    period_steps: int
    """The node that lies one period after the first."""
    window_steps: int
    """The last node that a gate or bin reads."""
    sample_row: NDArray[np.int32]
    """Where each gate or bin finds its value: at a node, or in a sum stored after the nodes."""
    sum_start: NDArray[np.int32]
    sum_node: NDArray[np.int32]
    sum_weight: NDArray[np.float32]
    rows: int


class Readout(NamedTuple):
    """Delays to evaluate. Uneven TCSPC bins are each a weighted sum of several narrow ones."""

    delay_ns: NDArray[np.float64]
    box_ns: float
    """The width that each value integrates over: a TCSPC bin, or 0 for gates."""
    terms: NDArray[np.int32]
    """How many values each bin adds up; empty when each delay is read as it is."""
    weight: NDArray[np.float32]


def gate_readout(delay_ns: NDArray[np.float64]) -> Readout:
    """Return the readout of gates at these positions, in any order."""
    return Readout(_straightened(delay_ns), 0.0, np.empty(0, np.int32), np.empty(0, np.float32))


def bin_readout(left_edges_ns: NDArray[np.float64]) -> Readout:
    """Return the readout of TCSPC bins."""
    left_edges_ns = _straightened(left_edges_ns)
    widths_ns = bin_widths_ns(left_edges_ns)
    if np.ptp(widths_ns) < 1e-6 * widths_ns[0]:
        return gate_readout(left_edges_ns)._replace(box_ns=float(widths_ns.mean()))
    box_ns = float(max(widths_ns.min() / 4, widths_ns.sum() / 16384))
    terms = np.maximum(np.rint(widths_ns / box_ns), 1).astype(np.int32)
    part_ns = np.repeat(widths_ns / terms, terms)
    centre_ns = left_edges_ns[0] + np.cumsum(part_ns) - part_ns / 2
    return Readout(centre_ns - box_ns / 2, box_ns, terms, (part_ns / box_ns).astype(np.float32))


def _straightened(delay_ns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return an axis that is even but for rounding as an exactly even one."""
    even_ns = np.linspace(delay_ns[0], delay_ns[-1], delay_ns.size)
    return even_ns if np.abs(even_ns - delay_ns).max() < 1e-6 * np.ptp(delay_ns) else delay_ns


def cover(readout: Readout, period_ns: float, max_step_ns: float) -> NDArray[np.float64]:
    """Return nodes at every delay and at the period's end, no further apart than `max_step_ns`."""
    first_ns, last_ns = readout.delay_ns.min(), readout.delay_ns.max()
    margin_ns = _MARGIN_STEPS * max_step_ns
    end_ns = first_ns + period_ns
    far = end_ns - last_ns > 3 * margin_ns
    extra_ns = [end_ns, *([last_ns + margin_ns, end_ns - margin_ns] if far else [])]
    node_ns = np.unique(np.concatenate([readout.delay_ns, extra_ns]))
    node_ns = node_ns[np.diff(node_ns, prepend=-np.inf) > 1e-7]
    pieces = np.ceil(np.diff(node_ns) / max_step_ns - 1e-6).astype(np.intp).clip(min=1)
    if far:
        pieces[-2] = 1
    return subdivide(node_ns, pieces)


def subdivide(node_ns: NDArray[np.float64], pieces: NDArray[np.intp]) -> NDArray[np.float64]:
    """Cut each step into a number of equal pieces."""
    place = np.concatenate([[0], np.cumsum(pieces)])
    return np.interp(np.arange(place[-1] + 1), place, node_ns)


def build_grid(readout: Readout, period_ns: float, node_ns: NDArray[np.float64]) -> Grid:
    """Return the grid on nodes that `cover` made."""

    def node_at(delay_ns: NDArray[np.float64]) -> NDArray[np.int32]:
        return np.searchsorted(node_ns, delay_ns - 2e-7).astype(np.int32)

    step_ns = np.diff(node_ns)
    run_starts = np.abs(np.diff(step_ns, prepend=np.inf)) > 1e-9
    step_ns = step_ns[run_starts][np.cumsum(run_starts) - 1]
    read, sums = node_at(readout.delay_ns), readout.terms.size
    return Grid(
        node_ns=node_ns,
        step_ns=step_ns.astype(np.float32),
        period_ns=float(period_ns),
        period_steps=int(node_at(node_ns[:1] + period_ns)[0]),
        window_steps=int(read.max()),
        sample_row=node_ns.size + np.arange(sums, dtype=np.int32) if sums else read,
        sum_start=np.concatenate([[0], np.cumsum(readout.terms)]).astype(np.int32),
        sum_node=read,
        sum_weight=readout.weight,
        rows=node_ns.size + sums,
    )
