"""Checking what a header says about markers against the markers that were recorded."""

import warnings
from typing import NamedTuple

import numpy as np

from flimctl.errors import FlimctlWarning
from flimctl.io.t3.kernels import Table


class Roles(NamedTuple):
    """The bit mask of each marker, or 0."""

    line_start: int
    line_stop: int
    frame: int


def recorded_roles(markers: Table, claimed: Roles, lines: int, line_pulses: int | None) -> Roles:
    """Return the roles that the markers really have, with a warning if the header mixes them up."""
    masks = markers["mask"]
    counts = {bit: np.count_nonzero(masks & bit) for bit in claimed}
    start, stop, frame = claimed
    if len(set(claimed) - {0}) == 3 and 0 < 2 * min(counts[start], counts[stop]) < counts[frame]:
        frame, *line_bits = sorted(claimed, key=counts.__getitem__)
        if 2 * counts[line_bits[0]] > counts[line_bits[1]]:
            start, stop = sorted(line_bits, key=lambda bit: np.argmax(masks & bit != 0))
        else:
            frame = claimed.frame
    if counts[start] and counts[stop] and start != stop:
        start, stop = (
            (stop, start)
            if _backwards(markers, Roles(start, stop, frame), lines, line_pulses)
            else (start, stop)
        )
    if (start, stop, frame) != claimed:
        warnings.warn(
            "The header mixes up the markers. By the records, lines start on input "
            f"{start.bit_length()} and stop on {stop.bit_length()}. If the image is wrong, give line_start=, "
            "line_stop= and frame_marker=.",
            FlimctlWarning,
            stacklevel=2,
        )
    # One marker for both ends joins the lines, which is right only if nothing says how long they are.
    unusable = not counts[stop] or (stop == start and line_pulses is not None)
    return Roles(start, 0 if unusable else stop, frame if counts[frame] and frame not in (start, stop) else 0)


def _backwards(markers: Table, roles: Roles, lines: int, line_pulses: int | None) -> bool:
    """Tell whether the stop marker really starts the lines."""
    edges = markers[np.isin(markers["mask"] & (roles.line_start | roles.line_stop), roles[:2])]
    starts = edges["mask"] & roles.line_start != 0
    if edges.size < 2:
        return False
    steps = np.diff(edges["time"])
    if line_pulses and starts[:-1].any() and not starts[:-1].all():
        fits = [
            abs(np.median(steps[chosen]) / line_pulses - 1) < 0.02 for chosen in (starts[:-1], ~starts[:-1])
        ]
        if fits[0] != fits[1]:
            return bool(fits[1])
    if starts[0]:
        return False
    # A recording that begins within a line also opens with a stop marker, so that alone proves nothing.
    frames = markers["index"][markers["mask"] & roles.frame != 0]
    before = np.searchsorted(edges["index"], frames, "right") - 1
    if (before := before[before >= 0]).size:
        return bool(starts[before].all())
    return bool(starts[-1] and edges.size % (2 * lines) == 0)


def _line_times(markers: Table, roles: Roles) -> tuple[Table, Table]:
    """Return when each line starts, and the time to its stop marker or 0."""
    starts, stops = (markers["time"][markers["mask"] & mask != 0] for mask in roles[:2])
    following = np.searchsorted(stops, starts, "right")
    return starts, np.maximum(np.append(stops, 0)[following] - starts, 0)


def usual_line_pulses(markers: Table, roles: Roles) -> float:
    """Return the median time from a start marker to its stop marker."""
    return float(np.median(_line_times(markers, roles)[1]))


def lines_per_frame(markers: Table, roles: Roles) -> Table:
    """Return the number of lines before the first frame marker, between the markers, and after the last."""
    starts, lengths = _line_times(markers, roles)
    frames = markers["time"][markers["mask"] & roles.frame != 0]
    # As in the decoder, a frame marker early in a line belongs before that line.
    before: Table = np.searchsorted(starts + lengths // 2, frames)
    return np.diff(before, prepend=0, append=starts.size)
