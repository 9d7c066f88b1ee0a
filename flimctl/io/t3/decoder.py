"""Decoding a stream of T3 records block by block."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.io.reader import check_size
from flimctl.io.t3.kernels import LINE, Cube, Raster, Records, Table, count_records, find_lines, place_photons
from flimctl.io.t3.scan import T3Scan
from flimctl.io.t3.survey import Survey, survey
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.vector.compiling import in_threads

_NO_CELLS = np.empty(0, np.int64)
_NO_COUNTS = np.empty(0, np.uint8)
_RECORDS_PER_TASK = 1 << 17
_RECORDS_PER_LIST = 1 << 21


class T3Decoder[Result](ABC):
    """Turns records into a result. Blocks may end anywhere: an unfinished line waits for the next one.

    Photons are placed by their time within the line. Those in no finished line of the image, or in a
    channel that the scan does not list, are counted in the attribute ``photons_outside_image``.
    """

    def __init__(self, scan: T3Scan) -> None:
        self.scan = scan
        self._sizes = scan.sizes
        self._cube = Cube(
            int(scan.record_format),
            scan.planes,
            len(scan.channels),
            self._sizes["y"],
            self._sizes["x"],
            self._sizes["delay"],
            scan.delay_binning,
            scan.sinusoidal,
            scan.return_shift_px,
        )
        self._raster = Raster(
            scan.line_start,
            scan.line_stop,
            scan.frame,
            scan.line_pulses or 0,
            scan.line_repeats,
            self._sizes["y"],
            scan.bidirectional,
        )
        self._slots = np.full(64, -1, np.int64)
        self._slots[list(scan.channels)] = range(len(scan.channels))
        self._place = np.array([0, 0, scan.skip_lines], np.int64)
        self._waiting: Records = np.empty(0, np.uint32)
        self.clear()

    def feed(self, records: Records, *, last: bool = False, surveyed: Survey | None = None) -> None:
        """Decode the next block, which may be overwritten afterwards.

        Parameters
        ----------
        records
            Raw 32-bit records.
        last
            Whether the stream ends here, so that nothing is left waiting.
        surveyed
            The `survey` of this block, if the caller has made it already.
        """
        if records.dtype != np.uint32 or records.ndim != 1:
            raise InputError(
                f"T3 records are a flat array of uint32, not {records.shape} of {records.dtype}."
            )
        if self._waiting.size:
            records, surveyed = np.concatenate([self._waiting, records]), None
        # One type of array means one compilation of each kernel.
        records = np.require(records, requirements=["C", "A", "E"]).view()
        records.flags.writeable = False
        surveyed = surveyed or survey(records, self.scan.record_format)
        if self.scan.shape:
            lines = np.empty(surveyed.markers.size + 1, LINE)
            end = records.size if last and not self.scan.line_stop else -1
            count, opened = find_lines(surveyed.markers, self._raster, end, self._place, lines)
            lines, waiting = lines[:count], records[records.size if last or opened < 0 else opened :]
            np.add.at(self._pulses, (lines["frame"] % self.scan.planes, lines["row"]), lines["length"])
        else:
            # A point measurement is one endless line of one pixel.
            lines, waiting = np.zeros(1, LINE), records[:0]
            lines["end"], lines["length"] = records.size, 1 << 62
            self._pulses += surveyed.pulses
        self._waiting = waiting.copy()
        self._photons += surveyed.photons - count_records(waiting, self._cube.record_format)[0]
        if lines.size and records.size:
            self._placed += self._add(records, lines)

    def take(self) -> Result:
        """Return what was decoded since the last `take`. The place in the scan is kept."""
        pulses = xr.DataArray(
            self._pulses[..., None] * self.scan.dwell_fractions, dims=("z", "y", "x")
        ).squeeze()
        attrs = {"photons_in_file": self._photons, "photons_outside_image": self._photons - self._placed}
        # A point measurement counts pulses by overflows, and a very short one has none.
        result = self._result(attrs, pulses if pulses.ndim else float(pulses) or None)
        self.clear()
        return result

    def restart(self) -> None:
        """Expect the records of a new measurement, which begins with the next frame."""
        self._place[:] = self._place[0] + (self._place[1] > 0), 0, self.scan.skip_lines
        self._waiting = self._waiting[:0]

    def clear(self) -> None:
        """Forget what was decoded. The place in the scan is kept."""
        self._photons = self._placed = 0
        self._pulses = np.zeros((self.scan.planes, self._sizes["y"]), np.int64)

    @property
    def _coords(self) -> dict[str, NDArray[Any]]:
        """The coordinate of each dimension that the result keeps."""
        coords = {dim: np.arange(size) for dim, size in self._sizes.items()}
        coords |= {"channel": np.array(self.scan.channels), "delay": self.scan.delay_ns}
        return {dim: coord for dim, coord in coords.items() if coord.size > 1 or dim == "delay"}

    @property
    def _label(self) -> dict[str, int]:
        """The number of the detector, where there is no ``channel`` dimension to hold it."""
        return {"channel": self.scan.channels[0]} if len(self.scan.channels) == 1 else {}

    @abstractmethod
    def _add(self, records: Records, lines: Table) -> int:
        """Keep the photons of `lines`, and return their number."""

    @abstractmethod
    def _result(self, attrs: dict[str, int], pulses: xr.DataArray | float | None) -> Result: ...


class T3Histogram(T3Decoder[Decays]):
    """Decodes records to `Decays`, summing frames. Counts start as uint8 and widen when one is full."""

    def clear(self) -> None:
        check_size(self._sizes, np.uint8, "Otherwise give delay_binning= to add adjacent bins.")
        super().clear()
        self._counts: Table = np.zeros(math.prod(self._sizes.values()), np.uint8)

    @property
    def counts(self) -> Table:
        """The counts so far, along every dimension of ``scan.sizes``. Later blocks may change them."""
        return self._counts.reshape(tuple(self._sizes.values()))

    def _add(self, records: Records, lines: Table) -> int:
        # Threads share no row, and a row stays in the cache for all of its frames.
        lines = lines[np.argsort(lines["row"], kind="stable")]
        rows = self._sizes["y"]
        firsts = np.searchsorted(lines["row"], np.arange(rows + 1))
        outcomes: list[tuple[int, bool]] = []

        def work(start: int, stop: int) -> None:
            own, limit = lines[firsts[start] : firsts[stop]], min(np.iinfo(self._counts.dtype).max, 1 << 62)
            outcomes.append(
                place_photons(records, own, self._cube, self._slots, self._counts, limit, _NO_CELLS)
            )

        placed = 0
        while True:
            in_threads(work, rows, max(rows * _RECORDS_PER_TASK // records.size, 1))
            placed += sum(photons for photons, _ in outcomes)
            if not any(full for _, full in outcomes):
                return placed
            outcomes.clear()
            self._counts = self._counts.astype(f"u{2 * self._counts.itemsize}")

    def _result(self, attrs: dict[str, int], pulses: xr.DataArray | float | None) -> Decays:
        coords = self._coords
        named = {dim: coord for dim, coord in coords.items() if dim not in ("y", "x")}
        values = self._counts.reshape([coord.size for coord in coords.values()])
        counts = xr.DataArray(values, {**named, **self._label}, list(coords), attrs=attrs)
        return Decays(counts, period_ns=self.scan.period_ns, kind="tcspc", pulses=pulses)


class T3Photons(T3Decoder[Photons]):
    """Decodes records to `Photons`."""

    def feed(self, records: Records, *, last: bool = False, surveyed: Survey | None = None) -> None:
        # Listing takes 24 bytes a record while it works, so a whole file goes through in parts.
        *parts, final = np.array_split(records, records.size // _RECORDS_PER_LIST + 1)
        for part in parts:
            super().feed(part)
        super().feed(final, last=last, surveyed=None if parts else surveyed)

    def clear(self) -> None:
        check_size({dim: self._sizes[dim] for dim in ("z", "y", "x")}, np.float64)
        super().clear()
        self._columns = {
            dim: [np.empty(0, np.min_scalar_type(coord.size - 1))] for dim, coord in self._coords.items()
        }
        self._frames = [np.empty(0, np.uint32)]

    def _add(self, records: Records, lines: Table) -> int:
        firsts = lines["index"].copy()
        cells = np.full(records.size, -1, np.int64)
        placed, _ = place_photons(records, lines, self._cube, self._slots, _NO_COUNTS, 0, cells)
        kept = np.flatnonzero(cells >= 0)
        frames = (lines["frame"] // self.scan.planes).astype(np.uint32)
        self._frames.append(frames.repeat(np.diff(np.searchsorted(kept, firsts), append=placed)))
        cells = cells[kept]
        for dim, parts in reversed(self._columns.items()):
            parts.append((cells % self._sizes[dim]).astype(parts[0].dtype))
            cells //= self._sizes[dim]
        return placed

    def _result(self, attrs: dict[str, int], pulses: xr.DataArray | float | None) -> Photons:
        columns = {**self._columns, "frame": self._frames}
        variables = {name: ("photon", np.concatenate(parts)) for name, parts in columns.items()}
        events = xr.Dataset(variables, self._label, attrs)
        return Photons(events, coords=self._coords, period_ns=self.scan.period_ns, pulses=pulses)
