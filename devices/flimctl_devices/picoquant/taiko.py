"""The Taiko PDL M1 diode laser driver."""

import contextlib
from collections.abc import Iterable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_uint32, create_string_buffer
from typing import Annotated, Any

from pydantic import Field, PositiveFloat

from flimctl.api import DeviceError, InputError, LaserBase, Percent
from flimctl_devices.picoquant.library import Library, explained

_U32 = POINTER(c_uint32)
_SETTABLE = ("SoftLock", "LaserMode", "TriggerMode", "Frequency", "PulsePowerPermille")
_SIGNATURES: dict[str, list[Any]] = {
    "OpenDevice": [c_char_p],
    "CloseDevice": [],
    "GetLocked": [_U32],
    "GetSystemStatus": [_U32],
    "GetFrequencyLimits": [_U32] * 2,
    "GetQueuedError": [POINTER(c_int)],
    **{f"Set{name}": [c_uint32] for name in _SETTABLE},
    **{f"Get{name}": [_U32] for name in _SETTABLE},
}
_ERRORS = {
    -6: "it refuses the value. Check the profile against the laser head's data sheet.",
    -17: "it is busy. Close any other program that uses it.",
    -18: "it has another serial number. Correct serial or index in the profile.",
    -22: "a USB transfer failed. Check its power and its USB cable.",
    -27: "another program has it open. Close that program.",
    -28: "there is no such Taiko. Check its power, its USB cable and index in the profile.",
    -29: "that device is no Taiko. Correct index in the profile.",
}
_PULSED, _INTERNAL_TRIGGER = 1, 0
_NOT_OPERATIONAL, _ERROR_QUEUED = 0x002C7008 | 0x71, 1 << 31
_HEAD_MISSING, _OVERHEATING = 1 << 12, 3 << 18
_STATUS = {
    _HEAD_MISSING: "has no laser head. Plug one in.",
    _OVERHEATING: "is overheating. Let it cool, and keep its vents clear.",
    1 << 23: "is locked by its on/off button. Press it.",
    1 << 25: "is locked by its key. Turn it.",
    1 << 27: "has an open interlock. Close it.",
}


class Taiko(LaserBase):
    """Pulses on its internal trigger, and is dark while soft-locked. Not yet run on hardware.

    It has no documented watchdog. CW, bursts, an external trigger and power in watts are unsupported.
    """

    class Settings(LaserBase.Settings):
        library: str = r"C:\ProgramData\Taiko PDL M1\API\x64\PDLM_Lib.dll"
        index: Annotated[int, Field(ge=0, le=7)] = 0
        serial: Annotated[str, Field(pattern=r"^[ -~]{0,31}$")] = ""
        """If given, a Taiko with any other is refused."""
        power_percent: Percent
        timeout_s: PositiveFloat = 5.0

    path_settings = ("library",)

    _library: Library
    _is_open = False

    def hardware(self) -> Iterable[str]:
        return [f"Taiko {self.settings.index} of {self.settings.library}"]

    def explain(self, error: Exception) -> str:
        return explained(error, _ERRORS) or super().explain(error)

    def attach(self) -> None:
        self._library = Library(self.name, self.settings.library, "PDLM_", _SIGNATURES, self.settings.index)
        self.call(self._open_locked)

    def _open_locked(self) -> None:
        self._library("OpenDevice", create_string_buffer(self.settings.serial.encode(), 32))
        self._is_open = True
        self._library("SetSoftLock", 1)
        # Without a head there are no limits to ask for, and `problems` has to be reached to say so.
        if not self._library.ask("GetSystemStatus") & _HEAD_MISSING:
            self._set_pulses()

    def _set_pulses(self) -> None:
        wanted_hz = round(self.settings.repetition_mhz * 1e6)
        self._ensure("LaserMode", _PULSED)
        self._ensure("TriggerMode", _INTERNAL_TRIGGER)
        lowest_hz, highest_hz = self._library.ask("GetFrequencyLimits")
        if not lowest_hz <= wanted_hz <= highest_hz:
            raise InputError(
                f"Device {self.name!r}: repetition_mhz is {wanted_hz / 1e6:g}, but its head takes "
                f"{lowest_hz / 1e6:g} to {highest_hz / 1e6:g}."
            )
        self._ensure("Frequency", wanted_hz)
        self.period_ns.put(1e9 / self._library.ask("GetFrequency"), internal=True)

    def _ensure(self, name: str, value: int) -> None:
        if self._library.ask(f"Get{name}") != value:
            self._library(f"Set{name}", value)

    def _set_power(self, percent: float) -> None:
        # Rounded down, so that it never passes the limit.
        self._ensure("PulsePowerPermille", int(10 * percent + 1e-9))

    def detach(self) -> None:
        if self._is_open:
            self._is_open, library = False, self._library
            with contextlib.suppress(DeviceError):
                self.switch(False)
            self.call(lambda: library("CloseDevice"), insist=True)

    def apply(self, control: str, value: Any) -> None:
        self.call(lambda: self._set_power(value))

    def switch(self, on: bool) -> None:
        self.call(self._unlock if on else self._lock, insist=not on)

    def _unlock(self) -> None:
        if not self._library.ask("GetSystemStatus") & _NOT_OPERATIONAL:
            # The front knob stays live, and may have been turned.
            self._set_pulses()
            self._set_power(self.power_percent.get())
            self._library("SetSoftLock", 0)

    def _lock(self) -> None:
        self._library("SetSoftLock", 1)
        # An open interlock would hide a failure from GetLocked, until somebody closed it.
        if not self._library.ask("GetSoftLock"):
            raise DeviceError(f"{self.name} ignored the command to lock.")

    def is_emitting(self) -> bool:
        ask = self._library.ask
        return self.call(lambda: not (ask("GetLocked") or ask("GetSystemStatus") & _NOT_OPERATIONAL))

    def problems(self) -> Iterator[str]:
        status = self.call(lambda: self._library.ask("GetSystemStatus"))
        yield from (f"{self.name} {problem}" for bits, problem in _STATUS.items() if status & bits)
        if status & _NOT_OPERATIONAL & ~(_HEAD_MISSING | _OVERHEATING):
            yield f"{self.name} is not operational (status {status:#010x}). See its display."
        if status & _ERROR_QUEUED:
            code = self.call(lambda: self._library.ask("GetQueuedError"))
            yield f"{self.name} had queued the error {code}. Look it up in the Taiko's manual."
