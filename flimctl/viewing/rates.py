"""The count rate, and its plot."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np

from flimctl.model.decays import Decays
from flimctl.model.noise import Analog

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 600


def counts_per_s(data: Decays) -> float:
    """Return the photons that one image recorded in a second of exposure, over all of its pixels."""
    total = float(data.counts.sum())
    if isinstance(data.noise, Analog):
        total = (total - data.counts.size * float(np.mean(data.noise.offset))) / data.noise.gain
    if data.exposure_s is not None:
        return total / (data.delay_ns.size * float(np.mean(data.exposure_s)))
    assert data.pulses is not None
    pixels = data.counts.size / data.delay_ns.size
    return total / (pixels * float(np.mean(data.pulses)) * data.period_ns * 1e-9)


class Rates:
    """The latest count rates."""

    def __init__(self) -> None:
        self._points: deque[tuple[float, float]] = deque(maxlen=_MOST_POINTS)

    def add(self, time_s: float, counts_per_s: float) -> None:
        """Note one."""
        self._points.append((time_s, counts_per_s))

    def draw(self, axes: Axes) -> None:
        """Draw them, under the latest in figures."""
        from matplotlib.ticker import EngFormatter

        times_s, rates = np.transpose(sorted(self._points))
        axes.plot(times_s, rates, ".-", color="crimson", markersize=4)
        axes.set(xlabel="time (s)", ylim=(0, 1.15 * rates.max() or 1))
        axes.set_title(f"{EngFormatter(places=2)(rates[-1])} counts/s")
        axes.yaxis.set_major_formatter(EngFormatter())
