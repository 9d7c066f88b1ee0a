"""The plane of the phasor plot: its cells, and the lifetimes that are marked on its semicircle."""

import numpy as np
from numpy.typing import NDArray

LOWEST, CELL = -0.1, 0.005
CELLS = (170, 250)
"""Along s and along g."""
OUTSIDE = 255


def cells(g: NDArray[np.floating], s: NDArray[np.floating]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return each phasor's column and row, which are `OUTSIDE` for NaN and beyond the plot."""
    column, row = (g - LOWEST) / CELL, (s - LOWEST) / CELL
    inside = (column >= 0) & (column < CELLS[1]) & (row >= 0) & (row < CELLS[0])
    return np.where(inside, column, OUTSIDE).astype(np.uint8), np.where(inside, row, OUTSIDE).astype(np.uint8)


def marks(period_ns: float) -> dict[str, tuple[float, float]]:
    """Return (g, s) of some single lifetimes, by label, at the frequency that has this period."""
    omega_per_ns = 2 * np.pi / period_ns
    points = {
        f"{tau_ns:g} ns": 1 / (1 - 1j * omega_per_ns * tau_ns)
        for tau_ns in (2.0 ** np.arange(-4, 11)).tolist()
        if 0.14 < omega_per_ns * tau_ns < 4.5
    }
    return {label: (point.real, point.imag) for label, point in points.items()}
