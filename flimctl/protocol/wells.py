"""The names of wells."""

import itertools
import re

from flimctl.errors import InputError

type Well = tuple[int, int]
"""A row and a column, counted from 0."""

_WELL = re.compile(r"([A-Z]{1,2})[ _-]?(\d{1,3})")


def row_of(letters: str) -> int:
    """Return 0 for A, and 26 for AA."""
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters.upper()))) - 1


def well_of(name: str) -> Well | None:
    """Return the well that is spelled B7, b07 or B-7, or None for other text."""
    found = _WELL.fullmatch(name.strip().upper())
    return (row_of(found[1]), int(found[2]) - 1) if found else None


def name_of(well: Well) -> str:
    """Return a name such as B7."""
    first, last = divmod(well[0], 26)
    return f"{chr(64 + first) * bool(first)}{chr(65 + last)}{well[1] + 1}"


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
