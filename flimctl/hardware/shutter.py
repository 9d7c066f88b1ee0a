"""A source of light that keeps itself safe, because a halt skips a plan's clean-up."""

import asyncio
import contextlib
import logging
import threading
import time
from typing import Any

from ophyd import Component, Signal

from flimctl.hardware import exits
from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.status import finished
from flimctl.model.devices import DeviceError

logger = logging.getLogger(__name__)

_RETRY_S = 0.2


class Emission(Control):
    """True while light can leave the laser, or pass the shutter.

    It has the safety hooks itself: the RunEngine calls them only on objects that the plan names, and a
    plan may name this signal alone.

    Attributes
    ----------
    forbidden
        Whether the process is ending, so that a plan which still runs must not switch on again.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(accepts=bool, value=False, **kwargs)
        self.forbidden = False
        self._held_on = False
        self._interrupted_plan: object = None
        self._relight = False
        self._maybe_on = False

    def get(self, **kwargs: Any) -> bool:
        source = self.parent
        if source.closed:
            return self._maybe_on
        if not source.opened:
            source.open()
        return bool(source.is_emitting())

    def as_switched(self) -> bool:
        """Return whether it emits, or raise if it has gone dark although nobody switched it off."""
        with self.parent.lock:
            if (emitting := self.get()) or not self._readback:
                return emitting
        raise DeviceError(f"{self.parent.name} went dark during the exposure. {self._why_dark()}")

    def _why_dark(self) -> str:
        return " ".join(self.parent.problems()) or "Check its key and its interlock."

    def switch(self, on: bool) -> None:
        """Switch the hardware and confirm it. Unlike `put`, this is not restored after a pause."""
        source = self.parent
        with source.lock:
            if on or not source.opened:
                source.open()
            if on:
                self._light()
            else:
                self._darken()

    def _light(self) -> None:
        source = self.parent
        if self.forbidden:
            raise DeviceError(f"{source.name} stays dark, because this process was told to end.")
        # Jupyter replaces the handler of Ctrl-C for every cell.
        exits.guard(self)
        try:
            source.switch(True)
            if not self.get():
                raise DeviceError(f"{source.name} stays dark. {self._why_dark()}")
        except BaseException:
            # A command that failed may still have reached the hardware.
            self._darken()
            raise
        self._confirmed(True)

    def _darken(self) -> None:
        source = self.parent
        try:
            try:
                self.command_off()
            except Exception:
                source.reconnect()
        except Exception as error:
            alarm = f"{source.name} MAY STILL BE EMITTING. Switch it off by hand. {error}"
            if not self._maybe_on:
                self._maybe_on = True
                logger.critical(alarm)
                threading.Thread(
                    target=self._keep_trying, name=f"Darkening {source.name}", daemon=True
                ).start()
            raise DeviceError(alarm) from error

    def command_off(self) -> None:
        """Make one attempt to switch off, and raise unless the hardware confirms it."""
        self.parent.switch(False)
        if self.parent.is_emitting():
            raise DeviceError(f"{self.parent.name} ignored the command to switch off.")
        self._confirmed(False)

    def _keep_trying(self) -> None:
        while self._maybe_on and not self.parent.closed:
            time.sleep(_RETRY_S)
            with self.parent.lock, contextlib.suppress(DeviceError):
                if self._maybe_on and not self.parent.closed:
                    self._darken()

    def _confirmed(self, on: bool) -> None:
        if self._maybe_on:
            self._maybe_on = False
            logger.warning("%s answers again, and is off.", self.parent.name)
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
        if self.parent.opened:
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


class ShutterBase(Instrument):
    """Anything that lets light through or stops it. A driver supplies `switch` and `is_emitting`.

    Connecting, stopping, pausing, staging, unstaging and closing switch it off, as do Ctrl-C, SIGTERM and
    the end of the interpreter.
    """

    emission = Component(Emission, kind="omitted")

    def switch(self, on: bool) -> None:
        """Command the hardware. This must return or raise within the device's time-out."""
        raise NotImplementedError

    def is_emitting(self) -> bool:
        """Ask the hardware whether light can leave it."""
        raise NotImplementedError

    def _make_safe(self) -> None:
        # A process that crashed may have left it on.
        self.emission.command_off()
        exits.guard(self.emission)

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
            if self.opened:
                self.emission.put(False)

    def close(self) -> None:
        try:
            super().close()
        finally:
            exits.release(self.emission)
