"""Applying an analysis to data of any shape: image by image, and large lazy images block by block."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cache, partial
from typing import Any, overload

import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.checking import maps_from, naming, prepared
from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.analysis.provenance import provenance
from flimctl.analysis.stack import Stack
from flimctl.errors import AnalysisError, FlimctlWarning
from flimctl.io.layers import places
from flimctl.io.read import read
from flimctl.model.cutting import Region, cut, memory_limit_bytes
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.model.ragged import padded, trimmed
from flimctl.parallel import active_client, each, progress

type Index = dict[Hashable, int]
type Notes = list[tuple[Index, str]]
"""Warnings, each with the image that it is about."""

_MAX_NOTES = 4


@overload
def analyze(data: list[Any], analysis: AnalysisLike = ..., /, **settings: object) -> list[xr.Dataset]: ...
@overload
def analyze(data: object, analysis: AnalysisLike = ..., /, **settings: object) -> Any: ...
def analyze(
    data: object, analysis: AnalysisLike = "lsq", /, **settings: object
) -> xr.Dataset | list[xr.Dataset]:
    """Return the maps that an analysis makes of `data`.

    Lazy data is read a piece at a time, on the active Dask cluster if there is one. Its maps are computed
    at once; large ones are kept in a temporary folder, and are Dask-backed.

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
    with naming(configured):
        by_channel = _prepared(configured, sources)
        results = [_apply(configured, by_channel, source) for source in sources]
    for maps in results:
        if "warning" in maps.attrs:
            warnings.warn(maps.attrs["warning"], FlimctlWarning, stacklevel=2)
    return results if isinstance(data, list) else results[0]


def apply(analysis: Analysis, data: Decays) -> xr.Dataset:
    """Run `analysis` on each image of `data`, and return the stacked maps with their provenance."""
    with naming(analysis):
        return _apply(analysis, _prepared(analysis, [data]), data)


def as_decays(source: object) -> Decays:
    """Return the decays of anything that `analyze` takes."""
    if isinstance(source, Photons):
        return source.histogram()
    return source if isinstance(source, Decays) else read(source)


def _looped(analysis: Analysis, data: Decays) -> Index:
    return {
        dim: size for dim, size in data.pixel_sizes.items() if dim not in ("y", "x", *analysis.whole_dims)
    }


def _prepared(analysis: Analysis, sources: list[Decays]) -> Callable[[int], Analysis]:
    """Return the analysis to apply to each channel, by its position."""

    def images(channel: int) -> Iterator[Decays]:
        chosen = [
            (data, place)
            for data in sources
            for place in places(_looped(analysis, data))
            if place.get("channel", 0) == channel
        ]
        for data, place in progress(chosen, len(chosen), "image"):
            yield data.isel(place) if place else data

    return cache(lambda channel: prepared(analysis, images(channel)))


def _apply(analysis: Analysis, by_channel: Callable[[int], Analysis], data: Decays) -> xr.Dataset:
    looped = _looped(analysis, data)
    channels = [by_channel(channel) for channel in range(looped.get("channel", 1))]
    if data.counts.chunks is None:
        maps, notes = _by_image(channels, data)
    elif _needs_blocks(analysis, data, math.prod(looped.values())):
        maps, notes = _by_block(channels, data)
    else:
        maps, notes = _by_piece(channels, data)
    if (acquired := data.counts.coords.get("acquired")) is not None:
        notes = [(place, text) for place, text in notes if acquired.isel(place, missing_dims="ignore").any()]
        maps.attrs.pop("warning", None)
    maps = trimmed(maps)
    maps.attrs = maps.attrs | provenance(analysis, data) | _warning(notes)
    missing = {
        name: coord
        for name, coord in data.counts.coords.variables.items()
        if name not in maps.variables and set(coord.dims) <= set(looped)
    }
    return maps.assign_coords(missing) if missing else maps


def _warning(notes: Notes) -> dict[str, str]:
    lines = [
        f"At {', '.join(f'{dim} {at}' for dim, at in place.items())}: {text}" if place else text
        for place, text in sorted(notes, key=lambda note: list(note[0].values()))
    ]
    more = [f"And so at {len(lines) - _MAX_NOTES} more images."] * (len(lines) > _MAX_NOTES)
    return {"warning": "\n".join(lines[:_MAX_NOTES] + more)} if lines else {}


def _noted(place: Index, maps: xr.Dataset) -> Notes:
    return [(place, maps.attrs["warning"])] if "warning" in maps.attrs else []


