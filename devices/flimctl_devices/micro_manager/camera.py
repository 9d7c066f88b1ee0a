"""A gated camera made of any camera, a gated intensifier and a delay generator."""

import contextlib
import logging
import threading
import time
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from flimctl.api import Analog, CameraBase, DeviceError, InputError, ShutterBase, Sweep
from flimctl_devices.micro_manager.system import Part

logger = logging.getLogger(__name__)

_PER_NS = {"ps": 1000, "ns": 1}
# An allowance for each gate, on top of its exposure. Every step has its own time-out as well.
_READOUT_S = 1.0


class MmGatedCamera(Part, CameraBase):
    """Sets the delay and snaps one image for each gate. Its counts are `Analog`. Not yet run on hardware.

    A larger delay must move the gate later. Colour cameras and hardware sequences of delays are unsupported.
    """

    class Settings(Part.Settings, CameraBase.Settings):
        label: str
        delay_label: str
        delay_property: str
        delay_unit: Literal["ps", "ns"]
        delay_step_ns: PositiveFloat = 0.001
        delay_settle_s: Annotated[float, Field(ge=0, le=10)] = 0.0
        intensifier: ShutterBase | None = None
        """It is switched on for sweeps only."""
        offset: float
        gain: PositiveFloat
        """The slope of variance against mean, which includes the intensifier's excess noise."""
        read_noise: NonNegativeFloat
        gate_order: Annotated[float, Field(ge=2, le=50)] = 6.0
        max_clipped_share: Annotated[float, Field(ge=0, le=1)] = 1e-4
        """The share of pixels that may reach full scale, as hot ones do."""

    exposure_limits_s = (1e-5, 20.0)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delay_step_ns, self.gate_order = self.settings.delay_step_ns, self.settings.gate_order

    def attach(self) -> None:
        self.call(self._inspect)

    def _inspect(self) -> None:
        settings = self.settings
        self.require("label", "Camera")
        self.require("delay_label", None, "delay_property")
        limits = self.property_limits(settings.delay_label, settings.delay_property)
        self._delay_limits_ns = [limit / _PER_NS[settings.delay_unit] for limit in limits]
        self._delay_type = self.property_type(settings.delay_label, settings.delay_property)
        self._delays_ns: dict[float, float] = {}
        self._exposures_s: dict[float, float] = {}
        self._look()

    def _look(self) -> None:
        """Note the image's format, which binning or a region may have changed."""
        with self._selected() as core:
            if core.getNumberOfComponents() != 1 or core.getBytesPerPixel() > 2:
                raise InputError(
                    f"Device {self.name!r}: its pixels are not 8- or 16-bit grey. Set its PixelType."
                )
            self._shape = core.getImageHeight(), core.getImageWidth()
            self._dtype = np.dtype(f"u{core.getBytesPerPixel()}")
            self._full_scale = min(2 ** core.getImageBitDepth() - 1, np.iinfo(self._dtype).max)

    @contextlib.contextmanager
    def _selected(self) -> Any:
        core = self.core
        with self.settings.system.camera_lock:
            if core.getCameraDevice() != self.settings.label:
                core.setCameraDevice(self.settings.label)
            yield core

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def dtype(self, sweep: Sweep) -> np.dtype[Any]:
        return self._dtype

    def noise(self, sweep: Sweep) -> Analog:
        return Analog(float(self.settings.offset), float(self.settings.gain), float(self.settings.read_noise))

    def duration_s(self, sweep: Sweep) -> float:
        return float(sweep.duration_s + (_READOUT_S + self.settings.delay_settle_s) * len(sweep.delays_ns))

    def achievable(self, sweep: Sweep) -> Sweep:
        """Return `sweep` as the devices read it back: they round, and may follow a calibration table."""
        self.open()
        rounded = super().achievable(sweep)
        lowest_ns, highest_ns = self._delay_limits_ns
        if not lowest_ns <= min(rounded.delays_ns) <= max(rounded.delays_ns) <= highest_ns:
            raise InputError(
                f"The delays run from {min(rounded.delays_ns):g} to {max(rounded.delays_ns):g} ns, but "
                f"{self.settings.delay_label} reaches {lowest_ns:g} to {highest_ns:g} ns. "
                "Use fewer or closer gates."
            )
        asked_ns = [
            delay_ns if delay_ns in self._delays_ns else rounded_ns
            for delay_ns, rounded_ns in zip(sweep.delays_ns, rounded.delays_ns, strict=True)
        ]
        delays_ns = tuple(self._tried(self._delays_ns, self._set_delay, delay_ns) for delay_ns in asked_ns)
        if len(set(delays_ns)) < len(set(sweep.delays_ns)):
            raise InputError(
                f"{self.settings.delay_label} rounds several delays to one. Space them further apart."
            )
        exposures_s = (
            self._tried(self._exposures_s, self._set_exposure, asked) for asked in sweep.exposures_s
        )
        return Sweep(delays_ns, tuple(exposures_s))

    def _tried(self, known: dict[float, float], setter: Any, value: float) -> float:
        if value not in known:
            known[value] = got = self.call(partial(setter, value))
            known[got] = got
        return known[value]

    def _set_delay(self, delay_ns: float) -> float:
        settings, per_ns = self.settings, _PER_NS[self.settings.delay_unit]
        value = round(delay_ns * per_ns, 6)
        whole = self._delay_type is not float and (self._delay_type is int or value.is_integer())
        self.set_property(settings.delay_label, settings.delay_property, round(value) if whole else value)
        return round(float(self.core.getProperty(settings.delay_label, settings.delay_property)) / per_ns, 6)

    def _set_exposure(self, exposure_s: float) -> float:
        with self._selected() as core:
            if abs(core.getExposure() - 1000 * exposure_s) > 1e-7:
                core.setExposure(1000 * exposure_s)
            return round(float(core.getExposure()) / 1000, 10)

    def arm(self, sweep: Sweep) -> None:
        self.call(self._look)

    def expose(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        counts = np.empty((len(sweep.delays_ns), *self.shape), self._dtype)
        clipped = 0
        try:
            self._gate(True)
            for image, delay_ns, exposure_s in zip(counts, sweep.delays_ns, sweep.exposures_s, strict=True):
                if cancelled.is_set():
                    return counts
                takes_s = exposure_s + self.settings.delay_settle_s
                image[:] = self.call(partial(self._one_gate, delay_ns, exposure_s), takes_s=takes_s)
                clipped = max(clipped, self._clipped(image))
                self.check_image(image, exposure_s)
        finally:
            self._gate(False)
        if clipped:
            logger.warning("%s clips in %d pixels, whose lifetimes will be wrong.", self.name, clipped)
        return counts

    def _one_gate(self, delay_ns: float, exposure_s: float) -> Any:
        if (got := (self._set_delay(delay_ns), self._set_exposure(exposure_s))) != (delay_ns, exposure_s):
            raise DeviceError(
                f"{self.name} is at {got[0]:g} ns and {got[1]:g} s, in place of {delay_ns:g} ns and "
                f"{exposure_s:g} s. Check that nothing else commands it or its delay generator."
            )
        time.sleep(self.settings.delay_settle_s)
        with self._selected() as core:
            core.snapImage()
            image = core.getImage()
        if (image.shape, image.dtype) != (self.shape, self._dtype):
            raise DeviceError(
                f"{self.name} sent {image.dtype} {image.shape} in place of {self._dtype} {self.shape}. "
                "Keep its binning and its region for a whole run."
            )
        return image

    def _clipped(self, image: NDArray[Any]) -> int:
        clipped = int(np.count_nonzero(image >= self._full_scale))
        if clipped > self.settings.max_clipped_share * image.size:
            raise DeviceError(
                f"{self.name} overflows in {clipped:,} pixels, which would give wrong lifetimes. "
                "Lower the exposure, the laser's power or the intensifier's gain."
            )
        return clipped

    def _gate(self, on: bool) -> None:
        if (intensifier := self.settings.intensifier) and (on or intensifier.opened):
            intensifier.emission.switch(on)

    def stop(self, *, success: bool = False) -> None:
        try:
            super().stop()
        finally:
            # The sweep's own thread may be stuck in the camera.
            self._gate(False)
