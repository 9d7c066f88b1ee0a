"""A simulated specimen stage."""

import threading
import time
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, Strict

from flimctl.api import FocusStageBase, StageBase


class Place(NamedTuple):
    """The point of the specimen in the middle of the field, and how far above it the focus lies."""

    y_um: float
    x_um: float
    defocus_um: float


class SimStage(FocusStageBase):
    """Starts in the middle of its travel and moves at the speed of its settings. It reports no flaw."""

    simulated = True

    class Settings(FocusStageBase.Settings):
        error_um: NonNegativeFloat = 0.0
        """Each move in y or x misses its target by up to this."""
        tilt: Annotated[tuple[float, float], Strict(False)] = (0.0, 0.0)
        """How much the specimen rises with y, and with x."""
        drift_um_per_s: Annotated[tuple[float, float, float], Strict(False)] = (0.0, 0.0, 0.0)
        """How fast the specimen moves along y, x and z."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._at_um = {axis: sum(getattr(self, axis).limits) / 2 for axis in "xyz"}
        self._missed_um = dict.fromkeys("xyz", 0.0)
        # One for each axis, because they move in threads of their own.
        self._rngs = dict(zip("yx", np.random.default_rng(0).spawn(2), strict=True))
        self._began = time.monotonic()

    def move(self, axis: str, target_um: float, cancelled: threading.Event) -> None:
        origin_um, began = self._at_um[axis], time.monotonic()
        travel_s = abs(target_um - origin_um) / self.settings.speed_um_per_s
        if travel_s and cancelled.wait(travel_s):
            target_um = origin_um + (target_um - origin_um) * min((time.monotonic() - began) / travel_s, 1)
        self._at_um[axis] = target_um
        if axis != "z":
            self._missed_um[axis] = self.settings.error_um * self._rngs[axis].uniform(-1, 1)

    def position_um(self, axis: str) -> float:
        return float(self._at_um[axis])

    def truth(self) -> Place:
        """Return what the objective really looks at."""
        drift_um = np.multiply(self.settings.drift_um_per_s, time.monotonic() - self._began)
        y_um, x_um, z_um = np.array([self._at_um[axis] + self._missed_um[axis] for axis in "yxz"]) - drift_um
        return Place(float(y_um), float(x_um), float(z_um - np.dot(self.settings.tilt, (y_um, x_um))))


def place_of(stage: StageBase) -> Place:
    """Return what a simulated detector sees on any stage. Only a simulated one has flaws."""
    if isinstance(stage, SimStage):
        return stage.truth()
    return Place(stage.y.get(), stage.x.get(), stage.z.get() if isinstance(stage, FocusStageBase) else 0.0)
