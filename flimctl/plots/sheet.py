"""The empty figure that every plot starts from."""

import io

from matplotlib.figure import Figure


class _Sheet(Figure):
    def _repr_png_(self) -> bytes:
        # Jupyter shows a plain figure only once pyplot has been used.
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def new_figure(width: float, height: float, title: str = "") -> Figure:
    """Return a figure of this size in inches, which shows in a notebook. Its title is plain text."""
    figure = _Sheet(figsize=(width, height), layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False)
    return figure
