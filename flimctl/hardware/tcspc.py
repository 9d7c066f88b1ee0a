"""A TCSPC module that streams the records of raster scans to Zarr."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, cast

import numpy as np
from ophyd import Component, Signal
from pydantic import BeforeValidator, Field, Strict

from flimctl.errors import InputError
from flimctl.hardware.cutter import MAX_PART_S, MIN_PART_S, Order
from flimctl.hardware.detector import Detector
from flimctl.hardware.instrument import Control
from flimctl.hardware.scan import Scan
from flimctl.hardware.scanner import ScannerBase
from flimctl.hardware.snapshot import Keep
from flimctl.hardware.status import Task, finished
from flimctl.hardware.stream import ZarrStream
from flimctl.io.channels import response_counts
from flimctl.io.read import read
from flimctl.io.reader import MAX_BYTES
from flimctl.io.t3.kernels import Records
from flimctl.io.t3.scan import T3Scan
from flimctl.io.t3.warming import load_kernels
from flimctl.model.devices import DeviceError, Raster
from flimctl.model.response import MeasuredResponse
from flimctl.store.arrays import open_rows
from flimctl.store.parts import BLOCK_RECORDS, records_path

type Inputs = Annotated[tuple[Annotated[int, Field(ge=0, lt=64)], ...], Strict(False), Field(min_length=1)]


class DetectorChoice(Control):
    """The input that an image shows, or ``"all"``. The photons of every input are stored."""

    def __init__(self, **kwargs: Any) -> None:
        # Text, because a stored column keeps the type of its first value.
        super().__init__(accepts=Annotated[str, BeforeValidator(str)], value="all", **kwargs)

    def check_value(self, value: Any) -> Any:
        known = ["all", *map(str, self.parent.inputs)]
        if (choice := super().check_value(value)) not in known:
            raise InputError(f"{self.parent.name}.detector = {value!r:.80}: choose from {', '.join(known)}.")
        return choice


class Progress:
    """The scan that a module is flying, as a readable: each trigger waits for its next part."""

    def __init__(self, module: TcspcBase) -> None:
        self.name, self.parent = f"{module.name}_progress", module
        self.trigger = module._next_part
        self.read, self.describe = module.read, module.describe
        self.read_configuration = module.read_configuration
        self.describe_configuration = module.describe_configuration

    def collect_asset_docs(self) -> Iterator[tuple[str, Any]]:
        """Yield the documents that point to the part's intensities."""
        return self.parent._staged_stream().documents()


