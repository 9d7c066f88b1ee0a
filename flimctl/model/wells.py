"""The names of wells."""

import itertools
import re
from collections.abc import Iterable

from flimctl.errors import InputError

type Well = tuple[int, int]
"""A row and a column, counted from 0."""

_WELL = re.compile(r"([A-Z]{1,2})[ _-]?(\d{1,3})")
_STANDARD_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))


def row_of(letters: str) -> int:
    """Return 0 for A, and 26 for AA."""
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper()))) - 1


def well_of(name: str) -> Well | None:
    """Return the well that is spelled B7, b07 or B-7, or None for other text."""
    found = _WELL.fullmatch(name.strip().upper())
    return (row_of(found[1]), int(found[2]) - 1) if found else None


def wells_of(names: Iterable[object]) -> list[Well]:
    """Return the well of each name, or refuse a name that is none."""
    wells = []
    for name in names:
        if not (well := well_of(str(name))) or well[1] < 0:
            raise InputError(f"{name!r:.40} is not a well. Give a row and a column, such as 'B7'.")
        wells.append(well)
    return wells


def letters_of(row: int) -> str:
    """Return A for 0, and AA for 26."""
    first, last = divmod(row, 26)
    return f"{chr(64 + first) * bool(first)}{chr(65 + last)}"


def name_of(well: Well) -> str:
    """Return a name such as B7."""
    return f"{letters_of(well[0])}{well[1] + 1}"


def plate_shape(wells: Iterable[Well]) -> tuple[int, int]:
    """Return the rows and columns of the smallest standard plate that has these wells."""
    rows, columns = (max(side) + 1 for side in zip((0, 0), *wells, strict=True))
    return next((own for own in _STANDARD_SHAPES if rows <= own[0] and columns <= own[1]), (rows, columns))


def on_plate(well: Well, shape: tuple[int, int]) -> Well:
    """Return `well`, or refuse one that a plate of this shape lacks."""
    if not (well[0] < shape[0] and 0 <= well[1] < shape[1]):
        last = name_of((shape[0] - 1, shape[1] - 1))
        raise InputError(f"The plate has no well {name_of(well)}: it runs from A1 to {last}.")
    return well


def wells_in(text: str, shape: tuple[int, int]) -> set[Well]:
    """Return the wells of a list such as ``A1, B2:G11``, where a range is a rectangle."""
    wells: set[Well] = set()
    for item in filter(str.strip, re.split("[,;]", text)):
        corners = [well_of(name) for name in item.split(":")]
        if len(corners) > 2 or None in corners:
            raise InputError(f"{item.strip()!r:.40} is not a well. Write B7, or B2:G11 for a rectangle.")
        sides = zip(*(on_plate(well, shape) for well in corners if well), strict=True)
        rows, columns = (range(min(side), max(side) + 1) for side in sides)
        wells |= set(itertools.product(rows, columns))
    return wells
