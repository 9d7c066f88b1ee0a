"""Applying an analysis to data of any shape, one image at a time."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import AnalysisLike, configure, identity
from flimctl.analysis.provenance import provenance
from flimctl.errors import AnalysisError, FlimctlWarning
from flimctl.io.read import read
from flimctl.model.decays import Decays


def analyze(data: Any, analysis: AnalysisLike = "lsq", /, **settings: object) -> xr.Dataset:
    """Return the maps that an analysis makes of `data`.

    Parameters
    ----------
    data
        `Decays`, a stored run, or the path of a file.
    analysis
        The name of an installed analysis, or an `Analysis` class or instance.
    **settings
        The analysis's settings.
    """
    configured = configure(analysis, **settings)
    maps = apply(configured, data if isinstance(data, Decays) else read(data))
    if "warning" in maps.attrs:
        warnings.warn(maps.attrs["warning"], FlimctlWarning, stacklevel=2)
    return maps


def apply(analysis: Analysis, data: Decays) -> xr.Dataset:
    """Run `analysis` on each image of `data`, and return the stacked maps with their provenance."""
    whole = ("y", "x", *analysis.whole_dims)
    looped = {dim: size for dim, size in data.pixel_sizes.items() if dim not in whole}
    maps = _stacked(analysis, data, looped) if looped else _one_image(analysis, data)
    maps.attrs = provenance(analysis, data) | maps.attrs
    missing = {
        name: coord
        for name, coord in data.counts.coords.variables.items()
        if name not in maps.variables and set(coord.dims) <= set(looped)
    }
    return maps.assign_coords(missing) if missing else maps


def _one_image(analysis: Analysis, image: Decays) -> xr.Dataset:
    maps: object = analysis.analyze(image.load())
    if not isinstance(maps, xr.Dataset):
        name, _ = identity(type(analysis))
        raise AnalysisError(f"The analysis {name!r} returned a {type(maps).__name__}, not an xarray.Dataset.")
    return maps


def _stacked(analysis: Analysis, data: Decays, looped: dict[Hashable, int]) -> xr.Dataset:
    shape = tuple(looped.values())
    stack = xr.Dataset()
    notes: dict[str, None] = {}
    images = tqdm(np.ndindex(shape), total=int(np.prod(shape)), unit="image", delay=2, disable=None)
    for number, index in enumerate(images):
        place = dict(zip(looped, index, strict=True))
        maps = _one_image(analysis, data.isel(place))
        if number == 0:
            # Filling one array holds the result once; concatenating would hold it twice.
            shared = {name: coord.variable for name, coord in maps.coords.items() if coord.ndim}
            stack = xr.Dataset(coords=shared, attrs=maps.attrs)
            for name, first in maps.data_vars.items():
                stack[name] = (
                    (*looped, *first.dims),
                    np.empty(shape + first.shape, first.dtype),
                    first.attrs,
                )
        for name, values in stack.data_vars.items():
            values.data[index] = maps[name].values
        if "warning" in maps.attrs and len(notes) < 5:
            where = ", ".join(f"{dim} {at}" for dim, at in place.items())
            notes[f"At {where}: {maps.attrs['warning']}"] = None
    if notes:
        stack.attrs["warning"] = "\n".join(notes)
    return stack
