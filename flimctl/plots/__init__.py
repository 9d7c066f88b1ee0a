"""Functions that take a result and return a Matplotlib figure. None needs a screen or ``pyplot``."""

from flimctl.plots.plates import plate_map
from flimctl.plots.summary import lifetime_name, overview

__all__ = ["lifetime_name", "overview", "plate_map"]
