"""Where a plate's wells lie."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError

ROW_NAMES = [first + chr(ord("A") + second) for first in ("", "A", "B") for second in range(26)]
_STANDARD_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))


def well_places(wells: Iterable[object]) -> NDArray[np.int_]:
    """Return the row and column, from 0, of each well such as ``"B7"``."""
    places = []
    for well in wells:
        match = re.fullmatch(r"([A-Z]+)0*([1-9][0-9]?)", str(well).upper())
        if not match or match[1] not in ROW_NAMES:
            raise InputError(f"{well!r:.40} is not a well. Give a row and a column, such as 'B7'.")
        places.append((ROW_NAMES.index(match[1]), int(match[2]) - 1))
    return np.array(places, int).reshape(-1, 2)


def plate_shape(places: NDArray[np.int_]) -> tuple[int, int]:
    """Return the rows and columns of the smallest standard plate that has these places."""
    rows, columns = (places.max(axis=0, initial=0) + 1).tolist()
    return next((own for own in _STANDARD_SHAPES if rows <= own[0] and columns <= own[1]), (rows, columns))
