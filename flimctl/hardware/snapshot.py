"""Quick images for focusing, which are never stored."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from flimctl.hardware.status import Task

type Keep = Callable[[NDArray[Any]], None]


class Snapshot:
    """A staged detector's quickest look. Triggering it lights the laser as an exposure does.

    Attributes
    ----------
    image
        The counts in each (y, x) of the latest look, or None if that was cut short.
    """

    def __init__(self, detector: Any, take: Callable[[Keep], Task]) -> None:
        self.name, self.parent, self._take = f"{detector.name}_snapshot", detector, take
        self.image: NDArray[Any] | None = None

    def trigger(self) -> Task:
        """Return a status that finishes when there is a new `image`."""
        self.image = None
        return self._take(lambda image: setattr(self, "image", image))
