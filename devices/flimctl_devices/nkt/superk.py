"""The SuperK Extreme supercontinuum laser."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from flimctl.api import DeviceError, InputError, LaserBase, Percent
from flimctl_devices.nkt import interbus

_ADDRESS, _HOST, _EXTREME = 15, 0x40, 0x60
_EMISSION, _WATCHDOG, _POWER, _MODULE, _STATUS = 0x30, 0x36, 0x37, 0x61, 0x66
_EMITTING, _INTERLOCK_OFF = 1, 2
_REFUSALS = {0: "it refused a command", 1: "it got a garbled command", 2: "it is busy"}


class SuperK(LaserBase):
    """Its watchdog stops emission if this process falls silent, even if killed. Not yet run on hardware.

    Set the pulse picker by hand. Other models, accessories and resetting the interlock are unsupported.
    """

    class Settings(LaserBase.Settings):
        port: str
        power_percent: Percent
        watchdog_s: Annotated[int, Field(ge=1, le=255)] = 3
        timeout_s: PositiveFloat = 5.0

    _serial: Any = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._detached = threading.Event()

    def hardware(self) -> Iterable[str]:
        return [self.settings.port]

    def explain(self, error: Exception) -> str:
        if isinstance(error, ImportError):
            return f"{error}. Install flimctl[nkt]."
        return f"{error}. Check its power and its cable to {self.settings.port}, and close NKT's own program."

    def attach(self) -> None:
        import serial

        # Shorter than the wait in `call`, so that the port is free again when that gives up.
        timeout_s = self.settings.timeout_s / 2
        self._serial = serial.Serial(
            self.settings.port, 115200, timeout=timeout_s, write_timeout=timeout_s, exclusive=True
        )
        if (module := self._read(_MODULE)) != _EXTREME:
            raise InputError(f"Device {self.name!r}: module type {module:#x} is unsupported. Use an Extreme.")
        self._write(_WATCHDOG, self.settings.watchdog_s, 1)
        self._detached = threading.Event()
        threading.Thread(target=self._feed_watchdog, args=(self._detached,), daemon=True).start()

    def _feed_watchdog(self, detached: threading.Event) -> None:
        while not detached.wait(self.settings.watchdog_s / 4):
            with contextlib.suppress(DeviceError):
                self._read(_STATUS)

    def detach(self) -> None:
        self._detached.set()
        if self._serial:
            self.call(self._serial.close, insist=True)

    def _exchange(self, kind: int, register: int, data: bytes) -> bytes:
        self._serial.reset_input_buffer()
        self._serial.write(interbus.encode(bytes([_ADDRESS, _HOST, kind, register]) + data))
        reply = interbus.decode(self._serial.read_until(interbus.END, 256))
        expected = interbus.DATA if kind == interbus.READ else interbus.DONE
        if reply[:4] != bytes([_HOST, _ADDRESS, expected, register]):
            raise ValueError(_REFUSALS.get(reply[2], "it answered another command"))
        return reply[4:]

    def _read(self, register: int) -> int:
        return int.from_bytes(self.call(lambda: self._exchange(interbus.READ, register, b"")), "little")

    def _write(self, register: int, value: int, size: int, *, insist: bool = False) -> None:
        self.call(
            lambda: self._exchange(interbus.WRITE, register, value.to_bytes(size, "little")), insist=insist
        )

    def apply(self, control: str, value: Any) -> None:
        self._write(_POWER, int(10 * value + 1e-9), 2)

    def switch(self, on: bool) -> None:
        if on:
            # Its front panel, or a power cycle, may have changed them.
            self._write(_WATCHDOG, self.settings.watchdog_s, 1)
            self.apply("power_percent", self.power_percent.get())
        self._write(_EMISSION, 3 * on, 1, insist=not on)
        deadline = time.monotonic() + self.settings.timeout_s
        # The laser may take a moment to follow.
        while bool((status := self._read(_STATUS)) & _EMITTING) != on and time.monotonic() < deadline:
            if on and status & _INTERLOCK_OFF:
                break
            time.sleep(0.01)

    def is_emitting(self) -> bool:
        return bool(self._read(_STATUS) & _EMITTING)

    def problems(self) -> Iterator[str]:
        if self._read(_STATUS) & _INTERLOCK_OFF:
            yield f"{self.name} has an open interlock. Close it, and reset it on the laser."
