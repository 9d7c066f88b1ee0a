"""A specimen stage with travel limits that hold whatever plan is running."""

import threading
from collections.abc import Iterator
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
    """One direction of a stage, in µm."""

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
            self.note(self.get())

        travel_s = abs(target_um - self.get()) / settings.speed_um_per_s
        timeout_s = timeout or travel_s + settings.timeout_s
        self._moving = Task(f"Moving {self.name}", move, timeout_s=timeout_s, on_failure=cancelled.set)
        return self._moving

    def stop(self, *, success: bool = False) -> None:
        self._cancelled.set()
        if self._moving:
            self._moving.join(self.parent.settings.timeout_s)


class Positioner(Instrument):
    """A device with axes. A driver supplies `move` and `position_um`."""

    class Settings(Instrument.Settings):
        speed_um_per_s: PositiveFloat = 10_000.0

    @property
    def axes(self) -> list[Axis]:
        """Those of x, y and z that it has."""
        return [getattr(self, name) for name in "xyz" if name in self.component_names]

    def move(self, axis: str, target_um: float, cancelled: threading.Event) -> None:
        """Move an axis such as ``"x"`` and return on arrival, or halt and return once `cancelled` is set."""
        raise NotImplementedError

    def position_um(self, axis: str) -> float:
        """Ask the hardware where an axis is."""
        raise NotImplementedError

    def problems(self) -> Iterator[str]:
        for axis in self.axes:
            (low_um, high_um), at_um = axis.limits, axis.get()
            if not low_um <= at_um <= high_um:
                yield (
                    f"{self.name}.{axis.attr_name} is at {at_um:g} µm, outside {low_um:g} to {high_um:g} µm. "
                    f"Home the stage, or correct {axis.attr_name}_limits_um."
                )

    def stop(self, *, success: bool = False) -> None:
        for axis in self.axes:
            axis.stop()


class StageBase(Positioner):
    """A `Stage`, with the axes ``"x"`` and ``"y"``."""

    class Settings(Positioner.Settings):
        x_limits_um: Limits = (-55_000.0, 55_000.0)
        y_limits_um: Limits = (-37_500.0, 37_500.0)

    x = Component(Axis, kind="hinted")
    y = Component(Axis, kind="hinted")


class FocusBase(Positioner):
    """A focus drive, with the axis ``"z"``."""

    class Settings(Positioner.Settings):
        z_limits_um: Limits = (-100.0, 100.0)

    z = Component(Axis, kind="hinted")


class FocusStageBase(StageBase):
    """A stage that also focuses."""

    class Settings(FocusBase.Settings, StageBase.Settings):
        pass

    z = Component(Axis, kind="hinted")
