"""The loops over T3 records. Times are counted in sync periods."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.io.t3.scan import RecordFormat
from flimctl.vector.compiling import inline, kernel

type Records = NDArray[np.uint32]
type Table = NDArray[Any]

# `base` is the time of the last overflow before the record at `index`.
MARKER = np.dtype([(name, np.int64) for name in ("index", "base", "time", "mask")])
LINE = np.dtype(
    [(name, np.int64) for name in ("index", "end", "base", "time", "length", "row", "frame", "back")]
)

_PICOHARP = int(RecordFormat.PICOHARP)
_HYDRAHARP_1 = int(RecordFormat.HYDRAHARP_1)


class Raster(NamedTuple):
    """The fields of `T3Scan` that give each line its row."""

    line_start: int
    line_stop: int
    frame: int
    line_pulses: int
    line_repeats: int
    lines: int
    bidirectional: bool


class Cube(NamedTuple):
    """The fields of `T3Scan` that give each photon its cell."""

    record_format: int
    planes: int
    channels: int
    lines: int
    pixels: int
    bins: int
    delay_binning: int
    sinusoidal: float
    return_shift_px: float


@inline
def _unpack(record: Any, record_format: int) -> tuple[bool, int, int, int, int, int]:
    """Return whether it is a photon; its channel, delay and sync count; its markers; its overflow time."""
    word = np.int64(record).item()
    if record_format == _PICOHARP:
        photon, channel, delay = word >> 28 != 15, (word >> 28) - 1 & 15, word >> 16 & 4095
        markers = 0 if photon else delay & 15
        return photon, channel, delay, word & 65535, markers, 0 if photon or markers else 65536
    photon, channel, sync = word >> 31 == 0, word >> 25 & 63, word & 1023
    overflows = 1 if record_format == _HYDRAHARP_1 else max(sync, 1)
    markers = channel if word >> 29 == 4 else 0
    return photon, channel, word >> 10 & 32767, sync, markers, 1024 * overflows if word >> 25 == 127 else 0


@kernel
def count_records(records: Records, record_format: int) -> tuple[int, int, int, int]:
    """Return the number of photons, the mask of their channels, the number of markers, and overflow time."""
    photons = channels = marked = base = 0
    for index in range(records.size):
        photon, channel, _, _, markers, overflow = _unpack(records[index], record_format)
        photons += photon
        channels |= photon << channel
        marked += markers != 0
        base += overflow
    return photons, channels, marked, base


@kernel
def list_markers(records: Records, record_format: int, first: int, base: int, found: Table) -> None:
    """Fill `found` with the markers of records that start at the index `first` and the time `base`."""
    count = 0
    for index in range(records.size):
        _, _, _, sync, markers, overflow = _unpack(records[index], record_format)
        base += overflow
        if markers:
            marker = found[count]
            marker["index"], marker["mask"] = first + index, markers
            marker["base"], marker["time"] = base, base + sync
            count += 1


@kernel
def count_delays(records: Records, record_format: int, counts: Table) -> None:
    """Add every photon to the bin of its delay."""
    for index in range(records.size):
        photon, _, delay, _, _, _ = _unpack(records[index], record_format)
        counts[delay] += photon


@kernel
def find_lines(markers: Table, raster: Raster, end: int, place: Table, found: Table) -> tuple[int, int]:
    """Fill `found` with the finished lines. Return their number, and the open line's first record or -1.

    `place` carries the frame, the lines seen in it, and the lines still to skip. A line that needs no stop
    marker and is open after the last marker closes at the record `end`, unless that is -1.
    """
    count, opened, frame_time = 0, -1, -1
    for at in range(markers.size + (end >= 0)):
        mask = markers[at]["mask"] if at < markers.size else raster.line_start
        if opened >= 0 and mask & (raster.line_start | raster.line_stop):
            start, line = markers[opened], found[count]
            stopped = at < markers.size and mask & raster.line_stop != 0
            length = raster.line_pulses or (markers[at]["time"] - start["time"] if stopped else 0)
            # Some scanners send the frame marker just inside their first line, others inside their last.
            early = frame_time >= 0 and 2 * (frame_time - start["time"]) < length
            if early or (not raster.frame and place[1] == raster.lines * raster.line_repeats):
                _next_frame(place)
            line["index"], line["end"] = start["index"], markers[at]["index"] if at < markers.size else end
            line["base"], line["time"], line["length"] = start["base"], start["time"], length
            line["frame"], line["row"] = place[0], place[1] // raster.line_repeats
            line["back"] = raster.bidirectional and place[1] % 2 == 1
            if place[2]:
                place[2] -= 1
            else:
                # A line whose stop marker was lost keeps its row, but its photons cannot be placed.
                count += length > 0 and line["row"] < raster.lines
                place[1] += 1
            if frame_time >= 0 and not early:
                _next_frame(place)
            opened = frame_time = -1
        if at == markers.size:
            break
        if mask & raster.frame and opened >= 0:
            frame_time = markers[at]["time"]
        elif mask & raster.frame:
            _next_frame(place)
        if mask & raster.line_start:
            opened = at
    return count, markers[opened]["index"] if opened >= 0 else -1


@inline
def _next_frame(place: Table) -> None:
    place[0] += place[1] > 0
    place[1] = 0


@kernel
def place_photons(
    records: Records, lines: Table, cube: Cube, slots: Table, counts: Table, limit: int, cells: Table
) -> tuple[int, bool]:
    """Add the photons of `lines` to `counts`, or list each record's cell in `cells` if that is not empty.

    `slots` is each channel's index, or -1. Returns the photons placed, and whether a count reached `limit`.
    Lines remember how far they got, so a second call with wider counts goes on from there.
    """
    placed = 0
    image = cube.lines * cube.pixels * cube.bins
    phase = math.asin(cube.sinusoidal)
    for at in range(lines.size):
        line = lines[at]
        base, start, length = line["base"], line["time"], line["length"]
        row = line["frame"] % cube.planes * cube.channels * image + line["row"] * cube.pixels * cube.bins
        scale, offset = cube.pixels / length, 0.0
        if line["back"]:
            scale, offset = -scale, cube.pixels + cube.return_shift_px
        for index in range(np.uint64(line["index"]), np.uint64(line["end"])):
            photon, channel, delay, sync, _, overflow = _unpack(records[index], cube.record_format)
            base += overflow
            slot = slots[channel]
            if not photon or slot < 0:
                continue
            # The half keeps a pulse on a pixel's boundary clear of rounding.
            x = offset + (base + sync - start + 0.5) * scale
            if not 0 <= x < cube.pixels:
                continue
            if phase:
                swing = math.sin(phase * (2 * x / cube.pixels - 1)) / cube.sinusoidal
                x = min(0.5 * cube.pixels * (1 + swing), cube.pixels - 1)
            if cube.delay_binning > 1:
                delay //= cube.delay_binning
            cell = np.uint64(row + slot * image + int(x) * cube.bins + min(delay, cube.bins - 1))
            if cells.size:
                cells[index] = cell
            elif counts[cell] == limit:
                line["index"], line["base"] = index, base
                return placed, True
            else:
                counts[cell] += 1
            placed += 1
        line["index"] = line["end"]
    return placed, False
