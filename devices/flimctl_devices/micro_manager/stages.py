"""XY stages and focus drives."""

import threading
from functools import partial
from typing import Any

from pydantic import PositiveFloat

from flimctl.api import DeviceError, FocusBase, FocusStageBase, Limits, StageBase
from flimctl_devices.micro_manager.system import Part

_POLL_S = 0.005


class _Moving(Part):
    class Settings(Part.Settings):
        tolerance_um: PositiveFloat = 2.0
        """A move that ends further than this from its target has failed."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._wanted_um: dict[str, float] = {}
        self._one_move = threading.Lock()

    def attach(self) -> None:
        for key, kind in (("xy", "XYStage"), ("z", "Stage")):
            if key[0] in self.component_names:
                self.call(partial(self.require, f"{key}_label", kind))

    def position_um(self, axis: str) -> float:
        if axis == "z":
            return float(self.call(lambda: self.core.getPosition(self.settings.z_label)))
        return float(self.call(lambda: self.core.getXYPosition(self.settings.xy_label))["xy".index(axis)])

    def move(self, axis: str, target_um: float, cancelled: threading.Event) -> None:
        label = self.settings.z_label if axis == "z" else self.settings.xy_label
        # One command moves x and y, so it takes along a target that is waiting for the other.
        self._wanted_um[axis] = target_um
        try:
            with self._one_move:
                if not cancelled.is_set():
                    takes_s = abs(target_um - self.position_um(axis)) / self.settings.speed_um_per_s
                    self.call(lambda: self._command(axis, label), takes_s=takes_s)
                while self.call(lambda: self.core.deviceBusy(label)):
                    if cancelled.wait(_POLL_S):
                        self.call(lambda: self.core.stop(label), insist=True)
                        break
        finally:
            self._wanted_um.pop(axis, None)
        if (
            not cancelled.is_set()
            and abs((at_um := self.position_um(axis)) - target_um) > self.settings.tolerance_um
        ):
            raise DeviceError(
                f"{self.name}.{axis} stopped at {at_um:g} µm, short of {target_um:g} µm. "
                "Check for an obstacle or a limit switch, or raise tolerance_um."
            )

    def _command(self, axis: str, label: str) -> None:
        wanted_um = self._wanted_um.copy()
        if axis == "z":
            self.core.setPosition(label, wanted_um["z"])
        else:
            x_um, y_um = self.core.getXYPosition(label)
            self.core.setXYPosition(label, wanted_um.get("x", x_um), wanted_um.get("y", y_um))


class MmXyStage(_Moving, StageBase):
    """An XY stage. Not yet run on hardware."""

    class Settings(_Moving.Settings, StageBase.Settings):
        xy_label: str
        x_limits_um: Limits
        y_limits_um: Limits


class MmZStage(_Moving, FocusBase):
    """A focus drive. Not yet run on hardware."""

    class Settings(_Moving.Settings, FocusBase.Settings):
        z_label: str
        z_limits_um: Limits


class MmXyzStage(_Moving, FocusStageBase):
    """An XY stage and a focus drive as one device. Not yet run on hardware."""

    class Settings(MmXyStage.Settings, MmZStage.Settings, FocusStageBase.Settings):
        pass
