"""The preview's picture: intensity beside the count rate."""

from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from flimctl.viewing.rates import Rates

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Look(NamedTuple):
    """One quick image."""

    image: NDArray[Any]
    time_s: float
    counts_per_s: float


class Looks:
    """A `Scene` that takes `Look` after `Look`."""

    def __init__(self, title: str, pixel_um: float | None) -> None:
        self._title, self._pixel_um, self._rates = title, pixel_um, Rates()

    def start(self) -> None:
        """Load Matplotlib."""
        import flimctl.plots.panels  # noqa: F401

    def take(self, item: Look) -> None:
        """Keep the image and its count rate."""
        self._image = item.image
        self._rates.add(item.time_s, item.counts_per_s)

    def draw(self, figure: Figure) -> None:
        """Draw the latest image above the count rates."""
        from flimctl.plots.colours import full_light
        from flimctl.plots.panels import finish_image

        figure.suptitle(f"Preview of {self._title}", parse_math=False)
        # Fixed places, because laying a figure out takes longer than drawing it.
        figure.set_layout_engine("none")
        upper, lower = figure.add_axes((0.07, 0.3, 0.83, 0.63)), figure.add_axes((0.07, 0.07, 0.83, 0.17))
        shown = upper.imshow(self._image, "gray", vmin=0, vmax=1.2 * full_light(self._image))
        finish_image(upper, shown, "counts", self._pixel_um)
        self._rates.draw(lower)
