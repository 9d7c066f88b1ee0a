"""The MultiHarp 150 and 160 in T3 mode, through MHLib 3.1."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from ctypes import POINTER, c_char_p, c_double, c_int, create_string_buffer
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from flimctl.api import DeviceError, InputError, Raster, TcspcBase
from flimctl_devices.picoquant.library import Library, explained

_INT, _DOUBLE = POINTER(c_int), POINTER(c_double)
_SIGNATURES: dict[str, list[Any]] = {
    "OpenDevice": [c_char_p],
    "CloseDevice": [],
    "Initialize": [c_int] * 2,
    "GetNumOfInputChannels": [_INT],
    "GetBaseResolution": [_DOUBLE, _INT],
    "SetSyncDiv": [c_int],
    "SetSyncEdgeTrg": [c_int] * 2,
    "SetSyncChannelOffset": [c_int],
    "SetInputEdgeTrg": [c_int] * 3,
    "SetInputChannelOffset": [c_int] * 2,
    "SetInputChannelEnable": [c_int] * 2,
    "SetBinning": [c_int],
    "SetOffset": [c_int],
    "GetResolution": [_DOUBLE],
    "SetMarkerEdges": [c_int] * 4,
    "SetMarkerEnable": [c_int] * 4,
    "SetMarkerHoldoffTime": [c_int],
    "GetSyncRate": [_INT],
    "GetCountRate": [c_int, _INT],
    "StartMeas": [c_int],
    "GetFlags": [_INT],
    "ReadFiFo": [np.ctypeslib.ndpointer(np.uint32, flags="C"), _INT],
    "StopMeas": [],
}
_ERRORS = {
    -1: "there is no such MultiHarp. Check its power, its USB cable and index in the profile.",
    -2: "another program is using it. Close that program.",
    -11: "another program has locked it. Close that program.",
    -17: "it refuses a setting. Check the profile against the model's manual.",
    -37: "a USB transfer failed. Check its power and its USB cable.",
}
_FAULT_FLAGS = {
    0x02: "its FIFO overflowed, and photons were lost. Lower the laser's power, or write to a faster disk.",
    0x04: "the sync pulses stopped. Check the laser and the sync cable.",
    0x10: "it reports a hardware error. Switch it off and on.",
    0x40: "an input dropped photons in a burst. Lower the laser's power.",
}
_T3_MODE, _INTERNAL_CLOCK = 3, 0
_EDGES = {"falling": 0, "rising": 1}
# ReadFiFo takes no size, and fills up to this many.
_READ_RECORDS = 1 << 20
_BINS = 1 << 15
# Sync pulses are lost above 78 MHz, and the library warns from here on.
_MAX_SYNC_HZ = 75e6
_RATE_METER_S = 0.11
_MAX_MEASUREMENT_S = 360_000

type Level = Annotated[int, Field(ge=-1200, le=1200)]
type Offset = Annotated[int, Field(ge=-99_999, le=99_999)]
type Edge = Literal["rising", "falling"]


class MultiHarp(TcspcBase):
    """Records the markers of its scanner on inputs 1 to 3, at their rising edges. Not yet run on hardware.

    T2 and histogram modes, an external reference clock and a trigger level for each input are unsupported.
    """

    class Settings(TcspcBase.Settings):
        library: str = "mhlib64.dll" if os.name == "nt" else "libmh150.so"
        index: Annotated[int, Field(ge=0, le=7)] = 0
        bin_ns: PositiveFloat = 0.08
        """The model's base resolution times a power of two. Every model has the default."""
        sync_level_mv: Level
        sync_edge: Edge
        sync_offset_ps: Offset = 0
        input_level_mv: Level
        input_edge: Edge
        input_offset_ps: Offset = 0

    path_settings = ("library", "response")
    # What a record counts when the sync is divided is not documented. This would show a wrong guess.
    checks_line_time = True

    _library: Library

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._buffer = np.empty(_READ_RECORDS, np.uint32)
        self._is_open = False
        self._serial = ""

    @property
    def bin_ns(self) -> float:
        return float(self.settings.bin_ns)

    @property
    def _divider(self) -> int:
        return 1 << max(math.ceil(math.log2(1e9 / self.period_ns / _MAX_SYNC_HZ)), 0)

    def hardware(self) -> Iterable[str]:
        return [f"MultiHarp {self.settings.index} of {self.settings.library}"]

    def explain(self, error: Exception) -> str:
        return explained(error, _ERRORS) or super().explain(error)

    def attach(self) -> None:
        if self.bin_ns * _BINS < self.period_ns:
            raise InputError(
                f"Device {self.name!r}: {_BINS} bins of {self.bin_ns:g} ns do not span the laser's period of "
                f"{self.period_ns:g} ns. Raise bin_ns."
            )
        self._library = Library(self.name, self.settings.library, "MH_", _SIGNATURES, self.settings.index)
        self.call(self._set_up)
        time.sleep(_RATE_METER_S)

    def _set_up(self) -> None:
        library, settings, serial = self._library, self.settings, create_string_buffer(16)
        library("OpenDevice", serial)
        self._is_open, self._serial = True, serial.value.decode("ascii", "replace")
        library("Initialize", _T3_MODE, _INTERNAL_CLOCK)
        if self.inputs[-1] >= (count := library.ask("GetNumOfInputChannels")):
            raise InputError(
                f"Device {self.name!r}: it has {count} inputs. List inputs from 0 to {count - 1}."
            )
        library("SetSyncDiv", self._divider)
        library("SetSyncEdgeTrg", settings.sync_level_mv, _EDGES[settings.sync_edge])
        library("SetSyncChannelOffset", settings.sync_offset_ps)
        for channel in range(count):
            library("SetInputEdgeTrg", channel, settings.input_level_mv, _EDGES[settings.input_edge])
            library("SetInputChannelOffset", channel, settings.input_offset_ps)
            library("SetInputChannelEnable", channel, channel in self.inputs)
        base_ps, steps = library.ask("GetBaseResolution")
        library("SetBinning", min(max(round(math.log2(1000 * self.bin_ns / base_ps)), 0), steps - 1))
        library("SetOffset", 0)
        if not math.isclose(nearest_ns := library.ask("GetResolution") / 1000, self.bin_ns):
            raise InputError(
                f"Device {self.name!r}: bin_ns is {self.bin_ns:g}, but its bins are {base_ps / 1000:g} ns "
                f"times a power of two. The nearest is {nearest_ns:g}."
            )
        library("SetMarkerEdges", *[_EDGES["rising"]] * 4)
        library("SetMarkerEnable", 1, 1, 1, 0)
        library("SetMarkerHoldoffTime", 0)

    def detach(self) -> None:
        if self._is_open:
            self._is_open, library = False, self._library
            self.call(lambda: library("CloseDevice"), insist=True)

    def sync_hz(self) -> float:
        return float(self.call(lambda: self._library.ask("GetSyncRate")))

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        per_s = self.call(lambda: sum(self._library.ask("GetCountRate", known) for known in self.inputs))
        if per_s > (self.settings.max_counts_per_s or math.inf):
            yield (
                f"{self.name} counts {per_s:.3g} photons a second in the dark, over its max_counts_per_s. "
                "Keep out stray light, and check input_level_mv."
            )

    def achievable(self, raster: Raster) -> Raster:
        raster = super().achievable(raster)
        if self._measurement_s(raster) > _MAX_MEASUREMENT_S:
            raise InputError(f"The scan takes over 100 hours, the most for {self.name}. Use fewer frames.")
        return raster

    def _measurement_s(self, raster: Raster) -> float:
        """Return a time by which the scan has ended or failed, so that the module never stops first."""
        return float(1.01 * raster.duration_s + 3 * self.settings.timeout_s + 60)

    def _configuration(self) -> dict[str, Any]:
        return super()._configuration() | {"serial": self._serial, "sync_divider": self._divider}

    def begin(self, raster: Raster) -> None:
        self.call(lambda: self._library("StartMeas", math.floor(1000 * self._measurement_s(raster))))

    def read_records(self) -> NDArray[np.uint32]:
        return self.call(self._read)

    def _read(self) -> NDArray[np.uint32]:
        count = self._library.ask("ReadFiFo", self._buffer)
        # After the read, so that a loss just before the scan's last records is seen too.
        flags = self._library.ask("GetFlags")
        for flag, fault in _FAULT_FLAGS.items():
            if flags & flag:
                raise DeviceError(f"{self.name}: {fault}")
        return self._buffer[:count]

    def end(self) -> None:
        self.call(lambda: self._library("StopMeas"), insist=True)
