"""What an analysis plugin is."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, ClassVar, Self

import xarray as xr
from pydantic import BaseModel, ConfigDict

from flimctl.model.decays import Decays

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Analysis(BaseModel):
    """Turns decays into maps. A subclass's typed fields are its settings.

    `analyze` gets one whole image at a time, in memory. The framework loops over ``time``, ``z``,
    ``channel`` and ``position``, and records where the result came from.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, use_attribute_docstrings=True
    )

    whole_dims: ClassVar[tuple[str, ...]] = ()
    """Dimensions that `analyze` wants whole, besides ``y``, ``x`` and ``delay``."""
    max_sizes: ClassVar[Mapping[str, int]] = {}
    """For dimensions of the result whose size differs between images. Stacks fill the rest with NaN."""

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        # A class made in a function would take all of that function's variables to the workers.
        cls.__pydantic_parent_namespace__ = None

    def prepare(self, images: Iterable[Decays]) -> Self:
        """Look over all images of one channel first, and return the analysis to apply to each of them.

        Images of lazy data are still lazy here. A live run gives one image at a time.
        """
        return self

    def halo(self) -> int | None:
        """Return how many pixels away the counts that decide a pixel's result can lie, or None for any.

        With a number, a large lazy image comes in blocks, which overlap by that much.
        """
        return None

    @abstractmethod
    def analyze(self, data: Decays) -> xr.Dataset:
        """Return maps of one image. Text in ``attrs["warning"]`` is shown to the user."""

    def for_live_runs(self) -> Self:
        """Return the analysis that a subscription runs: one that refuses work too long to wait for."""
        return self

    def plot(self, maps: xr.Dataset, title: str = "") -> Figure | None:
        """Return a picture of one image's result, if the usual lifetime map does not suit it."""
        return None

    def methods(self) -> str | None:
        """Return sentences for a report's methods paragraph. By default it lists the name and settings."""
        return None

    def warm_up(self) -> None:
        """Load or compile whatever would delay the first image of a live run."""
