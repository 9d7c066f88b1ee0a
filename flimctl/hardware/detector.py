"""What cameras and TCSPC modules share: a laser, a recorded configuration and safe interruptions."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from ophyd import Component, Signal
from ophyd.utils.epics_pvs import data_type
from pydantic import PositiveFloat

from flimctl.hardware.instrument import Instrument
from flimctl.hardware.laser import LaserBase
from flimctl.hardware.light import Light
from flimctl.hardware.snapshot import Keep, Snapshot
from flimctl.hardware.status import Task
from flimctl.hardware.stream import ZarrStream
from flimctl.model.devices import DeviceError

logger = logging.getLogger(__name__)

_SYNC_TOLERANCE = 0.005


class Detector(Instrument):
    """Lights the laser for each exposure if the plan has staged it, as ``count([detector, laser])`` does."""

    class Settings(Instrument.Settings):
        laser: LaserBase
        max_counts_per_s: PositiveFloat | None = None
        """More than this, over all pixels or inputs, switches the laser off and fails the run."""

    started = Component(Signal, kind="normal")
    """When the exposure of the latest event began, in seconds since the epoch."""
    ended = Component(Signal, kind="normal")
    """When it ended."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._stream: ZarrStream | None = None
        self._exposed = False
        self.snapshot = Snapshot(self, self._snap)

    @property
    def laser(self) -> Any:
        """The laser that lights the specimen and clocks the detector."""
        return self.settings.laser

    @property
    def period_ns(self) -> float:
        """The time between the pulses that clock the detector."""
        return float(self.laser.period_ns.get())

    def sync_hz(self) -> float | None:
        """Return the rate of the laser's pulses, if the hardware measures it."""
        return None

    def problems(self) -> Iterator[str]:
        yield from self._sync_problems()

    def _sync_problems(self) -> Iterator[str]:
        measured_hz, stated_hz = self.sync_hz(), 1e9 / self.period_ns
        if measured_hz == 0:
            yield f"{self.name} gets no sync pulses. Switch {self.laser.name} on, and check the sync cable."
        elif measured_hz is not None and not math.isclose(measured_hz, stated_hz, rel_tol=_SYNC_TOLERANCE):
            yield (
                f"{self.name} measures pulses at {measured_hz / 1e6:.5g} MHz, but {self.laser.name} should "
                f"run at {stated_hz / 1e6:.5g} MHz. Set the laser, or correct its repetition_mhz."
            )

    def _check_connections(self) -> None:
        self.laser.open()
        self.open()
        try:
            problem = next(self._sync_problems(), None)
        except DeviceError:
            # The connection may have broken while nothing used it.
            self.reconnect()
            problem = next(self._sync_problems(), None)
        if problem:
            raise DeviceError(problem)

    def check_count_rate(self, counts: float, duration_s: float) -> None:
        """Raise `DeviceError` if this many photons in this time are over the profile's limit."""
        if (limit := self.settings.max_counts_per_s) and counts > limit * duration_s:
            raise DeviceError(
                f"{self.name} counts {counts / duration_s:.3g} photons a second, over its max_counts_per_s "
                f"of {limit:.3g}. Lower the laser's power, and keep out stray light."
            )

    def _light(self) -> Light:
        # A pause may have cost the connection, and making it again must not take place in the light.
        self.open()
        light = Light(self.laser)
        if light.dark and not self._exposed:
            logger.warning(
                "%s records in the dark. For light, list %s among the detectors.", self.name, self.laser.name
            )
        self._exposed = True
        return light

    def snapshot_s(self, sequence: Any) -> float:
        """Return how long a `snapshot` is lit, in a run of this `Sweep` or `Raster`."""
        raise NotImplementedError

    def _snap(self, keep: Keep) -> Task:
        """Take the quickest image that shows the field, and hand it to `keep`."""
        raise NotImplementedError

    def _configuration(self) -> dict[str, Any]:
        """Return all that is needed to interpret the data. `flimctl.store` reads it back."""
        raise NotImplementedError

    def _named_configuration(self) -> dict[str, Any]:
        values = self._configuration() | {"driver": type(self).__name__}
        return {f"{self.name}_{key}": value for key, value in values.items() if value is not None}

    def read_configuration(self) -> Any:
        now = time.time()
        own = {key: {"value": value, "timestamp": now} for key, value in self._named_configuration().items()}
        return super().read_configuration() | own

    def describe_configuration(self) -> Any:
        own = {
            key: {"source": self.name, "dtype": data_type(value), "shape": list(np.shape(value))}
            for key, value in self._named_configuration().items()
        }
        return super().describe_configuration() | own

    def _new_stream(self) -> ZarrStream:
        """Return the array that has a row for each event."""
        raise NotImplementedError

    def _staged_stream(self) -> ZarrStream:
        if self._stream is None:
            raise DeviceError(f"{self.name} is not staged. Use a plan that stages it, such as count.")
        return self._stream

    def _check_unstaged(self) -> None:
        if self._stream:
            raise DeviceError(
                f"{self.name} keeps its settings for a whole run. Configure it before staging it."
            )

    def describe(self) -> Any:
        description = self._new_stream().description
        return super().describe() | {description["source"]: description}

    def stage(self) -> Any:
        self.data_dir.mkdir(parents=True, exist_ok=True)
        staged = super().stage()
        self._stream, self._exposed = self._new_stream(), False
        return staged

    def pause(self) -> None:
        # The RunEngine does not reach a laser that was switched on by hand, outside the plan.
        try:
            self.laser.pause()
        finally:
            self.stop()

    def resume(self) -> None:
        self.laser.resume()

    def unstage(self) -> Any:
        # In reverse, and each whatever came before: data must reach the disk even if the laser fails.
        with contextlib.ExitStack() as steps:
            if self._stream:
                steps.callback(self._close_stream, self._stream)
            steps.callback(self.laser.stop)
            try:
                self.stop()
            finally:
                self._stream = None
                unstaged = super().unstage()
        return unstaged

    def _close_stream(self, stream: ZarrStream) -> None:
        stream.close(self.settings.timeout_s)
