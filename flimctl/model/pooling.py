"""Adding up pixels without overflow."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray


def pool_sum(
    array: xr.DataArray, factors: Mapping[Hashable, int], usable: xr.DataArray | None = None
) -> xr.DataArray:
    """Sum blocks of `factors` along the named dimensions, leaving out what is not `usable`.

    Blocks at the far edges may be smaller.
    """
    factors = {dim: factor for dim, factor in factors.items() if dim in array.dims}
    steps = [factors.get(dim, 1) for dim in array.dims]
    dtype = _sum_dtype(array, int(np.prod(list(factors.values()))))
    if array.chunks is None:
        where = None if usable is None else usable.variable.set_dims(dict(array.sizes)).values
        data = _pool(array.values, steps, dtype, where)
    else:
        data = _pool_lazily((array if usable is None else array.where(usable, 0)).data, steps, dtype)
    coords = {name: coord for name, coord in array.coords.items() if not set(coord.dims) & set(factors)}
    for dim, factor in factors.items():
        if dim in array.coords and array[dim].dtype.kind in "uif":
            coords[dim] = array[dim].coarsen({dim: factor}, boundary="pad").reduce(np.nanmean)
    return xr.DataArray(data, dims=array.dims, coords=coords, attrs=array.attrs, name=array.name)


def _sum_dtype(array: xr.DataArray, terms: int) -> np.dtype[Any]:
    dtype = array.dtype
    if dtype.kind == "u" and dtype.itemsize < 8:
        # Widening the sums of only a few pixels would take half the input's memory, mostly for nothing.
        may_stay = array.chunks is None and terms <= 4
        highest = int(array.values.max(initial=0)) if may_stay else np.iinfo(dtype).max
        return np.promote_types(dtype, np.min_scalar_type(min(highest * terms, 2**64 - 1)))
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def _pool_lazily(data: Any, steps: list[int], dtype: np.dtype[Any]) -> Any:
    """Pool a Dask array without ever holding much more than one of its chunks."""
    whole = tuple(axis for axis, step in enumerate(steps) if 1 < data.shape[axis] <= step)
    if whole:
        data = data.sum(whole, dtype=dtype, keepdims=True)
    steps = [min(step, size) for step, size in zip(steps, data.shape, strict=True)]
    data = data.rechunk(
        {axis: -(-data.chunksize[axis] // step) * step for axis, step in enumerate(steps) if step > 1}
    )
    chunks = [[-(-size // step) for size in sizes] for sizes, step in zip(data.chunks, steps, strict=True)]
    return data.map_blocks(_pool, steps, dtype, None, chunks=tuple(map(tuple, chunks)), dtype=dtype)


def _pool(
    data: NDArray[Any], steps: list[int], dtype: np.dtype[Any], where: NDArray[np.bool_] | None
) -> NDArray[Any]:
    shape = [-(-size // step) for size, step in zip(data.shape, steps, strict=True)]
    if all(step == 1 or size == 1 for size, step in zip(shape, steps, strict=True)):
        whole = tuple(axis for axis, step in enumerate(steps) if step > 1)
        return np.asarray(data.sum(whole, dtype=dtype, keepdims=True, where=True if where is None else where))
    # One strided add for each place in a block needs no temporary the size of the input.
    total = np.zeros_like(data, dtype, shape=shape)
    for offsets in np.ndindex(*np.minimum(steps, data.shape)):
        place = tuple(slice(offset, None, step) for offset, step in zip(offsets, steps, strict=True))
        target = total[tuple(slice(size) for size in data[place].shape)]
        np.add(
            target, data[place], out=target, casting="unsafe", where=True if where is None else where[place]
        )
    return total
