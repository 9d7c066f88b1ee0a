"""Putting placed tiles together, one block of the mosaic at a time."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.model.status import Status

type Array = NDArray[Any]

# A sum of float32 weights must not overflow.
_LEAST_SD = 1e-12


def blend(
    tiles: Iterable[tuple[xr.Dataset, NDArray[np.intp]]], like: xr.Dataset, shape: tuple[int, int]
) -> dict[Hashable, Array]:
    """Return each map of a block, from tiles with the place of their first pixel in it.

    A map that has an ``_sd`` is weighted by its inverse variance, counts fade towards a tile's edge, and
    any other map is weighted by photons. Every map ends in (y, x), as in `like`.
    """
    blended = [name for name in like.data_vars if name != "status" and not _is_deviation(name, like)]
    totals, weights = (
        {name: np.zeros((*like[name].shape[:-2], *shape), np.float32) for name in blended} for _ in range(2)
    )
    rank = np.full((*like["status"].shape[:-2], *shape), np.inf, np.float32) if "status" in like else None
    for tile, corner in tiles:
        size = (tile.sizes["y"], tile.sizes["x"])
        low, high = corner.clip(min=0), np.minimum(corner + size, shape)
        there: Any = (..., *map(slice, low, high, strict=True))
        here: Any = (..., *map(slice, low - corner, high - corner, strict=True))
        for name in blended:
            values, weight = tile[name].values[here], _weight(name, tile, size, here)
            known = np.isfinite(values) & np.isfinite(weight)
            np.add(totals[name][there], weight * values, out=totals[name][there], where=known)
            np.add(weights[name][there], weight, out=weights[name][there], where=known)
        if rank is not None:
            status = tile["status"].values[here]
            # Any status with an answer goes before those without.
            np.minimum(
                rank[there], np.where(status == Status.EXTRAPOLATED, np.float32(0.5), status), out=rank[there]
            )
    maps: dict[Hashable, Array] = {}
    for name in blended:
        weights[name][weights[name] == 0] = np.nan
        maps[name] = totals[name] / weights[name]
        if f"{name}_sd" in like:
            maps[f"{name}_sd"] = 1 / np.sqrt(weights[name])
    if rank is not None:
        codes = np.select([rank == 0.5, rank == np.inf], [Status.EXTRAPOLATED, Status.MASKED], rank)
        maps["status"] = codes.astype(like["status"].dtype)
    return {name: maps[name] for name in like.data_vars}


def _is_deviation(name: Hashable, like: xr.Dataset) -> bool:
    return str(name).endswith("_sd") and str(name).removesuffix("_sd") in like


def _weight(name: Hashable, tile: xr.Dataset, size: tuple[int, int], here: Any) -> Array:
    if f"{name}_sd" in tile:
        return np.asarray(1 / np.maximum(tile[f"{name}_sd"].values[here], _LEAST_SD) ** 2)
    if name in ("photons", "intensity") or tile[name].attrs.get("units") == "counts" or "photons" not in tile:
        return np.asarray(_fading(size)[here])
    return np.asarray(np.maximum(tile["photons"].values[here], 1e-3))


@cache
def _fading(size: tuple[int, int]) -> Array:
    ramps = (np.minimum(np.arange(1, side + 1), np.arange(side, 0, -1)).astype(np.float32) for side in size)
    return np.outer(*ramps)
