"""Tables, and maps as tables, in CSV files whose text no spreadsheet takes for a formula."""

import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
import xarray as xr

from flimctl.errors import InputError
from flimctl.io.layers import places, sizes_of
from flimctl.model.decays import DIMS
from flimctl.model.status import Status
from flimctl.progress import progress_bar

MAX_ROWS = 10_000_000
_MAX_COLUMNS_EACH = 100
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def write_tables(path: Path, tables: Iterable[pd.DataFrame]) -> None:
    """Write tables of the same columns as one. An index that has a name is kept."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, table in enumerate(tables):
            table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True)
            for at, dtype in enumerate(table.dtypes):
                if dtype.kind in "OU":
                    table.isetitem(at, table.iloc[:, at].astype(object).map(_as_text).to_numpy())
            header = [_as_text(_joined(name)) for name in table.columns]
            table.to_csv(file, index=False, header=header if number == 0 else False)


def _joined(name: object) -> str:
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _as_text[Cell](cell: Cell) -> Cell | str:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def columns_of(maps: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the variables, with a column for each component: ``tau_1``, ``tau_2``. Draws are too many."""
    found = {}
    for name, values in maps.data_vars.items():
        extra = {dim: size for dim, size in values.sizes.items() if dim not in DIMS}
        for place in places(extra) if math.prod(extra.values()) <= _MAX_COLUMNS_EACH else []:
            found[_joined((name, *(at + 1 for at in place.values())))] = values.isel(place, drop=True)
    return found


def in_words(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose ``status`` is in words."""
    if "status" not in table:
        return table
    words = {int(code): code.name.lower() for code in Status}
    return table.assign(status=table["status"].map(lambda code: words.get(code, code)))


def rows_of(maps: xr.Dataset) -> Iterator[pd.DataFrame]:
    """Yield a table for each image, with a row for each pixel, or for each delay of each pixel."""
    wide = xr.Dataset(columns_of(maps))
    if (count := math.prod(wide.sizes.values())) > MAX_ROWS:
        raise InputError(
            f"The table would have {count:,} rows, and the limit is {MAX_ROWS:,}. "
            "Use .nc or .ome.tif, or make a table of regions."
        )
    wide = wide.assign_coords({dim: wide[dim].values for dim in wide.dims})
    inner = list(sizes_of(wide, "y", "x", "delay"))
    outer = {dim: size for dim, size in sizes_of(wide, *DIMS).items() if dim not in inner}
    for place in progress_bar("Exporting", None, "image", iterable=places(outer)):
        image = wide.isel(place).compute()
        table = image.to_dataframe(inner) if inner else image.expand_dims("row").to_dataframe()
        labels = [name for name in image.coords if name not in (*outer, *inner)]
        yield in_words(table.reset_index()[[*outer, *labels, *inner, *image.data_vars]])
