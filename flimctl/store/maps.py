"""A result's files: a Zarr array for each variable, with a row for each block of sweeps."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import AnalysisError
from flimctl.model.ragged import trimmed
from flimctl.store.arrays import Rows, lazy_rows, open_rows, write_row


def write_block(folder: Path, index: int, maps: xr.Dataset) -> None:
    """Store the maps of one block. The first decides the variables, attributes and coordinates."""
    if index == 0:
        folder.mkdir(parents=True, exist_ok=True)
        description = maps.to_dict(data=False)
        for name, values in maps.variables.items():
            group = description["coords" if name in maps.coords else "data_vars"]
            group[name]["dtype"] = values.dtype.str
            if name in maps.coords:
                group[name]["data"] = values.values
        (folder / "maps.json").write_text(json.dumps(description, default=_plain), encoding="utf-8")
    variables = describe_maps(folder)["data_vars"]
    if not variables or set(maps.data_vars) != set(variables):
        raise AnalysisError(
            f"It returned the variables {list(maps.data_vars)}. Every image needs the same, and at least one."
        )
    for name, variable in variables.items():
        write_row(
            variable["path"],
            index,
            maps[name].values.astype(variable["dtype"], casting="safe", copy=False),
            variable["dims"],
        )


def describe_maps(folder: Path) -> Any:
    """Return the attributes, coordinates and variables of a result; each variable has its ``path``."""
    description = json.loads((folder / "maps.json").read_bytes())
    for number, variable in enumerate(description["data_vars"].values()):
        # Numbered, because a variable's name need not be a legal file name.
        variable["path"] = folder / f"{number}.zarr"
    return description


def open_maps(description: Any, sizes: Mapping[str, int]) -> xr.Dataset:
    """Return a result, lazily, with its blocks folded into `sizes`."""

    def folded(place: Rows) -> Any:
        rows = lazy_rows(place, math.prod(sizes.values()))
        return rows.reshape((*sizes.values(), *rows.shape[1:]))

    return _dataset(description, folded, tuple(sizes))


def load_block(description: Any, index: int) -> xr.Dataset:
    """Return the maps of one block, in memory."""
    return _dataset(description, lambda place: open_rows(place)[index], ())


def _dataset(description: Any, read: Callable[[Rows], Any], outer: tuple[str, ...]) -> xr.Dataset:
    maps = xr.Dataset(
        {
            name: ((*outer, *variable["dims"]), read(variable["path"]), variable["attrs"])
            for name, variable in description["data_vars"].items()
        },
        {
            name: (coord["dims"], np.array(coord["data"], coord["dtype"]), coord["attrs"])
            for name, coord in description["coords"].items()
        },
        description["attrs"],
    )
    return trimmed(maps)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
