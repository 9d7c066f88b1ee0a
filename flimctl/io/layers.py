"""Maps as the channels of one image, for formats whose only other axes are time, z, y and x."""

import json
import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import InputError

_OWN_AXES = ("time", "z", "y", "x")


def map_names(maps: xr.Dataset) -> list[Hashable]:
    """Return the variables that are images."""
    names = [name for name, values in maps.data_vars.items() if {"y", "x"} <= set(values.dims)]
    if not names:
        raise InputError("No variable has the dimensions y and x, so there is no image. Use .csv or .nc.")
    for name in names:
        if maps[name].dtype.kind not in "buif":
            raise InputError(f"The map {name!r} holds {maps[name].dtype}, not real numbers. Use .nc.")
    return names


def layer_numbers(sizes: Mapping[Hashable, Mapping[Hashable, int]]) -> dict[Hashable, xr.DataArray]:
    """Return each map's channels in the file, along its dimensions that OME has no axis for."""
    layers, taken = {}, 0
    for name, own in sizes.items():
        inner = {dim: size for dim, size in own.items() if dim not in _OWN_AXES}
        numbers = np.arange(taken, taken := taken + math.prod(inner.values()))
        layers[name] = xr.DataArray(numbers.reshape(list(inner.values())), dims=list(inner))
    return layers


def layers(maps: xr.Dataset) -> Iterator[tuple[str, Hashable, dict[Hashable, int]]]:
    """Yield the label of each channel in the file, with its map and its place in that map."""
    for name in map_names(maps):
        units = maps[name].attrs.get("units", "1")
        for place in places({dim: size for dim, size in maps[name].sizes.items() if dim not in _OWN_AXES}):
            words = [str(name), *(f"{dim} {maps[dim].values[at]}" for dim, at in place.items())]
            yield " ".join(words) + f" ({units})" * (units != "1"), name, place


def places(sizes: Mapping[Hashable, int]) -> list[dict[Hashable, int]]:
    """Return every combination of indices."""
    return [dict(zip(sizes, index, strict=True)) for index in np.ndindex(*sizes.values())]


def sizes_of(data: xr.Dataset | xr.DataArray, *dims: str) -> dict[Hashable, int]:
    """Return the sizes of those of `dims` that `data` has, in that order."""
    return {dim: data.sizes[dim] for dim in dims if dim in data.dims}


def plain(value: object) -> Any:
    """Return `value` in the types of strict JSON, where NaN is text."""

    def convert(other: object) -> object:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else str(other)

    return json.loads(json.dumps(value, default=convert), parse_constant=str)
