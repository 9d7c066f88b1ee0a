"""A recorded scan as whole frames of raw records."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flimctl.errors import InputError
from flimctl.io.discovery import blaming, reader_class
from flimctl.io.formats.picoquant import T3Reader
from flimctl.io.t3.kernels import Records
from flimctl.io.t3.lines import T3Lines
from flimctl.io.t3.scan import T3Scan


@dataclass(frozen=True)
class T3Frames:
    """The frames of a file. They decode by `scan` in any order, if `separator` follows each.

    Attributes
    ----------
    frames
        The records of each, from its first line's start to its last line's stop, mapped from the file.
    separator
        A frame marker, or nothing.
    dwell_s, line_s
        The usual time for a pixel, and from the start of one line to the start of the next.
    """

    frames: list[Records]
    separator: Records
    scan: T3Scan
    dwell_s: float
    line_s: float
    pixel_um: float | None


def read_frames(path: str | os.PathLike[str]) -> T3Frames:
    """Return the complete frames of a PTU or PT3 image."""
    path = Path(path)
    reader = reader_class(path)()
    with blaming(path):
        if not isinstance(reader, T3Reader):
            raise InputError("It holds no T3 records. Give a .ptu or .pt3 file.")
        records, surveyed, scan, pixel_um = reader.open(path)
        if not (scan.shape and scan.line_stop and scan.planes == 1):
            raise InputError(
                "It is not a scan of one plane with line start and stop markers. Give one that is."
            )
        finder = T3Lines(scan)
        finder.feed(records, last=True, surveyed=surveyed)
        lines = finder.take()
        height, width = scan.shape
        lines = lines[np.bincount(lines["frame"])[lines["frame"]] == height].reshape(-1, height)
        if not lines.size:
            raise InputError(f"It holds no complete frame of {height} lines. Give a longer recording.")
    markers = surveyed.markers
    starts = markers["time"][markers["mask"] & scan.line_start != 0]
    length = float(np.median(lines["length"]))
    line_pulses = max(float(np.median(np.diff(starts))), length) if starts.size > 1 else length
    return T3Frames(
        frames=[records[frame[0]["index"] : frame[-1]["end"] + 1] for frame in lines],
        separator=records[markers["index"][markers["mask"] == scan.frame][:1]],
        scan=scan.model_copy(update={"skip_lines": 0}),
        dwell_s=length / width * scan.period_ns * 1e-9,
        line_s=line_pulses * scan.period_ns * 1e-9,
        pixel_um=pixel_um,
    )
