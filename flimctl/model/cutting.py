"""Cutting lazy counts into pieces that fit in memory, along the edges of their chunks."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

type Region = dict[Hashable, slice]

# Small chunks are merged to save overhead, but never into fewer pieces than a cluster can share.
_ENOUGH_PIECES = 64


def memory_limit_bytes() -> int:
    """Return the size up to which an image, or a result, is held in memory at once."""
    import dask
    from dask.utils import parse_bytes

    return 2 * int(parse_bytes(dask.config.get("array.chunk-size")))


def cut(counts: xr.DataArray, dims: Sequence[Hashable]) -> list[Region]:
    """Return regions that tile those of `dims` that lazy counts have. All but the last are of one size."""
    sizes = {dim: max(counts.chunksizes[dim]) for dim in counts.dims if dim in dims}
    limit = memory_limit_bytes()

    def piece_bytes() -> int:
        return math.prod({**counts.sizes, **sizes}.values()) * int(counts.dtype.itemsize)

    for dim in reversed(sizes):
        merged = int(min(limit / 4, counts.nbytes / _ENOUGH_PIECES) // piece_bytes())
        sizes[dim] = min(sizes[dim] * max(merged, 1), counts.sizes[dim])
    # Chunks that hold few delays of many pixels are read several times, which is better than all at once.
    if math.prod(counts.data.chunksize) * counts.dtype.itemsize <= limit:
        for dim in sizes:
            sizes[dim] = max(sizes[dim] // math.ceil(piece_bytes() / limit), 1)
    along = (
        [slice(start, min(start + size, counts.sizes[dim])) for start in range(0, counts.sizes[dim], size)]
        for dim, size in sizes.items()
    )
    return [dict(zip(sizes, slices, strict=True)) for slices in itertools.product(*along)]


def thinned(sizes: Mapping[Hashable, int], most_pixels: float) -> Region:
    """Return the region that takes every n-th pixel of an image, to leave about `most_pixels`."""
    dims = [dim for dim in ("y", "x") if sizes.get(dim, 1) > 1]
    excess = math.prod(sizes[dim] for dim in dims) / most_pixels
    # An odd step does not fall into step with a sensor's columns.
    return {dim: slice(None, None, math.ceil(excess ** (1 / len(dims))) | 1) for dim in dims if excess > 1}
