"""The place of a peak between samples."""

import numpy as np
from numpy.typing import NDArray


def summit(values: NDArray[np.float64], at: int) -> float:
    """Return how far from `at` the parabola through it and its neighbours peaks."""
    if not 0 < at < values.size - 1:
        return 0.0
    before, middle, after = values[at - 1 : at + 2]
    return float((before - after) / min(2 * (before - 2 * middle + after), -1e-12))
