"""What the plans have in common: one way of taking an image, and a run of such images."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from bluesky import preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator
from pydantic import BaseModel, ConfigDict

from flimctl.model.devices import Channel

IMAGE_KEY = "flimctl_image_s"
"""In a start document: the longest that one image is exposed."""


class Arguments(BaseModel):
    """A plan's checked arguments."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def among(cls, given: Mapping[str, object]) -> dict[str, object]:
        """Return those of a plan's arguments that are fields of this class."""
        return {name: value for name, value in given.items() if name in cls.model_fields}

    def stated(self) -> dict[str, Any]:
        """Return them as a start document records them."""
        return self.model_dump(mode="json", exclude={"md"}, exclude_none=True)


class Acquisition(ABC):
    """A gate sweep or a raster scan that has been checked against the devices' limits.

    Attributes
    ----------
    sequence
        The `Sweep` or `Raster`, as the hardware will take it.
    shape, pixel_um
        Of an image. A camera's profile need not give the size of a pixel.
    """

    detector: Any
    laser: Any
    arguments: Arguments
    sequence: Any
    shape: tuple[int, int]
    pixel_um: float | None

    @abstractmethod
    def take(self, others: Sequence[Any] = ()) -> MsgGenerator[Any]:
        """Take one image, and read the laser and `others` with it."""

    def check_channels(self, presets: Mapping[str, Channel]) -> None:  # noqa: B027
        """Refuse presets that do not make one channel each."""

    def run(self, images: MsgGenerator[Any], md: Mapping[str, Any]) -> MsgGenerator[str]:
        """Configure and stage the devices, and make `images` one run. Return its uid."""
        start = {"detectors": [self.detector.name], IMAGE_KEY: self.sequence.duration_s, **md}
        start["plan_args"] = self.arguments.stated() | start.get("plan_args", {})
        uid: str = yield from self.staged(bpp.run_wrapper(images, md=start))
        return uid

    def staged(self, plan: MsgGenerator[Any]) -> MsgGenerator[Any]:
        """Configure and stage the devices for a plan."""
        yield Msg("configure", self.detector, self.sequence)
        # A halt within an event leaves the RunEngine unable to retake anything in later plans.
        yield Msg("rewindable", None, True)
        return (yield from bpp.stage_wrapper(plan, self._staged()))

    def _staged(self) -> list[Any]:
        return [self.detector, self.laser]
