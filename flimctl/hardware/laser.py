"""A laser that keeps itself safe, because a halt skips a plan's clean-up."""

import asyncio
import atexit
import threading
from collections.abc import Mapping
from typing import Annotated, Any

from ophyd import Component, Signal, Staged
from ophyd.signal import InternalSignal
from pydantic import Field

from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.status import finished
from flimctl.model.devices import Channel, DeviceError


class Emission(Control):
    """True while light can leave the laser.

    It has the safety hooks itself: the RunEngine calls them only on objects that the plan names, and a
    plan may name this signal alone.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(accepts=bool, value=False, **kwargs)
        self._switching = threading.RLock()
        self._held_on = False
        self._interrupted_plan: object = None
        self._relight = False

    def get(self, **kwargs: Any) -> bool:
        return bool(self.parent.is_emitting())

    @property
    def tripped(self) -> bool:
        """Whether the laser is dark although it was switched on and not off."""
        with self._switching:
            return bool(self._readback) and not self.get()

    def switch(self, on: bool) -> None:
        """Switch the hardware and confirm it. Unlike `put`, this is not restored after a pause."""
        with self._switching:
            laser = self.parent
            if on and laser.closed:
                raise DeviceError(f"{laser.name} is closed. Open a new Session and use its devices.")
            laser.switch(on)
            if self.get() != on:
                if on:
                    laser.switch(False)
                    raise DeviceError(f"{laser.name} stays dark. Check its key and its interlock.")
                raise DeviceError(f"{laser.name} IS STILL EMITTING. Switch it off by hand.")
            if on != self._readback:
                Signal.put(self, on)

    def put(self, value: Any, **kwargs: Any) -> None:
        on = self.check_value(value)
        self._held_on = self._relight = False
        self._interrupted_plan = None
        self.switch(on)
        self._held_on = on

    def set(self, value: Any, timeout: float | None = None) -> Any:
        # In a thread, switching on could overtake a later stop.
        self.put(value)
        return finished()

    def stop(self, *, success: bool = False) -> None:
        if self._held_on:
            self._held_on, self._interrupted_plan = False, _current_plan()
        if not self.parent.closed:
            self.switch(False)

    def pause(self) -> None:
        self.stop()
        # A stop precedes every pause, but also ends every plan: an earlier plan's light must not return.
        self._relight = self._interrupted_plan is _current_plan()

    def resume(self) -> None:
        if self._relight:
            self.put(True)


def _current_plan() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


class LaserBase(Instrument):
    """A `PulsedLaser`. A driver supplies `switch`, `is_emitting`, and `apply` for ``power_percent``.

    Staging arms the laser: a detector then lights it for each exposure. Stopping, pausing, unstaging and
    closing switch it off, as does the end of the interpreter.
    """

    class Settings(Instrument.Settings):
        repetition_mhz: Annotated[float, Field(ge=0.01, le=1000)] = 25.0

    emission = Component(Emission, kind="omitted")
    power_percent = Component(
        Control, accepts=Annotated[float, Field(ge=0, le=100)], value=100.0, kind="normal"
    )
    period_ns = Component(InternalSignal, kind="config")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels: Mapping[str, Channel] = {}
        self.closed = False
        self.period_ns.put(1000 / self.settings.repetition_mhz, internal=True)
        atexit.register(self.stop)

    def switch(self, on: bool) -> None:
        """Command the hardware. This must return or raise within the device's time-out."""
        raise NotImplementedError

    def is_emitting(self) -> bool:
        """Ask the hardware whether light can leave it."""
        raise NotImplementedError

    @property
    def armed(self) -> bool:
        """Whether a running plan has staged the laser, and so allows detectors to light it."""
        return bool(self._staged == Staged.yes)

    def stop(self, *, success: bool = False) -> None:
        self.emission.stop()

    def pause(self) -> None:
        self.emission.pause()

    def resume(self) -> None:
        self.emission.resume()

    def stage(self) -> Any:
        # From here on it is lit for exposures only, even if it was left on.
        self.emission.put(False)
        return super().stage()

    def unstage(self) -> Any:
        try:
            return super().unstage()
        finally:
            if not self.closed:
                self.emission.put(False)

    def close(self) -> None:
        super().close()
        self.closed = True
        atexit.unregister(self.stop)
