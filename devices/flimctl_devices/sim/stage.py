"""A simulated specimen stage."""

import threading
import time
from typing import Any

from flimctl.api import FocusStageBase


class SimStage(FocusStageBase):
    """Starts in the middle of its travel and moves at the speed of its settings."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._at_um = {axis: sum(getattr(self, axis).limits) / 2 for axis in "xyz"}

    def move(self, axis: str, target_um: float, cancelled: threading.Event) -> None:
        origin_um, began = self._at_um[axis], time.monotonic()
        travel_s = abs(target_um - origin_um) / self.settings.speed_um_per_s
        if travel_s and cancelled.wait(travel_s):
            target_um = origin_um + (target_um - origin_um) * min((time.monotonic() - began) / travel_s, 1)
        self._at_um[axis] = target_um

    def position_um(self, axis: str) -> float:
        return float(self._at_um[axis])
