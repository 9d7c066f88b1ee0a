"""Applying an analysis to data of any shape, one image at a time."""

import warnings
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, overload

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import AnalysisLike, configure, identity
from flimctl.analysis.provenance import provenance
from flimctl.errors import AnalysisError, FlimctlWarning
from flimctl.io.read import read
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.model.ragged import padded, trimmed

_MAX_NOTES = 4


@overload
def analyze(data: list[Any], analysis: AnalysisLike = ..., /, **settings: object) -> list[xr.Dataset]: ...
@overload
def analyze(data: object, analysis: AnalysisLike = ..., /, **settings: object) -> Any: ...
def analyze(
    data: object, analysis: AnalysisLike = "lsq", /, **settings: object
) -> xr.Dataset | list[xr.Dataset]:
    """Return the maps that an analysis makes of `data`.

    Parameters
    ----------
    data
        `Decays`, `Photons`, a stored run, or the path of a file. A list gives a list of results, and
        a global fit then spans them all.
    analysis
        The name of an installed analysis, or an `Analysis` class or instance.
    **settings
        The analysis's settings.
    """
    configured = configure(analysis, **settings)
    sources = [as_decays(source) for source in (data if isinstance(data, list) else [data])]
    prepared = _prepared(configured, sources)
    results = [_apply(configured, prepared, source) for source in sources]
    for maps in results:
        if "warning" in maps.attrs:
            warnings.warn(maps.attrs["warning"], FlimctlWarning, stacklevel=2)
    return results if isinstance(data, list) else results[0]


def apply(analysis: Analysis, data: Decays) -> xr.Dataset:
    """Run `analysis` on each image of `data`, and return the stacked maps with their provenance."""
    return _apply(analysis, _prepared(analysis, [data]), data)


def as_decays(source: object) -> Decays:
    """Return the decays of anything that `analyze` takes."""
    if isinstance(source, Photons):
        return source.histogram()
    return source if isinstance(source, Decays) else read(source)


def _looped(analysis: Analysis, data: Decays) -> dict[Hashable, int]:
    return {
        dim: size for dim, size in data.pixel_sizes.items() if dim not in ("y", "x", *analysis.whole_dims)
    }


def _places(sizes: dict[Hashable, int]) -> list[dict[Hashable, int]]:
    return [dict(zip(sizes, index, strict=True)) for index in np.ndindex(*sizes.values())]


def _prepared(analysis: Analysis, sources: list[Decays]) -> Callable[[int], Analysis]:
    """Return the analysis to apply to each channel, by its position."""

    @cache
    def for_channel(channel: int) -> Analysis:
        return analysis.prepare(
            (data.isel(place) if place else data).load()
            for data in sources
            for place in _places(_looped(analysis, data))
            if place.get("channel", 0) == channel
        )

    return for_channel


def _apply(analysis: Analysis, prepared: Callable[[int], Analysis], data: Decays) -> xr.Dataset:
    looped = _looped(analysis, data)
    maps = _stacked(prepared, data, looped) if looped else _one_image(prepared(0), data)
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


def _stacked(prepared: Callable[[int], Analysis], data: Decays, looped: dict[Hashable, int]) -> xr.Dataset:
    shape = tuple(looped.values())
    stack = xr.Dataset()
    notes: list[str] = []
    for number, place in enumerate(tqdm(_places(looped), unit="image", delay=2, disable=None)):
        analysis = prepared(place.get("channel", 0))
        maps = padded(_one_image(analysis, data.isel(place)), analysis.max_sizes)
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
            values.data[tuple(place.values())] = maps[name].values
        if "warning" in maps.attrs:
            where = ", ".join(f"{dim} {at}" for dim, at in place.items())
            notes.append(f"At {where}: {maps.attrs['warning']}")
    if notes:
        more = [f"And so at {len(notes) - _MAX_NOTES} more images."] * (len(notes) > _MAX_NOTES)
        stack.attrs["warning"] = "\n".join(notes[:_MAX_NOTES] + more)
    return trimmed(stack)
