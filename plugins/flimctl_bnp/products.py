"""Matrix products that skip the zeros of a banded factor. Every width is a multiple of the vector's."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import vector as v

type Matrix = NDArray[np.float32]

_ROWS = 8


def padded_shape(rows: int, columns: int) -> tuple[int, int]:
    """Return the size at which an image is stored."""
    return -(-rows // _ROWS) * _ROWS, -(-columns // v.LANES) * v.LANES


def zeros(*shape: int) -> Matrix:
    """Return zeros that are aligned to cache lines."""
    size = int(np.prod(shape))
    return v.scratch(-(-size // v.LANES))[:size].reshape(shape)


def padded(values: NDArray[np.floating]) -> Matrix:
    """Return images, in the last two axes, at their stored size."""
    *outer, rows, columns = values.shape
    stored = zeros(*outer, *padded_shape(rows, columns))
    stored[..., :rows, :columns] = values
    return stored


class Separable(NamedTuple):
    """``left @ image @ right``, with the range that is not zero in each block of rows or columns."""

    left: Matrix
    right: Matrix
    left_spans: NDArray[np.int64]
    right_spans: NDArray[np.int64]


def separable(along_y: NDArray[np.float64], along_x: NDArray[np.float64]) -> Separable:
    """Return the map that applies one matrix along each axis of an image."""
    left, right = padded(along_y), padded(along_x.T)
    return Separable(left, right, _spans(left, _ROWS), _spans(right.T, v.LANES))


def _spans(matrix: Matrix, block: int) -> NDArray[np.int64]:
    used = matrix.reshape(-1, block, matrix.shape[1]).any(axis=1)
    return np.column_stack([used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)])


@v.kernel
def transform(by: Separable, image: Matrix, spare: Matrix, result: Matrix) -> None:
    """Write the map of `image`. `spare` is flat, with room for the product that lies between."""
    width = image.shape[1]
    for block in range(len(by.left_spans)):
        row = block * _ROWS
        between, (first, end) = spare.ctypes.data, (by.left_spans[block, 0], by.left_spans[block, 1])
        for column in range(0, width, v.LANES):
            source = image.ctypes.data + 4 * column
            _block(
                by.left[row].ctypes.data, by.left.shape[1], source, width, first, end, between + 4 * column
            )
        for part in range(len(by.right_spans)):
            first, end, offset = by.right_spans[part, 0], by.right_spans[part, 1], 4 * v.LANES * part
            target = result[row].ctypes.data + offset
            _block(between, width, by.right.ctypes.data + offset, result.shape[1], first, end, target)


@v.inline
def _block(left: int, left_width: int, right: int, width: int, first: int, end: int, target: int) -> None:
    """Multiply `_ROWS` rows by one vector of columns. The matrices are given by address."""
    sums = v.registers()
    for i in range(_ROWS):
        sums[i] = 0.0
    for k in range(first, end):
        columns = v.rows_at(right + 4 * width * k)[0]
        for i in range(_ROWS):
            sums[i] += columns * v.rows_at(left + 4 * left_width * i)[0, k]
    for i in range(_ROWS):
        v.rows_at(target + 4 * width * i)[0] = sums[i]


def spare_for(*widths: int) -> Matrix:
    """Return the room that `transform` needs for images of these widths."""
    return zeros(_ROWS * max(widths))