def _by_image(channels: list[Analysis], data: Decays) -> tuple[xr.Dataset, Notes]:
    """Analyse data in memory."""
    if not (looped := _looped(channels[0], data)):
        maps = maps_from(channels[0], "analyze", data)
        return maps, _noted({}, maps)
    stack, indices, notes = Stack(looped), places(looped), []
    for place in progress(indices, len(indices), "image"):
        analysis = channels[place.get("channel", 0)]
        maps = padded(maps_from(analysis, "analyze", data.isel(place)), analysis.max_sizes)
        stack.put(place, maps)
        notes += _noted(place, maps)
    return stack.maps(), notes


def _by_piece(channels: list[Analysis], data: Decays) -> tuple[xr.Dataset, Notes]:
    """Analyse lazy data in pieces that hold whole images."""
    if not (looped := _looped(channels[0], data)):
        return next(each([(partial(_by_image, channels), data)]))
    regions = cut(data.counts, list(looped))
    done = each(
        (partial(_by_image, channels[region.get("channel", slice(1))]), data.isel(region))
        for region in regions
    )
    stack, notes = Stack(looped, memory_limit_bytes()), []
    for region, (maps, own) in zip(regions, progress(done, len(regions), "piece"), strict=True):
        stack.put(region, maps)
        notes += [({dim: at + region[dim].start for dim, at in place.items()}, text) for place, text in own]
    return stack.maps(), notes


def _needs_blocks(analysis: Analysis, data: Decays, images: int) -> bool:
    """Tell whether to cut images up: to fit them in memory, or to share a single one among workers."""
    if analysis.halo() is None or not {"y", "x"} & set(data.counts.dims):
        return False
    is_shared = images == 1 and data.counts.data.npartitions > 1 and active_client() is not None
    return is_shared or data.counts.nbytes / images > memory_limit_bytes()


def _by_block(channels: list[Analysis], data: Decays) -> tuple[xr.Dataset, Notes]:
    """Analyse lazy data in blocks of pixels."""
    looped = _looped(channels[0], data)
    stack, indices, notes = None, places(looped), []
    for place in progress(indices, len(indices), "image"):
        analysis, image = channels[place.get("channel", 0)], data.isel(place)
        if isinstance(analysis, PixelAnalysis):
            # What is estimated for the whole image is settled first, so every block gets the same.
            whole: Any = analysis.setup(image)
            work: Callable[[Any], xr.Dataset] = partial(maps_from, analysis, "maps_of")
        else:
            whole, work = image, partial(maps_from, analysis, "analyze")
        sizes = {dim: size for dim, size in whole.counts.sizes.items() if dim in ("y", "x")}
        stack = stack or Stack(looped | sizes, memory_limit_bytes())
        regions, halo = cut(whole.counts, list(sizes)), analysis.halo() or 0
        done = each(
            (partial(_inner_maps, work, region, halo), whole.isel(_widened(region, halo)))
            for region in regions
        )
        texts: dict[str, None] = {}
        for region, maps in zip(regions, progress(done, len(regions), "block"), strict=True):
            stack.put({**place, **region}, maps)
            texts |= {text: None for _, text in _noted(place, maps)}
        if isinstance(analysis, PixelAnalysis) and (text := analysis.advice(image, stack.maps().isel(place))):
            texts[text] = None
        notes += [(place, text) for text in texts]
    assert stack
    coords = whole.counts.coords.variables
    along = {name: coord for name, coord in coords.items() if set(coord.dims) & set(sizes)}
    return stack.maps().assign_coords(along), notes


def _widened(region: Region, halo: int) -> Region:
    return {dim: slice(max(part.start - halo, 0), part.stop + halo) for dim, part in region.items()}


def _inner_maps(work: Callable[[Any], xr.Dataset], region: Region, halo: int, block: Any) -> xr.Dataset:
    """Return the maps of a block without its halo."""
    maps = work(block)
    sizes: Mapping[Hashable, int] = {dim: block.counts.sizes[dim] for dim in region}
    if any(maps.sizes.get(dim) != size for dim, size in sizes.items()):
        raise AnalysisError(
            f"An analysis with a halo must keep each pixel, but it made {dict(maps.sizes)} of {sizes}. "
            "Let its halo() return None."
        )
    starts = {dim: min(part.start, halo) for dim, part in region.items()}
    return maps.isel(
        {dim: slice(starts[dim], starts[dim] + part.stop - part.start) for dim, part in region.items()}
    )
