"""Putting the maps of images and blocks together, on disk if they would not fit in memory."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import AnalysisError

type Place = Mapping[Hashable, int | slice]

# Beside large maps, variables up to this share of the limit stay in memory.
_SMALL_SHARE = 1 / 64


class Stack:
    """Maps of these `sizes`, which the first part to arrive describes. Over `limit_bytes`, they are lazy."""

    def __init__(self, sizes: Mapping[Hashable, int], limit_bytes: float = math.inf) -> None:
        self._sizes = sizes
        self._limit_bytes = limit_bytes
        self._frame = xr.Dataset()
        self._variables: dict[Hashable, tuple[tuple[Hashable, ...], Any, dict[Any, Any]]] = {}

    def put(self, place: Place, maps: xr.Dataset) -> None:
        """Enter one part. It has the dimensions that `place` slices, and lacks those that it indexes."""
        # Filling arrays holds the result once; concatenating would hold it twice.
        if not self._variables:
            self._allocate(place, maps)
        if set(maps.data_vars) != set(self._variables):
            raise AnalysisError(
                f"It returned {list(maps.data_vars)} after {list(self._variables)}. "
                "Every image needs the same variables."
            )
        for name, (dims, array, _) in self._variables.items():
            array[tuple(place.get(dim, slice(None)) for dim in dims)] = maps.variables[name].values

    def maps(self) -> xr.Dataset:
        """Return all that was entered, without the coordinates along `sizes`."""
        return self._frame.assign(
            {name: (dims, _as_data(array), attrs) for name, (dims, array, attrs) in self._variables.items()}
        )

    def _allocate(self, place: Place, maps: xr.Dataset) -> None:
        shared = {
            name: coord
            for name, coord in maps.coords.variables.items()
            if coord.ndim and not set(coord.dims) & set(place)
        }
        self._frame = xr.Dataset(coords=shared, attrs=maps.attrs)
        outer = [dim for dim, at in place.items() if isinstance(at, int)]
        parts = {name: maps.variables[name] for name in maps.data_vars}
        sizes = {
            name: {dim: self._sizes[dim] if dim in place else part.sizes[dim] for dim in (*outer, *part.dims)}
            for name, part in parts.items()
        }
        size_bytes = {name: math.prod(sizes[name].values()) * parts[name].dtype.itemsize for name in parts}
        is_large = sum(size_bytes.values()) > self._limit_bytes
        for name, part in parts.items():
            shape = tuple(sizes[name].values())
            if is_large and size_bytes[name] > _SMALL_SHARE * self._limit_bytes:
                array = _on_disk(shape, (1,) * len(outer) + part.shape, part.dtype)
            else:
                array = np.empty(shape, part.dtype)
            self._variables[name] = (tuple(sizes[name]), array, part.attrs)


def _on_disk(shape: tuple[int, ...], chunks: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return an array in a temporary folder, which is deleted along with it."""
    import dask
    import zarr

    folder = tempfile.mkdtemp(prefix="flimctl-maps-", dir=dask.config.get("temporary-directory", None))
    array = zarr.create_array(
        folder,
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True, "read_missing_chunks": False},
    )
    weakref.finalize(array.store, shutil.rmtree, folder, ignore_errors=True)
    return array


def _as_data(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    import dask.array

    return dask.array.from_array(array, array.chunks, name=False, meta=np.empty(0, array.dtype))
