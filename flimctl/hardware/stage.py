"""A specimen stage with travel limits that hold whatever plan is running."""

import threading
from typing import Annotated, Any

from ophyd import Component
from pydantic import AfterValidator, PositiveFloat, Strict

from flimctl.errors import InputError
from flimctl.hardware.instrument import Control, Instrument
from flimctl.hardware.status import Task


def _rising(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("Give the lower limit first")
    return limits


type Limits = Annotated[tuple[float, float], Strict(False), AfterValidator(_rising)]


class Axis(Control):
    """One direction of a `StageBase`, in µm."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(accepts=float, **kwargs)
        self._cancelled = threading.Event()
        self._moving: Task | None = None

    @property
    def limits(self) -> Any:
        return getattr(self.parent.settings, f"{self.attr_name}_limits_um")

    @property
    def position(self) -> float:
        return self.get()

    def get(self, **kwargs: Any) -> float:
        return float(self.parent.position_um(self.attr_name))

    def describe(self) -> Any:
        return {self.name: super().describe()[self.name] | {"units": "µm"}}

    def check_value(self, value: Any) -> Any:
        target_um = super().check_value(value)
        low_um, high_um = self.limits
        if not low_um <= target_um <= high_um:
            raise InputError(
                f"{self.parent.name}.{self.attr_name} = {target_um:g} µm is beyond its travel. "
                f"Stay between {low_um:g} and {high_um:g} µm."
            )
        return target_um

    def put(self, value: Any, **kwargs: Any) -> None:
        self.set(value).wait()

    def set(self, value: Any, timeout: float | None = None) -> Task:
        target_um = self.check_value(value)
        self.stop()
        self._cancelled = cancelled = threading.Event()
        settings = self.parent.settings

        def move() -> None:
            self.parent.move(self.attr_name, target_um, cancelled)
            super(Control, self).put(self.get(), force=True)

        travel_s = abs(target_um - self.get()) / settings.speed_um_per_s
        timeout_s = timeout or travel_s + settings.timeout_s
        self._moving = Task(f"Moving {self.name}", move, timeout_s=timeout_s, on_failure=cancelled.set)
        return self._moving

    def stop(self, *, success: bool = False) -> None:
        self._cancelled.set()
        if self._moving:
            self._moving.join(self.parent.settings.timeout_s)


class StageBase(Instrument):
    """A `Stage`. A driver supplies `move` and `position_um`."""

    class Settings(Instrument.Settings):
        x_limits_um: Limits = (-55_000.0, 55_000.0)
        y_limits_um: Limits = (-37_500.0, 37_500.0)
        speed_um_per_s: PositiveFloat = 10_000.0

    x = Component(Axis, kind="hinted")
    y = Component(Axis, kind="hinted")

    def move(self, axis: str, target_um: float, cancelled: threading.Event) -> None:
        """Move an axis such as ``"x"`` and return on arrival, or halt and return once `cancelled` is set."""
        raise NotImplementedError

    def position_um(self, axis: str) -> float:
        """Ask the hardware where an axis is."""
        raise NotImplementedError

    def stop(self, *, success: bool = False) -> None:
        self.x.stop()
        self.y.stop()


class FocusStageBase(StageBase):
    """A stage that also focuses, along ``"z"``."""

    class Settings(StageBase.Settings):
        z_limits_um: Limits = (-100.0, 100.0)

    z = Component(Axis, kind="hinted")

    def stop(self, *, success: bool = False) -> None:
        super().stop()
        self.z.stop()
