"""Cutting a stream of T3 records into the parts that are stored and announced."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flimctl.hardware.stream import ZarrStream
from flimctl.io.t3.decoder import T3Histogram
from flimctl.io.t3.kernels import Records, Table
from flimctl.io.t3.lines import T3Lines
from flimctl.io.t3.scan import T3Scan
from flimctl.model.devices import DeviceError, Raster
from flimctl.store.parts import BLOCK_RECORDS, Part

# The catalogue takes about 60 ms for an event, so shorter frames share one.
MIN_PART_S = 0.2
# A longer frame is stored in several parts, so that a crash costs no more than this.
MAX_PART_S = 2.0


@dataclass(frozen=True)
class Order:
    """One scan to record, and where to put it.

    Attributes
    ----------
    counted
        The places in ``timing.channels`` of the detectors that count towards ``raster.until_photons``.
    in_parts
        Whether to store it as it grows, or as one part.
    checks_line_time
        Whether a line must take as many sync periods as `raster` calls for.
    """

    raster: Raster
    timing: T3Scan
    counted: list[int]
    in_parts: bool
    checks_line_time: bool
    records: ZarrStream
    intensity: ZarrStream


@dataclass
class Tally:
    """What is stored of a scan. The photons are those of the complete frames."""

    parts: int = 0
    frames: int = 0
    photons: int = 0


class Cutter:
    """Takes the records of one uninterrupted measurement, which adds to `tally`.

    A part ends with a frame or holds no frame's end, so an interrupted frame can be left out later.

    Attributes
    ----------
    lines
        The lines that have ended so far.
    complete
        Whether the scan has all that was ordered. Its last part is then still to be stored.
    """

    def __init__(self, order: Order, tally: Tally) -> None:
        self._order, self._tally = order, tally
        self._height = order.raster.shape[0]
        self._frames_before, self._photons = tally.frames, tally.photons
        self._resumed = tally.parts > 0
        self._finder = T3Lines(order.timing)
        self._image = T3Histogram(order.timing.model_copy(update={"delay_binning": 1 << 16}))
        self._block = np.empty(BLOCK_RECORDS, np.uint32)
        self.lines = 0
        self.complete = False
        self._begin_part()

    def _begin_part(self) -> None:
        self._started, self._first_block = time.time(), self._order.records.queued
        self._first_line, self._records, self._pulses = self.lines, 0, 0
        self._image.clear()

    def feed(self, records: Records) -> Iterator[Part]:
        """Take the next records, and yield each part that they finish. Its records may still be queued."""
        raster = self._order.raster
        self._finder.feed(records)
        lines = self._finder.take()
        counts = lines["frame"] * self._height + lines["row"] + 1
        # Lines after a lost marker would land in the wrong rows.
        in_order = int(np.logical_and.accumulate(counts == self.lines + 1 + np.arange(lines.size)).sum())
        counts = counts[:in_order]
        if self._order.checks_line_time:
            self._check_time(lines["length"][:in_order])
        due = self._due(counts)
        final = counts == (raster.frames - self._frames_before) * self._height
        may_suffice = (counts % self._height == 0) & bool(raster.until_photons)
        start = first = 0
        for at in np.flatnonzero(due | final | may_suffice).tolist():
            stop = int(lines["end"][at]) + 1
            self._keep(records[start:stop], lines[first : at + 1])
            start, first = stop, at + 1
            self.complete = bool(
                final[at] or (may_suffice[at] and self._counted() >= (raster.until_photons or 0))
            )
            if self.complete:
                return
            if due[at]:
                yield from self.flush()
        if in_order < lines.size:
            raise DeviceError(
                f"A marker was lost or doubled near line {counts[-1] + 1 if in_order else self.lines + 1}. "
                "Check the cables between the scanner and the marker inputs."
            )
        self._keep(records[start:], lines[first:])

    def _check_time(self, pulses: Table) -> None:
        raster = self._order.raster
        expected = raster.shape[1] * raster.dwell_s * 1e9 / self._order.timing.period_ns
        if (wrong := pulses[np.abs(pulses - expected) > 0.05 * expected + 10]).size:
            raise DeviceError(
                f"A line took {wrong[0]} sync periods in place of {expected:.0f}. Check the sync's level, "
                "and that line start and line stop go to marker inputs 1 and 2."
            )

    def _due(self, counts: Table) -> Table:
        """Return whether a part ends after each of these numbers of lines."""
        frames, rows = np.divmod(counts, self._height)
        frame_s = self._order.raster.frame_s
        lines_per_part = math.ceil(self._height / math.ceil(frame_s / MAX_PART_S))
        due = np.where(rows == 0, frames % math.ceil(MIN_PART_S / frame_s), rows % lines_per_part) == 0
        return np.asarray(due & self._order.in_parts)

    def _keep(self, records: Records, lines: Table) -> None:
        self._image.feed(records)
        while records.size:
            filled = self._records % BLOCK_RECORDS
            taken, records = np.split(records, [BLOCK_RECORDS - filled])
            self._block[filled : filled + taken.size] = taken
            if filled + taken.size == BLOCK_RECORDS:
                self._store_block()
            self._records += taken.size
        self.lines += lines.size
        self._pulses += int(lines["length"].sum())

    def _store_block(self) -> None:
        self._order.records.enqueue(self._block)
        self._block = np.empty_like(self._block)

    def _counted(self) -> int:
        return self._photons + int(self._image.counts[0, self._order.counted].sum())

    def flush(self) -> Iterator[Part]:
        """Write what has been taken since the last part, and yield it as one if it holds a line."""
        if self.lines == self._first_line:
            return
        ended = time.time()
        if filled := self._records % BLOCK_RECORDS:
            self._block[filled:] = 0
            self._store_block()
        intensity = self._image.counts[0, ..., 0].astype(np.uint32)
        self._order.intensity.append(intensity)
        frames, rows = divmod(self.lines, self._height)
        part = Part(
            started=self._started,
            ended=ended,
            part=self._tally.parts,
            resumed=self._resumed,
            last=self.complete,
            frames=self._frames_before + frames,
            lines=self.lines - self._first_line,
            pulses=self._pulses,
            photons=int(intensity.sum()),
            brightest=int(intensity.max()),
            first_block=self._first_block,
            records=self._records,
        )
        self._photons, self._resumed = self._counted(), False
        self._tally.parts += 1
        if not rows:
            self._tally.frames, self._tally.photons = part.frames, self._photons
        self._begin_part()
        yield part
