"""Adding up the pixels of each region of a label image."""

from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.model.maps import Map

_BLOCK_VALUES = 1 << 20


class Regions:
    """The regions of an image of whole numbers, in which 0 is no region."""

    def __init__(self, labels: xr.DataArray) -> None:
        values = labels.values
        if values.dtype.kind not in "buif" or not ((values >= 0) & (values == np.round(values))).all():
            raise InputError("Labels must be whole numbers, with 0 for pixels outside every region.")
        self._dims = labels.dims
        inside = np.flatnonzero(values)
        if inside.size == 0:
            raise InputError("The labels are all 0, so there is no region. Check the threshold or the image.")
        inside = inside[np.argsort(values.flat[inside], kind="stable")]
        self._pixels = np.unravel_index(inside, values.shape)
        self.labels, self._region = np.unique(values.flat[inside].astype(np.int64), return_inverse=True)

    def sum(
        self, array: xr.DataArray, usable: xr.DataArray | None, frames: Map | None = None
    ) -> xr.DataArray:
        """Return the sums along ``x``, without what is not `usable`. Given `frames`, undo their pile-up."""
        if array.chunks and (outer := [dim for dim in array.dims if dim not in (*self._dims, "delay")]):
            # A stored stack may not fit in memory, but each of its images does.
            def part(value: Any, at: int) -> Any:
                return (
                    value.isel({outer[0]: at}, missing_dims="ignore")
                    if isinstance(value, xr.DataArray)
                    else value
                )

            parts = [
                self.sum(part(array, at), part(usable, at), part(frames, at))
                for at in range(array.sizes[outer[0]])
            ]
            return xr.concat(parts, outer[0], coords="different", compat="equals")
        others = [dim for dim in array.dims if dim not in self._dims]
        dtype = np.float64 if array.dtype.kind == "f" or frames is not None else np.int64
        sums = np.zeros((self.labels.size, *(array.sizes[dim] for dim in others)), dtype)
        array = array.compute()

        def chosen(value: xr.DataArray, block: slice) -> np.ndarray:
            spread = value.variable.set_dims(dict(array.sizes)).transpose(*self._dims, *others).values
            return np.asarray(spread[tuple(axis[block] for axis in self._pixels)])

        size = max(1, _BLOCK_VALUES // sums[0].size)
        for start in range(0, self._region.size, size):
            block = slice(start, start + size)
            values = chosen(array, block)
            if frames is not None:
                values = _unbiased_photons(
                    values, chosen(frames, block) if isinstance(frames, xr.DataArray) else frames
                )
            if usable is not None:
                values = np.where(chosen(usable, block), values, 0)
            present, first = np.unique(self._region[block], return_index=True)
            sums[present] += np.add.reduceat(values, first, dtype=dtype)
        coords = {
            name: coord for name, coord in array.coords.items() if not set(coord.dims) & set(self._dims)
        }
        return xr.DataArray(sums, dims=("x", *others), coords=coords | {"x": self.labels})


def _unbiased_photons(recorded: np.ndarray, frames: np.ndarray | float) -> np.ndarray:
    """Return −F ln(1 − recorded/F), with half a frame added so that a sum of many has no bias."""
    return np.asarray(-frames * np.log1p(recorded / -(frames + 0.5)))
