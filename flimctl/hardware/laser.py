"""A pulsed laser, whose power limit holds whatever plan is running."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from ophyd import Component, Staged
from ophyd.signal import InternalSignal
from pydantic import Field, PositiveFloat, model_validator

from flimctl.errors import InputError
from flimctl.hardware.instrument import Control
from flimctl.hardware.shutter import ShutterBase
from flimctl.model.devices import Channel

type Megahertz = Annotated[float, Field(ge=0.01, le=1000)]
type Percent = Annotated[float, Field(ge=0, le=100)]


class Power(Control):
    """The laser's power, in per cent of the most that it can give."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(accepts=Percent, value=0.0, **kwargs)

    def check_value(self, value: Any) -> Any:
        percent, laser = super().check_value(value), self.parent
        if not laser.adjustable and percent != self.get():
            raise InputError(
                f"{laser.name}.power_percent = {percent:g}: software cannot set its power. "
                "Set it by hand, and state it as power_percent in the profile."
            )
        if percent > (limit := laser.settings.max_power_percent):
            raise InputError(
                f"{laser.name}.power_percent = {percent:g} is over the limit. "
                f"Stay at or below {limit:g}, the profile's max_power_percent."
            )
        return percent


class LaserBase(ShutterBase):
    """A `PulsedLaser`. A driver supplies `switch`, `is_emitting`, and `apply` for ``power_percent``.

    Staging arms the laser: a detector then lights it for each exposure.
    """

    class Settings(ShutterBase.Settings):
        repetition_mhz: Megahertz
        power_percent: Percent | None = None
        """The power to start with: by default the limit."""
        max_power_percent: Percent = 100.0
        full_power_mw: PositiveFloat | None = None
        """What reaches the specimen at 100 %. A dry run then gives the light dose in mJ."""

        @model_validator(mode="after")
        def _within_limit(self) -> Self:
            if (self.power_percent or 0) > self.max_power_percent:
                raise ValueError("power_percent is over max_power_percent. Lower it")
            return self

    adjustable = True
    """Whether software can set the power."""

    power_percent = Component(Power, kind="normal")
    period_ns = Component(InternalSignal, kind="config")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels: Mapping[str, Channel] = {}
        self.period_ns.put(1000 / self.settings.repetition_mhz, internal=True)
        stated = self.settings.power_percent
        self.power_percent.note(float(self.settings.max_power_percent if stated is None else stated))

    def _make_safe(self) -> None:
        super()._make_safe()
        self.apply("power_percent", self.power_percent.get())

    @property
    def armed(self) -> bool:
        """Whether a running plan has staged the laser, and so allows detectors to light it."""
        return bool(self._staged == Staged.yes)
