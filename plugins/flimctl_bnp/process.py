"""The Gaussian process of one species, in coordinates that suit weak and strong modes alike.

A mode with prior deviation w and information I is kept as q, and its coefficient is w q / √(1 + w² I).
So q has about unit variance, and hardly needs to move when the process's amplitude or length does:
a mode that the data fixes keeps its coefficient, and one that it cannot see keeps its standard score.
"""

import math

import numpy as np
from numpy.typing import NDArray

from flimctl.api import vector as v
from flimctl_bnp.geometry import Geometry
from flimctl_bnp.likelihood import total
from flimctl_bnp.products import Matrix

# Keeps the finest modes clear of denormal numbers, which are slow.
_FLOOR = 1e-4


@v.inline
def spectrum(frequency2: Matrix, log_length: float, factor: float, rows: Matrix) -> None:
    """Write the modes' prior deviation along one axis, and its logarithmic slope by the length."""
    length = math.exp(log_length)
    factor *= math.sqrt(math.sqrt(2 * math.pi) * length)
    for start in range(0, frequency2.size, v.LANES):
        exponent = v.load_map(frequency2, start) * (length * length / 4)
        falling = v.exp_negative(exponent)
        v.store_map(rows[0], start, (falling + _FLOOR) * factor)
        v.store_map(rows[1], start, 0.5 - 2.0 * exponent * falling / (falling + _FLOOR))


@v.inline
def _mode(
    geometry: Geometry, spectra: Matrix, information: float, row: int, part: int
) -> tuple[v.Lanes, v.Lanes]:
    """Return w and 1 / √(1 + w² I)."""
    deviation = v.rows_at(spectra[1, 0].ctypes.data)[part] * spectra[0, 0, row]
    seen = v.rows_at(geometry.seen[row].ctypes.data)[part]
    return deviation, 1.0 / v.sqrt(1.0 + deviation * deviation * seen * information)


@v.inline
def coefficients(geometry: Geometry, spectra: Matrix, information: float, modes: Matrix, out: Matrix) -> None:
    """Write the coefficient of each mode."""
    for row in range(len(modes)):
        for part in range(modes.shape[1] // v.LANES):
            deviation, shrunk = _mode(geometry, spectra, information, row, part)
            v.rows_at(out[row].ctypes.data)[part] = (
                v.rows_at(modes[row].ctypes.data)[part] * deviation * shrunk
            )


@v.inline
def add_prior(
    geometry: Geometry, spectra: Matrix, information: float, modes: Matrix, wants_value: bool, slopes: Matrix
) -> tuple[float, float, float]:
    """Turn the likelihood's `slopes` along the coefficients into the posterior's along the modes.

    Return the modes' log prior if wanted, and the posterior's slopes by ln amplitude and ln length.
    """
    value, by_amplitude, by_length = 0.0, v.splat(0.0), v.splat(0.0)
    for row in range(len(modes)):
        own = v.splat(0.0)
        for part in range(modes.shape[1] // v.LANES):
            deviation, shrunk = _mode(geometry, spectra, information, row, part)
            score, weak = v.rows_at(modes[row].ctypes.data)[part] * shrunk, shrunk * shrunk
            pull = v.rows_at(slopes[row].ctypes.data)[part] * deviation
            is_mode = v.rows_at(geometry.is_mode[row].ctypes.data)[part]
            v.rows_at(slopes[row].ctypes.data)[part] = (pull - score) * shrunk * is_mode
            by_deviation = weak * score * pull + (1.0 - weak) * (score * score - 1.0)
            by_amplitude += by_deviation
            by_length += by_deviation * (v.rows_at(spectra[1, 1].ctypes.data)[part] + spectra[0, 1, row])
            if wants_value:
                own += v.log(shrunk) - 0.5 * score * score
        if wants_value:
            value += total(own)
    return value, total(by_amplitude), total(by_length)


@v.kernel
def describe_modes(
    geometry: Geometry, log_amplitude: float, log_length: float, spectra: Matrix, out: NDArray[np.float32]
) -> None:
    """Write each mode's prior deviation, and its logarithmic slope by the length."""
    set_spectra(geometry, log_amplitude, log_length, spectra)
    for row in range(out.shape[1]):
        for column in range(out.shape[2]):
            out[0, row, column] = spectra[0, 0, row] * spectra[1, 0, column]
            out[1, row, column] = spectra[0, 1, row] + spectra[1, 1, column]


@v.inline
def set_spectra(geometry: Geometry, log_amplitude: float, log_length: float, spectra: Matrix) -> None:
    """Write the `spectrum` along y, then that along x."""
    spectrum(geometry.frequency2_y, log_length, math.exp(log_amplitude), spectra[0])
    spectrum(geometry.frequency2_x, log_length, 1.0, spectra[1])
