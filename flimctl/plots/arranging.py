"""Where the images of many positions go in one picture."""

import math

import numpy as np
from numpy.typing import NDArray

# Tiles that fill less of their bounding box are mostly a picture of nothing.
_LEAST_COVER = 0.25
_GAP = 1.06


def is_mosaic(stage_um: NDArray[np.floating], shape: tuple[int, ...], pixel_um: float | None) -> bool:
    """Tell whether tiles with these (y, x) lie close enough to be shown where they are."""
    known_um = stage_um[np.isfinite(stage_um).all(axis=1)]
    if not pixel_um or not len(known_um):
        return False
    box = np.ptp(known_um, axis=0) / pixel_um + shape
    return bool(len(known_um) * math.prod(shape) >= _LEAST_COVER * box.prod())


def in_a_grid(count: int, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the corners of images side by side, in a grid that is about square."""
    columns = math.ceil(math.sqrt(count * shape[0] / shape[1]))
    return np.asarray(np.column_stack(np.divmod(np.arange(count), columns)) * _GAP * np.array(shape))


def in_wells(
    places: NDArray[np.int_], shape: tuple[int, ...]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the corners of images by their well's row and column, and the step from well to well."""
    _, well, fields = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    within = in_a_grid(int(fields.max()), shape)
    pitch = _GAP * (within.max(axis=0) + shape)
    field = np.empty(len(places), int)
    field[np.argsort(well, kind="stable")] = np.concatenate([np.arange(count) for count in fields])
    return places * pitch + within[field], pitch
