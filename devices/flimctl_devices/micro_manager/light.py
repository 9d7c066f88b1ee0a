"""Shutters and lasers."""

import math
import time
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from flimctl.api import InputError, LaserBase, Percent, ShutterBase
from flimctl_devices.micro_manager.system import Part


class MmShutter(Part, ShutterBase):
    """A shutter device, or any property that has an on and an off value. Not yet run on hardware."""

    class Settings(Part.Settings):
        label: str
        switch_property: str | None = None
        on_value: str | int | float | None = None
        off_value: str | int | float | None = None
        opening_s: Annotated[float, Field(ge=0, le=60)] = 0.0
        """The wait for full light, after the adapter says that it is done."""
        timeout_s: PositiveFloat = 5.0

        @model_validator(mode="after")
        def _all_or_none(self) -> Self:
            if [self.switch_property, self.on_value, self.off_value].count(None) not in (0, 3):
                raise ValueError("Give switch_property, on_value and off_value together")
            return self

    def attach(self) -> None:
        kind = None if self.settings.switch_property else "Shutter"
        self.call(lambda: self.require("label", kind, "switch_property"))

    def switch(self, on: bool) -> None:
        self.call(lambda: self._switch(on), insist=not on)
        if on:
            time.sleep(self.settings.opening_s)

    def _switch(self, on: bool) -> None:
        settings = self.settings
        if settings.switch_property:
            value = settings.on_value if on else settings.off_value
            self.set_property(settings.label, settings.switch_property, value)
        else:
            self.core.setShutterOpen(settings.label, on)
            self.wait_for(settings.label)

    def is_emitting(self) -> bool:
        return self.call(self._is_on)

    def _is_on(self) -> bool:
        label, name = self.settings.label, self.settings.switch_property
        if name is None:
            return bool(self.core.getShutterOpen(label))
        # Any state other than off may give light.
        kind = self.property_type(label, name)
        return bool(kind(self.core.getProperty(label, name)) != kind(self.settings.off_value))


class MmLaser(MmShutter, LaserBase):
    """A laser that switches like an `MmShutter`, with a property for its power. Not yet run on hardware."""

    class Settings(MmShutter.Settings, LaserBase.Settings):
        power_percent: Percent
        power_property: str
        full_power: PositiveFloat | None = None
        """The property's value at 100 %: by default its upper limit."""

    def attach(self) -> None:
        super().attach()
        self.call(lambda: self.require("label", None, "power_property"))

    def apply(self, control: str, value: Any) -> None:
        self.call(lambda: self._set_power(value))

    def _set_power(self, percent: float) -> None:
        label, name = self.settings.label, self.settings.power_property
        if math.isinf(full := self.settings.full_power or self.property_limits(label, name)[1]):
            raise InputError(f"Device {self.name!r}: {name!r} has no upper limit. Give full_power.")
        value = full * percent / 100
        # Rounded down, so that it never passes the limit.
        self.set_property(label, name, int(value + 1e-9) if self.property_type(label, name) is int else value)

    def switch(self, on: bool) -> None:
        if on:
            # A preset, or a knob, may have changed it behind this device's back.
            self.apply("power_percent", self.power_percent.get())
        super().switch(on)
