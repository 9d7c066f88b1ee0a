"""Adding up pixels without overflow."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

_SLAB_VALUES = 1 << 18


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
    # Slabs along the slowest axis keep the partial sums small, and in the processor's cache.
    order = sorted(range(data.ndim), key=lambda axis: (data.shape[axis] == 1, -abs(data.strides[axis])))
    total = np.empty_like(data, dtype, shape=shape)
    source, target, step = data.transpose(order), total.transpose(order), steps[order[0]]
    rows = max(_SLAB_VALUES // (step * source[0].size), 1)
    for first in range(0, len(target), rows):
        part = slice(first * step, (first + rows) * step)
        slab = source[part] if where is None else np.where(where.transpose(order)[part], source[part], 0)
        for at, axis in enumerate(order):
            slab = _pool_along(slab, at, steps[axis], dtype)
        target[first : first + rows] = slab
    return total


def _pool_along(data: NDArray[Any], axis: int, step: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    if step == 1:
        return data
    data = data.swapaxes(0, axis)
    total = data[::step].astype(dtype)
    for offset in range(1, min(step, len(data))):
        part = data[offset::step]
        np.add(total[: len(part)], part, out=total[: len(part)], casting="unsafe")
    return total.swapaxes(0, axis)
