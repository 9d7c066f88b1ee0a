"""Results whose size differs from image to image, such as one with a row for each species found."""

from collections.abc import Mapping

import numpy as np
import xarray as xr


def padded(maps: xr.Dataset, max_sizes: Mapping[str, int]) -> xr.Dataset:
    """Return the maps filled up with NaN, so that they stack with any others."""
    if not max_sizes:
        return maps
    widths = {dim: (0, size - maps.sizes[dim]) for dim, size in max_sizes.items()}
    return maps.pad(widths, keep_attrs=True).assign_attrs(ragged=" ".join(max_sizes))


def trimmed(maps: xr.Dataset) -> xr.Dataset:
    """Return padded maps without what is NaN in every image."""
    for dim in maps.attrs.pop("ragged", "").split():
        # Reading the smallest variable leaves lazy maps on the disk.
        own = (values for values in maps.data_vars.values() if dim in values.dims)
        smallest = min(own, key=lambda values: values.size)
        used = smallest.notnull().any([other for other in smallest.dims if other != dim]).values
        maps = maps.isel({dim: slice(np.flatnonzero(used).max(initial=-1) + 1)})
    return maps
