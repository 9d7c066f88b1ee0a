"""Galvo mirrors on two analog outputs, with marker clocks on three digital lines."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, Strict, field_validator

from flimctl.api import DeviceError, InputError, Raster, ScannerBase
from flimctl_devices.ni.waveform import Frame, Path, glide

MAX_SAMPLES = 1 << 24
# Longer steps would make a staircase of the ramp.
_MAX_SAMPLE_S = 1e-5
_ERRORS = {
    -200220: "there is no such board. Check its cable, and its name in NI MAX.",
    -50103: "another program is using its outputs. Close that program.",
    -200077: "it refuses a setting. Check max_rate_hz and max_volts, and that port0 has buffered output.",
    -200561: "a voltage is beyond its range. Lower max_volts.",
    -200621: "it ran out of samples (underflow). Raise dwell_s, or lower max_rate_hz.",
    -89125: "it cannot start the clocks from the analog output. Use a board that routes that trigger.",
}

type Name = Annotated[str, Field(pattern=r"^[\w-]+$")]
type Line = Annotated[int, Field(ge=0, lt=32)]


class _Output(NamedTuple):
    rate_hz: float
    raster: Raster
    path: Path
    clocks: NDArray[np.bool_]


class NiGalvo(ScannerBase):
    """Repeats one frame until it is parked at 0 V. Not yet run on hardware.

    The board must have buffered digital output on port0. Resonant mirrors and a pixel clock are unsupported.
    """

    class Settings(ScannerBase.Settings):
        board: Name = "Dev1"
        x_output: Name = "ao0"
        y_output: Name = "ao1"
        marker_lines: Annotated[tuple[Line, Line, Line], Strict(False)] = (0, 1, 2)
        """The lines of port0 for line start, line stop and frame."""
        x_volts_per_um: float
        y_volts_per_um: float
        """A negative scale mirrors its axis."""
        max_volts: Annotated[float, Field(gt=0, le=10)]
        field_um: PositiveFloat
        max_speed_um_per_s: PositiveFloat
        lag_s: Annotated[NonNegativeFloat, Field(le=0.01)] = 0.0
        """How far the mirrors trail their command."""
        max_rate_hz: Annotated[float, Field(ge=1e3, le=1e7)] = 1e6

        @field_validator("x_volts_per_um", "y_volts_per_um")
        @classmethod
        def _not_zero(cls, scale: float) -> float:
            if not scale:
                raise ValueError("Give the mirror's scale, which cannot be 0")
            return scale

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._latest: dict[Raster, _Output] = {}
        self._volts_per_um = np.array([[self.settings.y_volts_per_um], [self.settings.x_volts_per_um]])
        self._at_um = np.zeros(2)
        self._tasks = contextlib.ExitStack()
        self._running: tuple[Any, Any, Path] | None = None

    def hardware(self) -> Iterable[str]:
        settings = self.settings
        return [f"{settings.board}/{output}".lower() for output in (settings.x_output, settings.y_output)]

    def explain(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return f"{error}. Install flimctl[ni]."
        code = getattr(error, "error_code", None)
        return f"DAQmx error {code}: {_ERRORS[code]}" if code in _ERRORS else super().explain(error)

    def attach(self) -> None:
        import nidaqmx

        self._daq = nidaqmx
        self.call(self._halt)
        self.call(self._try_tasks)
        self._glide(np.zeros(2))

    def _try_tasks(self) -> None:
        with contextlib.ExitStack() as tasks:
            for task in self._scan_tasks(tasks, self._glide_hz, 2):
                task.control(self._daq.constants.TaskMode.TASK_RESERVE)

    @property
    def _glide_hz(self) -> float:
        return float(min(1 / _MAX_SAMPLE_S, self.settings.max_rate_hz))

    def _analog_task(self, tasks: contextlib.ExitStack, rate_hz: float, mode: Any, samples: int) -> Any:
        settings, task = self.settings, tasks.enter_context(self._daq.Task())
        for output in (settings.y_output, settings.x_output):
            task.ao_channels.add_ao_voltage_chan(
                f"{settings.board}/{output}", min_val=-settings.max_volts, max_val=settings.max_volts
            )
        task.timing.cfg_samp_clk_timing(rate_hz, sample_mode=mode, samps_per_chan=samples)
        return task

    def _scan_tasks(self, tasks: contextlib.ExitStack, rate_hz: float, samples: int) -> tuple[Any, Any]:
        board, constants = self.settings.board, self._daq.constants
        endless = constants.AcquisitionType.CONTINUOUS
        analog, digital = (
            self._analog_task(tasks, rate_hz, endless, samples),
            tasks.enter_context(self._daq.Task()),
        )
        for line in self.settings.marker_lines:
            digital.do_channels.add_do_chan(
                f"{board}/port0/line{line}", line_grouping=constants.LineGrouping.CHAN_PER_LINE
            )
        digital.timing.cfg_samp_clk_timing(rate_hz, sample_mode=endless, samps_per_chan=samples)
        digital.triggers.start_trigger.cfg_dig_edge_start_trig(f"/{board}/ao/StartTrigger")
        return analog, digital

    def _coerced_hz(self, rate_hz: float) -> float:
        with contextlib.ExitStack() as tasks:
            task = self._analog_task(tasks, rate_hz, self._daq.constants.AcquisitionType.FINITE, 2)
            return float(task.timing.samp_clk_rate)

    def achievable(self, raster: Raster) -> Raster:
        return replace(self._output(raster).raster, frames=raster.frames, until_photons=raster.until_photons)

    def _output(self, raster: Raster) -> _Output:
        self.open()
        frame = replace(super().achievable(raster), frames=1, until_photons=None)
        if frame not in self._latest:
            output = self._plan(frame)
            # Planning the result again could round its dwell time again.
            self._latest = {frame: output, replace(frame, dwell_s=output.raster.dwell_s): output}
        return self._latest[frame]

    def _plan(self, raster: Raster) -> _Output:
        settings = self.settings
        if raster.dwell_s * settings.max_rate_hz < 1 - 1e-9:
            raise InputError(
                f"dwell_s is {raster.dwell_s:g}, but {self.name} needs a sample for each pixel. "
                f"Give {1 / settings.max_rate_hz:.3g} s or more."
            )
        wanted_hz = min(self._glide_hz, MAX_SAMPLES / 4 / raster.frame_s)
        per_pixel = max(math.floor(raster.dwell_s * wanted_hz + 0.01), 1)
        rate_hz = self.call(lambda: self._coerced_hz(per_pixel / raster.dwell_s))
        raster = replace(raster, dwell_s=per_pixel / rate_hz)
        frame = Frame.of(raster, rate_hz, settings.lag_s, settings.max_speed_um_per_s)
        if frame.samples > MAX_SAMPLES:
            raise InputError(
                f"A frame takes {frame.samples:,} samples, over the {MAX_SAMPLES:,} of {self.name}. "
                "Use fewer pixels."
            )
        path = frame.path()
        if (
            volts := (np.abs(path).max(1, keepdims=True) * np.abs(self._volts_per_um)).max()
        ) > settings.max_volts:
            raise InputError(
                f"With its turns the scan takes {volts:.3g} V, over the max_volts of {self.name}, "
                f"{settings.max_volts:g}. Reduce shape, pixel_um or center_um, or raise dwell_s."
            )
        raster = replace(raster, flyback_s=(frame.lead_in + frame.turn) / rate_hz)
        return _Output(rate_hz, raster, path, frame.clocks())

    def start(self, raster: Raster) -> None:
        output = self._output(raster)
        self._glide(output.path[:, 0])
        self.call(lambda: self._start(output))

    def _start(self, output: _Output) -> None:
        analog, digital = self._scan_tasks(self._tasks, output.rate_hz, output.path.shape[1])
        digital.write(output.clocks)
        analog.write(output.path * self._volts_per_um)
        # Committed, it still knows after a stop how far it got.
        analog.control(self._daq.constants.TaskMode.TASK_COMMIT)
        digital.start()
        analog.start()
        self._running = analog, digital, output.path

    def check_running(self) -> None:
        # This is also how DAQmx reports an error in a running task.
        tasks = self._running[:2] if self._running else ()
        if self.call(lambda: any(task.is_task_done() for task in tasks)):
            raise DeviceError(f"{self.name} stopped in the middle of a scan. Check the board.")

    def park(self) -> None:
        self.call(self._halt, insist=True)
        if self._at_um.any():
            self._glide(np.zeros(2))

    def _halt(self) -> None:
        running, self._running = self._running, None
        with self._tasks:
            if running:
                analog, _, path = running
                # A task that has failed says so again, but stops.
                with contextlib.suppress(self._daq.DaqError):
                    analog.stop()
                self._at_um = path[:, (analog.out_stream.total_samp_per_chan_generated - 1) % path.shape[1]]

    def _glide(self, to_um: Path) -> None:
        path = glide(self._at_um, to_um, self.settings.max_speed_um_per_s / self._glide_hz)
        takes_s = path.shape[1] / self._glide_hz

        def move() -> None:
            with contextlib.ExitStack() as tasks:
                finite = self._daq.constants.AcquisitionType.FINITE
                task = self._analog_task(tasks, self._glide_hz, finite, path.shape[1])
                task.write(path * self._volts_per_um)
                task.start()
                task.wait_until_done(takes_s + self.settings.timeout_s)
                task.stop()
            self._at_um = to_um

        self.call(move, takes_s=takes_s)
