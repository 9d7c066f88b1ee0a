"""From a Gaussian process's modes to a map on the half-pixel grid, and from there through the PSF.

A map is a cubic spline through knots, and the knots are sums of cosines, which a stationary process
leaves independent. On a long axis the cosines are windowed, so that the cost stays linear.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl_bnp.products import Matrix, Separable, padded, separable

# With knots this far apart, the PSF passes under a tenth of the finest mode.
_KNOT_SPACING_SD = 1.4
# A pixel averages over its own width, however sharp the focus.
_LEAST_SD_PX = 0.3
_WHOLE_KNOTS, _WINDOW_KNOTS = 96, 32


class Axis(NamedTuple):
    """The matrices along one axis, each from a list of values to the next."""

    knots_from_modes: NDArray[np.float64]
    grid_from_knots: NDArray[np.float64]
    pixels_from_grid: NDArray[np.float64]
    frequency: NDArray[np.float64]
    """Of each mode, in radians per knot."""
    field_of_view: slice
    """The part of the grid that the pixels cover."""


def axis(pixels: int, psf_sd_px: float, spacing_px: float) -> Axis:
    """Return the matrices for a row of pixels, with a margin for what the PSF sees beyond it."""
    margin_px = math.ceil(2.5 * psf_sd_px)
    grid_px = np.arange(2 * (pixels + 2 * margin_px)) / 2 + 0.25 - margin_px
    apart = (np.arange(pixels)[:, None] + 0.5 - grid_px) / psf_sd_px
    psf = np.exp(-(apart**2) / 2) * (abs(apart) < 4)
    count = max(math.ceil((pixels + 2 * margin_px) / spacing_px), 2)
    place = (grid_px - pixels / 2) / spacing_px + (count - 1) / 2
    distance = abs(place[:, None] - np.arange(-2, count + 2))
    spline = ((2 - distance).clip(min=0) ** 3 - 4 * (1 - distance).clip(min=0) ** 3) / 6
    mirrored = np.eye(count)[np.pad(np.arange(count), 2, "symmetric")]
    cosines, frequency = _whole_cosines(count) if count <= _WHOLE_KNOTS else _windowed_cosines(count)
    return Axis(
        # Undo the spline's smoothing, so that it passes through the knots.
        cosines * 3 / (2 + np.cos(frequency)),
        spline @ mirrored,
        psf / psf.sum(axis=1, keepdims=True),
        frequency,
        slice(2 * margin_px, 2 * (margin_px + pixels)),
    )


def _whole_cosines(count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    frequency = np.pi * np.arange(count) / count
    cosines = np.cos(np.outer(np.arange(count) + 0.5, frequency))
    return cosines / np.linalg.norm(cosines, axis=0), frequency


def _windowed_cosines(count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the orthonormal basis of the modified discrete cosine transform, for the windows in reach."""
    size = _WINDOW_KNOTS
    frequency, place = np.pi * (np.arange(size) + 0.5) / size, np.arange(2 * size)[:, None] + 0.5
    window = np.sin(np.pi * place / (2 * size)) * np.cos((place + size / 2) * frequency) * math.sqrt(2 / size)
    windows = -(-count // size) + 1
    cosines = np.zeros(((windows + 1) * size, windows * size))
    for first in range(0, windows * size, size):
        cosines[first : first + 2 * size, first : first + size] = window
    start = (len(cosines) - count) // 2
    return cosines[start : start + count], np.tile(frequency, windows)


class Geometry(NamedTuple):
    """The three steps from modes to pixels, and their transposes."""

    to_knots: Separable
    to_grid: Separable
    to_pixels: Separable
    from_pixels: Separable
    from_grid: Separable
    from_knots: Separable
    frequency2_y: Matrix
    frequency2_x: Matrix
    """Squared frequencies, in radians per knot."""
    is_mode: Matrix
    """0 in the padding and for the constant, whose place a species' level takes."""
    seen: Matrix
    """The share of each mode's power that the PSF passes."""


def sampling_px(psf_sd_px: float) -> tuple[float, float]:
    """Return the PSF's deviation as it is modelled, and the distance between knots."""
    return max(psf_sd_px, _LEAST_SD_PX), max(_KNOT_SPACING_SD * psf_sd_px, 1.0)


def geometry(y: Axis, x: Axis, psf_sd_knots: float) -> Geometry:
    """Return both axes as the kernels take them."""
    steps = list(zip(y[:3], x[:3], strict=True))
    frequency2 = np.add.outer(y.frequency**2, x.frequency**2)
    is_mode = padded((frequency2 > 0) * 1.0)
    return Geometry._make(
        [
            *(separable(along_y, along_x) for along_y, along_x in steps),
            *(separable(along_y.T, along_x.T) for along_y, along_x in steps[::-1]),
            padded(y.frequency[:, None] ** 2)[:, 0].copy(),
            padded(x.frequency[None] ** 2)[0],
            is_mode,
            is_mode * padded(np.exp(-frequency2 * psf_sd_knots**2)),
        ]
    )
