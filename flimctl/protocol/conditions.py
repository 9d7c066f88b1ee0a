"""A plate's layout, as people save it from a spreadsheet: a list of wells, or grids in the plate's shape."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence

from flimctl.errors import InputError
from flimctl.model.wells import Well, name_of, on_plate, row_of, well_of

type Conditions = dict[Well, dict[str, str | float]]
type Row = tuple[int, list[str]]
type Entry = tuple[int, Well, str, str]

_WELL_HEADINGS = ("well", "wells", "wellid", "wellname", "wellposition", "position")
_NUMBER = re.compile(r"[+\-−]?(?:(?:0|[1-9]\d*)(?:[.,]\d+)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_MAYBE_GROUPED = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_SPACED = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}\b)")


def read_conditions(text: str, shape: tuple[int, int]) -> Conditions:
    """Return what a layout says of each well that it fills. A factor that is all numbers gives numbers."""
    try:
        entries = max((_entries(_rows(text, separator)) for separator in ",;\t|"), key=len)
    except csv.Error as error:
        raise InputError(f"It is not a table: {error}. Save it again as CSV.") from None
    if not entries:
        raise InputError(
            "It names no well. Save it as CSV, with a column headed 'well' and one for each condition, or as "
            "a grid with 1, 2, 3 above it and A, B, C beside it."
        )
    factors: dict[str, dict[Well, str]] = {}
    for line, well, factor, value in entries:
        try:
            if well[0] < 0:
                raise InputError(f"{value!r:.40} is not a well. Write it as B7.")
            if value and factors.setdefault(factor, {}).setdefault(on_plate(well, shape), value) != value:
                raise InputError(f"{name_of(well)} has a second {factor}. Keep one, or title each grid.")
        except InputError as error:
            raise InputError(f"Line {line}: {error}") from None
    conditions: Conditions = {}
    for factor, values in factors.items():
        for well, typed in zip(values, _typed(factor, list(values.values())), strict=True):
            conditions.setdefault(well, {})[factor] = typed
    return conditions


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _entries(rows: list[Row]) -> list[Entry]:
    for at, (_, row) in enumerate(rows):
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
        places = next(([headings.index(name)] for name in _WELL_HEADINGS if name in headings), [])
        if not places and "row" in headings and (column := {"column", "col"} & set(headings)):
            places = [headings.index("row"), headings.index(column.pop())]
        if places and not _numbered(row) and sum(map(bool, row)) > len(places):
            return list(_listed(row, places, rows[at + 1 :]))
    return list(_gridded(rows))


def _listed(headings: list[str], places: list[int], rows: list[Row]) -> Iterator[Entry]:
    named = [heading for heading in headings if heading]
    if twice := [heading for heading in named if named.count(heading) > 1]:
        raise InputError(f"Two columns are headed {twice[0]!r}. Rename one.")
    for line, row in rows:
        cells = row + [""] * (len(headings) - len(row))
        name = "".join(cells[place] for place in places)
        if well := well_of(name):
            if any(cells[len(headings) :]):
                raise InputError(
                    f"Line {line} has more cells than headings. Put text with a comma in quotes."
                )
            for at, factor in enumerate(headings):
                if factor and at not in places:
                    yield line, well, factor.lower(), cells[at]
        # A note has one cell, and a heading may come again on each page.
        elif name and sum(map(bool, row)) > 1 and row != headings and not row[0].startswith("#"):
            yield line, (-1, -1), "", name


def _numbered(row: list[str]) -> dict[int, int]:
    """Return the plate's column at each cell, if this row is the head of a grid."""
    columns = {at: int(cell) - 1 for at, cell in enumerate(row) if re.fullmatch("[0-9]{1,3}", cell)}
    first = min(columns, default=0)
    is_run = len(columns) > 1 and len({column - at for at, column in columns.items()}) == 1
    return columns if is_run and first > 0 and not re.fullmatch("[A-Za-z]{1,2}", row[first - 1]) else {}


def _gridded(rows: list[Row]) -> Iterator[Entry]:
    grids: list[tuple[str, list[tuple[int, Well, str]]]] = []
    columns: dict[int, int] = {}
    title = ""
    for line, row in rows:
        beside = row[min(columns) - 1] if columns and len(row) >= min(columns) else ""
        if re.fullmatch("[A-Za-z]{1,2}", beside):
            if any(row[max(columns) + 1 :]):
                raise InputError(f"Line {line} has cells beyond the numbered columns. Move or delete them.")
            cells = ((row[at], column) for at, column in columns.items() if at < len(row))
            grids[-1][1].extend((line, (row_of(beside), column), value) for value, column in cells)
        elif heads := _numbered(row):
            columns = heads
            grids.append((row[min(heads) - 1] or title, []))
        else:
            title = next(filter(None, row))
    for factor, cells_of_grid in grids:
        # Above a lone grid stands the plate's title, as likely as the name of what it holds.
        name = factor.lower() if len(grids) > 1 and factor else "condition"
        yield from ((line, well, name, value) for line, well, value in cells_of_grid)


def _typed(factor: str, values: list[str]) -> Sequence[str | float]:
    numbers = [_SPACED.sub("", unicodedata.normalize("NFKC", value)) for value in values]
    if not all(map(_NUMBER.fullmatch, numbers)):
        return values
    commas = [value for value in numbers if "," in value]
    # A point may be taken for a decimal one, unless other numbers have a decimal comma.
    for marked in (commas, [value for value in numbers if "." in value and commas]):
        if marked and all(map(_MAYBE_GROUPED.fullmatch, marked)):
            raise InputError(
                f"{factor} holds {marked[0]}, where the mark may be for decimals or for thousands. "
                "Use decimal points throughout, and no mark for thousands."
            )
    return [float(value.replace(",", ".").replace("−", "-")) for value in numbers]
