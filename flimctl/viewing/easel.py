"""The drawing process's side of a `Screen`."""

import io
import os
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES, _DPI = (11, 7.6), 90
_NICENESS = 19


class Scene(Protocol):
    """What a screen shows. It lives in the drawing process."""

    def start(self) -> None:
        """Load whatever would delay the first picture."""

    def take(self, item: Any) -> None:
        """Work in something new."""

    def draw(self, figure: Figure) -> None:
        """Fill an empty figure."""


class Frame(NamedTuple):
    """A picture, if one was asked for, and whether a window is open."""

    png: bytes | None
    has_window: bool


class Easel:
    """Draws a scene. A request names one of its methods, followed by the arguments."""

    def __init__(self, scene: Scene, *, wants_window: bool) -> None:
        self._scene, self._wants_window = scene, wants_window
        self._window: Figure | None = None

    def start(self) -> None:
        """Give way to acquisition and analyses, and get ready for the first picture."""
        # On Linux this holds only for threads that start later.
        if hasattr(os, "nice"):
            os.nice(_NICENESS)
        self._scene.start()
        if self._wants_window:
            from matplotlib import pyplot

            self._wants_window = pyplot.figure().canvas.required_interactive_framework is not None
            pyplot.close()

    def __call__(self, request: tuple[Any, ...]) -> Frame:
        png = getattr(self, request[0])(*request[1:])
        return Frame(png, self._window is not None)

    def take(self, item: object) -> None:
        """Hand an item to the scene."""
        self._scene.take(item)

    def open(self) -> None:
        """Open a window, if there is a desktop and none is open."""
        if self._wants_window and not self._window:
            from matplotlib import pyplot

            self._window = pyplot.figure("flimctl", _INCHES, _DPI, layout="constrained")
            self._window.canvas.mpl_connect("close_event", lambda _: setattr(self, "_window", None))
            self._window.show()

    def respond(self) -> None:
        """Let the window answer its user."""
        if self._window:
            self._window.canvas.flush_events()

    def draw(self) -> bytes:
        """Draw the scene, and return it as a PNG."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
        from PIL import Image

        figure = self._window or FigureCanvasAgg(Figure(_INCHES, _DPI, layout="constrained")).figure
        figure.clear()
        self._scene.draw(figure)
        canvas: Any = figure.canvas
        canvas.draw()
        png, pixels = io.BytesIO(), canvas.buffer_rgba()
        Image.frombuffer("RGBA", pixels.shape[1::-1], pixels).save(png, "png", compress_level=1)
        self.respond()
        return png.getvalue()