class TcspcBase(Detector):
    """A `TcspcModule` in T3 mode. A driver supplies `bin_ns`, `begin`, `read_records` and `end`.

    As a flyer it collects raw records, while `progress` gives an event for each part of the scan.
    Triggered, as by ``count``, it gives one event for the whole scan. The signals are the fields of a `Part`.
    """

    class Settings(Detector.Settings):
        scanner: ScannerBase
        inputs: Inputs = (0,)
        """The inputs that have a detector, counted from 0."""
        dead_time_ns: Annotated[float, Field(ge=0, le=1e5)] = 0.0
        response: str | None = None
        """A file that holds the instrument's response, for all inputs or for each."""

    path_settings: ClassVar[tuple[str, ...]] = ("response",)

    checks_line_time = False
    """Whether to fail a scan whose lines do not take the laser pulses that their dwell time calls for."""

    detector = Component(DetectorChoice, kind="normal")
    part = Component(Signal, value=0, kind="normal")
    resumed = Component(Signal, value=False, kind="normal")
    last = Component(Signal, value=False, kind="normal")
    frames = Component(Signal, value=0, kind="normal")
    lines = Component(Signal, value=0, kind="normal")
    pulses = Component(Signal, value=0, kind="normal")
    photons = Component(Signal, value=0, kind="hinted")
    brightest = Component(Signal, value=0, kind="normal")
    first_block = Component(Signal, value=0, kind="normal")
    records = Component(Signal, value=0, kind="normal")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.raster = Raster((256, 256), 1e-5)
        self.progress = Progress(self)
        self._records: ZarrStream | None = None
        self._scan: Scan | None = None
        self._waiting: Task | None = None
        self._response: MeasuredResponse | None = None
        self._flying = False

    @property
    def bin_ns(self) -> float:
        """The unit of a record's delay."""
        raise NotImplementedError

    def arm(self, raster: Raster) -> None:
        """Get the hardware ready for `raster`. The laser is still off."""

    def begin(self, raster: Raster) -> None:
        """Start a measurement. The scanner starts next, and runs `raster`."""
        raise NotImplementedError

    def read_records(self) -> Records:
        """Return the records that have come since the last call, which may be none, within about 0.1 s.

        The array may be reused in the next call. Raise `DeviceError` if records were lost.
        """
        raise NotImplementedError

    def end(self) -> None:
        """Stop the measurement, which may never have begun."""
        raise NotImplementedError

    @property
    def scanner(self) -> ScannerBase:
        """The scanner whose markers the module records."""
        return cast(ScannerBase, self.settings.scanner)

    @property
    def inputs(self) -> tuple[int, ...]:
        """The inputs that have a detector."""
        return tuple(sorted(set(self.settings.inputs)))

    def timing(self, raster: Raster) -> T3Scan:
        """Return how to decode the records of `raster`."""
        return T3Scan(
            period_ns=self.period_ns,
            bin_ns=self.bin_ns,
            channels=self.inputs,
            shape=raster.shape,
            bidirectional=raster.bidirectional,
        )

    def response(self) -> MeasuredResponse | None:
        """Return the instrument's response if it is known, with or without a ``channel`` for each input."""
        if self.settings.response is None:
            return None
        recorded = read(self.settings.response, period_ns=self.period_ns, kind="tcspc")
        return MeasuredResponse(response_counts(recorded.counts, list(self.inputs), "tcspc", recorded.source))

    def achievable(self, raster: Raster) -> Raster:
        """Return `raster` as the scanner would run it, or refuse it."""
        raster = self.scanner.achievable(raster)
        if raster.dwell_s * 1e9 < self.period_ns:
            raise InputError(
                f"dwell_s is {raster.dwell_s:g}, but a pixel needs at least one laser pulse. "
                f"Give {self.period_ns * 1e-9:.3g} s or more."
            )
        sizes = self.timing(raster).sizes
        if 2 * np.prod(list(sizes.values()), dtype=float) > MAX_BYTES:
            raise InputError(
                f"A scan of {sizes['y']} × {sizes['x']} pixels, {sizes['delay']} bins and {sizes['channel']} "
                f"detectors is over the limit of {MAX_BYTES >> 30} GiB. Use fewer pixels or wider bins."
            )
        return raster

    def configure(self, raster: Raster) -> tuple[Any, Any]:
        """Take `raster` from now on, and return the old and the new configuration."""
        self._check_unstaged()
        old = self.read_configuration()
        self.raster = self.achievable(raster)
        return old, self.read_configuration()

    def _configuration(self) -> dict[str, Any]:
        values = {
            "t3_scan": self.timing(self.raster).model_dump_json(),
            "dwell_s": self.raster.dwell_s,
            "pixel_um": self.raster.pixel_um,
            "center_um": list(self.raster.center_um),
            "dead_time_ns": self.settings.dead_time_ns,
        }
        if response := self._response:
            counts = response.counts.transpose(..., "delay")
            values |= {
                "response_counts": np.broadcast_to(counts, (len(self.inputs), counts.shape[-1])).tolist(),
                "response_delay_ns": counts["delay"].values.tolist(),
                "response_shift_ns": response.shift_ns,
                "response_floor": response.floor,
            }
        return values

    def _new_stream(self) -> ZarrStream:
        shape = (len(self.inputs), *self.raster.shape)
        return ZarrStream(
            self.data_dir, f"{self.name}_intensity", dims=("channel", "y", "x"), shape=shape, dtype=np.uint32
        )

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        try:
            self.response()
        except InputError as error:
            yield f"The response of {self.name} cannot be read. {error}"

    def stage(self) -> Any:
        self._check_connections()
        self.raster = self.achievable(self.raster)
        self._response = self.response()
        # Compiling would otherwise fill the FIFO, with the laser on.
        load_kernels()
        self.arm(self.raster)
        staged = super().stage()
        self._scan, self._flying = None, False
        self._records = ZarrStream(
            self.data_dir,
            f"{self.name}_t3",
            dims=("record",),
            shape=(BLOCK_RECORDS,),
            dtype=np.uint32,
            name=records_path(self._staged_stream().path).name,
        )
        return staged

    def _staged_records(self) -> ZarrStream:
        self._staged_stream()
        assert self._records
        return self._records

    def _order(self) -> Scan:
        chosen = self.detector.get()
        counted = [at for at, known in enumerate(self.inputs) if chosen in ("all", str(known))]
        streams = self._staged_records(), self._staged_stream()
        timing = self.timing(self.raster)
        return Scan(self, Order(self.raster, timing, counted, self._flying, self.checks_line_time, *streams))

    def snapshot_s(self, sequence: Raster) -> float:
        return sequence.frame_s

    def _snap(self, keep: Keep) -> Task:
        folder = tempfile.TemporaryDirectory(prefix="flimctl-")
        order = self._order().order
        records, intensity = (
            stream.elsewhere(Path(folder.name)) for stream in (order.records, order.intensity)
        )
        raster = replace(self.raster, frames=1, until_photons=None)
        # As between two flights, so that collecting finds nothing amiss.
        self._flying = True
        scan = self._scan = Scan(
            self, replace(order, raster=raster, in_parts=False, records=records, intensity=intensity)
        )
        scan.start(self._light())

        def finish() -> None:
            with folder:
                try:
                    scan.wait()
                finally:
                    self._scan = None
                    records.close(self.settings.timeout_s)
                    intensity.close(self.settings.timeout_s)
                if scan.complete:
                    keep(np.asarray(open_rows(intensity.path)[0])[order.counted].sum(axis=0))

        return self._task(finish, scan, raster.duration_s)

    def _running(self) -> Scan:
        """Return the present scan, and start it or go on with it if need be."""
        if self._scan is None:
            raise DeviceError(f"{self.name} is not scanning. Kick it off first.")
        if self._scan.idle:
            self._scan.start(self._light())
        return self._scan

    def _task(self, work: Callable[[], object], scan: Scan, expected_s: float) -> Task:
        timeout_s = expected_s + self.settings.timeout_s
        self._waiting = Task(f"A scan of {self.name}", work, timeout_s=timeout_s, on_failure=scan.cancel)
        return self._waiting

    def kickoff(self) -> Any:
        """Start a scan. A resumed plan may call this again, and then the same scan goes on."""
        if not (self._scan and self._flying) or self._scan.error:
            self._flying = True
            self._scan = self._order()
        self._running()
        return finished()

    def complete(self) -> Any:
        """Return a status that finishes when the whole scan is on disk."""
        if self._scan is None and self._flying:
            return finished()
        scan = self._running()

        def finish() -> None:
            scan.wait()
            if scan.complete:
                self._scan = None

        return self._task(finish, scan, self.raster.duration_s)

    def trigger(self) -> Task:
        """Take a whole scan, and return a status that finishes when it is on disk."""
        if self._flying or not (self._scan and self._scan.has_news()):
            self._flying = False
            self._scan = self._order()
        return self._next_part()

    def _next_part(self) -> Task:
        scan = self._running()

        def announce() -> None:
            if part := scan.next_part():
                for name, value in part._asdict().items():
                    getattr(self, name).put(value)

        part_s = MIN_PART_S + MAX_PART_S + self.raster.line_s
        return self._task(announce, scan, part_s if self._flying else self.raster.duration_s)

    def describe_collect(self) -> Any:
        """Describe the raw records. A part starts on a new row, and zeros fill its last."""
        description = self._staged_records().description
        # A plan that is stopped before its first kickoff still collects.
        self._flying |= self._scan is None
        return {description["source"]: description}

    def get_index(self) -> int:
        """Return the rows of records that are on disk."""
        return self._staged_records().written

    def collect_asset_docs(self, index: int | None = None) -> Iterator[tuple[str, Any]]:
        """Yield the documents of the new records if flying, or else of the triggered scan's intensities."""
        records = self._staged_records()
        if not self._flying:
            yield from self._staged_stream().documents()
        elif count := (records.written if index is None else index) - records.rows:
            yield from records.documents(count)

    def stop(self, *, success: bool = False) -> None:
        if scan := self._scan:
            scan.cancel()
            scan.join(self.settings.timeout_s)
            if self._waiting:
                self._waiting.join(self.settings.timeout_s)

    def unstage(self) -> Any:
        try:
            return super().unstage()
        finally:
            records, self._records, self._scan, self._waiting = self._records, None, None, None
            if records:
                records.close(self.settings.timeout_s)
