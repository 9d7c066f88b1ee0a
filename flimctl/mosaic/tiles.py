"""The tiles of a mosaic as stitching takes them: checked, and read only when needed."""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from flimctl.errors import InputError

PLANE_DIMS = ("time", "channel", "z")

type Plane = Mapping[Hashable, int]


class Tiles:
    """Results of one shape, as a list or along ``position``.

    Attributes
    ----------
    first
        The first tile's maps, which may be lazy.
    planes
        The size of each dimension that is stitched one entry at a time.
    """

    def __init__(self, tiles: xr.Dataset | Sequence[xr.Dataset], flat_field: ArrayLike | None) -> None:
        if isinstance(tiles, xr.Dataset):
            whole = tiles
            tiles = [
                whole.isel(position=at, missing_dims="ignore") for at in range(whole.sizes.get("position", 1))
            ]
        self._tiles = list(tiles) if isinstance(tiles, Sequence) else []
        if not self._tiles or not all(isinstance(tile, xr.Dataset) for tile in self._tiles):
            raise InputError(
                "stitch takes the result of a mosaic, or a list of results. Analyse the tiles first."
            )
        own = self._tiles[0]
        self._names = [name for name, values in own.data_vars.items() if {"y", "x"} <= set(values.dims)]
        self._light = next((name for name in ("intensity", "photons") if name in self._names), "")
        if not self._light:
            raise InputError("Tiles are registered on a map of 'photons' along y and x, and these have none.")
        for number, tile in enumerate(self._tiles):
            if any(
                name not in tile or dict(tile[name].sizes) != dict(own[name].sizes) for name in self._names
            ):
                raise InputError(f"Tile {number} differs from the first in its maps or their sizes.")
        self.shape = (own.sizes["y"], own.sizes["x"])
        self.planes: dict[Hashable, int] = {
            dim: own.sizes[dim] for dim in PLANE_DIMS if dim in own[self._light].dims
        }
        self._flat_field = self._checked(flat_field)
        self.first = self._maps(own)

    def _checked(self, flat_field: Any) -> xr.Variable[Any, Any] | None:
        if flat_field is None:
            return None
        flat = flat_field.transpose(..., "y", "x") if isinstance(flat_field, xr.DataArray) else flat_field
        if np.shape(flat) != self.shape:
            raise InputError(f"flat_field has shape {np.shape(flat)}, but a tile has {self.shape}.")
        if self._light == "intensity":
            raise InputError("These tiles were corrected by their calibration already. Leave out flat_field.")
        return xr.Variable(("y", "x"), np.where(np.asarray(flat) > 0, flat, np.nan).astype(np.float32))

    def __len__(self) -> int:
        return len(self._tiles)

    def positions_um(self, given: ArrayLike | None) -> NDArray[np.float64]:
        """Return (tile, 2): the given positions, or else those that the tiles recorded."""
        if given is None:
            if not all("stage_y" in tile.coords and "stage_x" in tile.coords for tile in self._tiles):
                raise InputError(
                    "These tiles do not say where they lie. Give positions_um, a (y, x) for each."
                )
            given = [(float(tile["stage_y"]), float(tile["stage_x"])) for tile in self._tiles]
        with contextlib.suppress(ValueError, TypeError):
            if (positions_um := np.asarray_chkfinite(given, float)).shape == (len(self), 2):
                return positions_um
        raise InputError(f"positions_um needs a finite (y, x) for each of the {len(self)} tiles.")

    def _maps(self, tile: xr.Dataset) -> xr.Dataset:
        maps = tile[self._names].reset_coords(drop=True).transpose(..., "y", "x")
        if self._flat_field is not None:
            maps["intensity"] = maps["photons"].copy(data=(maps["photons"].variable / self._flat_field).data)
        return maps.drop_vars(["y", "x"], errors="ignore")

    def was_taken(self, number: int, plane: Plane) -> bool:
        """Return False for an image that a run never reached."""
        acquired = self._tiles[number].coords.get("acquired")
        return acquired is None or bool(acquired.isel(plane, missing_dims="ignore"))

    def load(self, number: int, plane: Plane) -> xr.Dataset:
        """Return one tile's maps in memory."""
        return self._maps(self._tiles[number].isel(plane)).compute()

    def intensity(self, number: int, time: Plane) -> NDArray[np.float32]:
        """Return one tile's light at one time, added over channels and heights."""
        maps = self._maps(self._tiles[number].isel(time))
        light = maps["intensity" if "intensity" in maps else "photons"]
        return np.asarray(light.data.sum(axis=tuple(range(light.ndim - 2))), np.float32)
