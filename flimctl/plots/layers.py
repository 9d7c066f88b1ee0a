"""Any analysis's result as flat images, whatever its variables are called."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError, suggest
from flimctl.model.decays import DIMS
from flimctl.model.pooling import pool_sum

type Layers = dict[str, xr.DataArray]

STACK_DIMS = tuple(dim for dim in DIMS if dim not in ("y", "x", "delay"))
_LIFETIMES = ("tau_intensity", "tau", "tau_phase", "tau_phase_1")
_NOT_ANSWERS = ("photons", "intensity", "status")
_MOST_ENTRIES = 16


def one_image(maps: object) -> xr.Dataset:
    """Return a result in memory, or refuse one that has several images."""
    if not isinstance(maps, xr.Dataset):
        raise InputError(f"A {type(maps).__name__} is not a result. Give what flimctl.analyze returns.")
    for dim in STACK_DIMS:
        if maps.sizes.get(dim, 1) > 1:
            remedy = ", or join the tiles with flimctl.stitch" * (dim == "position")
            raise InputError(
                f"This result has {maps.sizes[dim]} images along {dim!r}. "
                f"Choose one with .isel({dim}=0){remedy}."
            )
    return maps.isel(dict.fromkeys(STACK_DIMS, 0), missing_dims="ignore").compute()


def flattened(maps: xr.Dataset) -> Layers:
    """Return the numeric variables of one image, with a number for each component: ``tau_1``, ``tau_2``."""
    flat: Layers = {}
    for name, values in maps.data_vars.items():
        extra = {dim: size for dim, size in values.sizes.items() if dim not in ("y", "x")}
        if values.dtype.kind in "buif" and math.prod(extra.values()) <= _MOST_ENTRIES:
            for index in np.ndindex(*extra.values()):
                own = values.variable.isel(dict(zip(extra, index, strict=True)))
                numbered = "_".join([str(name), *(str(at + 1) for at in index)])
                flat[numbered] = xr.DataArray(own, name=numbered)
    return flat


def layers_of(maps: xr.Dataset) -> Layers:
    """Return those of one image's variables that have the result's pixels, as (y, x)."""
    dims = {"y", "x"} & set(maps.dims)
    return {
        name: values.expand_dims([dim for dim in ("y", "x") if dim not in dims]).transpose("y", "x")
        for name, values in flattened(maps).items()
        if set(values.dims) == dims
    }


def main_name(layers: Layers, wanted: str | None = None) -> str:
    """Return the layer that is `wanted`, or else the one that best stands for the result."""
    if wanted is not None and wanted not in layers:
        raise InputError(f"The result has no map {wanted!r}. {suggest(wanted, layers)}")
    if not layers:
        raise InputError("The result holds no map of numbers to show.")
    answers = [name for name in layers if name not in _NOT_ANSWERS]
    timed = [name for name in answers if layers[name].attrs.get("units") == "ns"]
    return next(name for name in (wanted, *_LIFETIMES, *timed, *answers, *layers) if name in layers)


def check_limits(limits: tuple[float, float] | None) -> None:
    """Refuse anything but the ends of a colour bar, or None."""
    values = np.array(limits, object)
    are_numbers = values.shape == (2,) and all(isinstance(end, Real) for end in values)
    if limits is not None and not (are_numbers and -np.inf < limits[0] < limits[1] < np.inf):
        raise InputError(f"limits is {limits!r:.80}. Give (lowest, highest).")


def light_of(layers: Layers) -> NDArray[np.float32]:
    """Return the photons of each pixel, or ones if the result does not tell."""
    for name in ("intensity", "photons"):
        if name in layers:
            return np.nan_to_num(layers[name].values.astype(np.float32), posinf=0).clip(min=0)
    return np.ones(next(iter(layers.values())).shape, np.float32)


def label_of(layer: xr.DataArray) -> str:
    """Return a layer's name with its unit."""
    units = layer.attrs.get("units", "1")
    return f"{layer.name}" if units in ("1", "") else f"{layer.name} ({units})"


def reduced(layers: Layers, names: Iterable[str], factor: int) -> Layers:
    """Return means over squares of pixels. Counts are averaged plainly, and the rest by photons."""
    if factor == 1:
        return {name: layers[name].astype(np.float32) for name in names}
    light = light_of(layers) + np.float32(1e-6)

    def mean(layer: xr.DataArray) -> xr.DataArray:
        known = np.isfinite(layer.values)
        weight = known * (np.float32(1) if layer.attrs.get("units") == "counts" else light)
        total, weights = (
            pool_sum(layer.copy(data=part), {"y": factor, "x": factor})
            for part in (np.where(known, layer.values, 0) * weight, weight)
        )
        with np.errstate(invalid="ignore"):
            return total.copy(data=(total.values / weights.values).astype(np.float32))

    return {name: mean(layers[name]) for name in names}


def binned_shape(shape: tuple[int, ...], factor: int) -> tuple[int, ...]:
    """Return the shape of an image after binning, which keeps partial squares at the edges."""
    return tuple(-(-size // factor) for size in shape)


def factor_for(shape: tuple[int, ...], most_pixels: float) -> int:
    """Return the least binning that leaves an image about this many pixels at most."""
    factor = max(math.ceil(math.sqrt(math.prod(shape) / most_pixels)), 1)
    while factor < max(shape) and math.prod(binned_shape(shape, factor)) > 1.05 * most_pixels:
        factor += 1
    return factor


def resampled(values: NDArray[Any], shape: tuple[int, ...], step: float) -> NDArray[Any]:
    """Return the nearest value for each pixel of `shape`, whose pixels are `step` of these wide."""
    if values.shape == shape and step == 1:
        return values
    rows, columns = (
        np.minimum(((np.arange(size) + 0.5) * step).astype(int), own - 1)
        for size, own in zip(shape, values.shape, strict=True)
    )
    return values[np.ix_(rows, columns)]
