"""Quantities that are one number for the whole image, or a map of it."""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from flimctl.errors import InputError

type Map = float | xr.DataArray
"""A number that applies everywhere, or a DataArray that broadcasts by dimension name."""


def check_map(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a `Map`. NaN in a DataArray marks a pixel where the value is unknown."""
    if isinstance(value, xr.DataArray):
        wrong = positive and bool((value.values <= 0).any())
    elif isinstance(value, Real):
        wrong = not np.isfinite(float(value)) or (positive and value <= 0)
    else:
        raise InputError(
            f"{name} must be a number or an xarray.DataArray with named dimensions, "
            f"not a {type(value).__name__}. Wrap an image as xarray.DataArray(image, dims=('y', 'x'))."
        )
    if wrong:
        raise InputError(f"{name} must be {'positive' if positive else 'finite'}, but it is {value!r:.80}.")


def check_fits(name: str, value: xr.DataArray, sizes: Mapping[Hashable, int]) -> None:
    """Refuse a map whose dimensions are not among `sizes`."""
    if any(sizes.get(dim) != size for dim, size in value.sizes.items()):
        raise InputError(
            f"{name} has dimensions {dict(value.sizes)}, which do not match the data's {dict(sizes)}. "
            "Give one with the same names and sizes."
        )


def flatten_map(value: Map, sizes: Mapping[Hashable, int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return one value for each pixel of `sizes`, in order, or a single one that they all share."""
    if not isinstance(value, xr.DataArray) or value.ndim == 0:
        return np.full(1, value, dtype)
    spread = value.variable if value.dims == tuple(sizes) else value.variable.set_dims(dict(sizes))
    return np.require(spread.values, dtype, ["C", "W"]).reshape(-1)
