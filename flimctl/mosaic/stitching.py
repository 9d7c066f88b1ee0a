"""`stitch`: registering, placing and blending tiles, into memory or into a file."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat

from flimctl.errors import InputError, validated
from flimctl.io.atomic import check_unused
from flimctl.io.ome_zarr import BLOCK_PX, Block, open_ome_zarr, write_ome_zarr
from flimctl.model.status import Status
from flimctl.mosaic.blending import blend
from flimctl.mosaic.tiles import Plane, Tiles
from flimctl.progress import progress_bar

MAX_MEMORY_BYTES = 2e9
MAX_SIDE_PX = 1 << 20
_USUAL_REACH_PX, _REACH_SHARE = 24, 0.03


class _Settings(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    pixel_um: PositiveFloat
    max_shift_um: NonNegativeFloat | None


def stitch(
    tiles: xr.Dataset | Sequence[xr.Dataset],
    positions_um: ArrayLike | None = None,
    *,
    pixel_um: float | None = None,
    max_shift_um: float | None = None,
    flat_field: ArrayLike | None = None,
    out: str | os.PathLike[str] | None = None,
) -> xr.Dataset:
    """Return the maps of many tiles as one, with ``y`` and ``x`` in µm.

    Parameters
    ----------
    tiles
        The result of a mosaic, or a list of results. Each time point is registered on its own.
    positions_um
        The (y, x) of each tile's centre, rising with rows and columns. By default the stage's.
    pixel_um
        By default the tiles' own.
    max_shift_um
        How far two neighbours may lie from where the stage puts them: by default 24 pixels, or 3 % of a
        larger tile. With 0 the positions are taken as they are.
    flat_field
        An image of the relative sensitivity, for tiles that had no calibration.
    out
        A new folder, such as ``"slide.ome.zarr"``. The mosaic is then written there a block at a time,
        and returned lazily.

    Returns
    -------
    xarray.Dataset
        Every map, and where each ``tile`` was put: ``tile_y_um``, ``tile_x_um`` and ``tile_registered``.
    """
    own = Tiles(tiles, flat_field)
    if pixel_um is None and "pixel_um" not in own.first.attrs:
        raise InputError("These tiles do not say how large a pixel is. Give pixel_um.")
    given = {"pixel_um": own.first.attrs["pixel_um"] if pixel_um is None else pixel_um}
    settings = validated(_Settings, given | {"max_shift_um": max_shift_um}, owner="stitch")
    pixel_um = settings.pixel_um
    stage_px = own.positions_um(positions_um) / pixel_um
    _check_size(own, np.ptp(stage_px, axis=0) + own.shape, out)
    placed_px, registered = _placed(own, stage_px, settings)
    least_px = placed_px.min(axis=(0, 1))
    corners = np.rint(placed_px - least_px).astype(np.intp)
    frame = _frame(own, (least_px - np.subtract(own.shape, 1) / 2) * pixel_um, corners, pixel_um)
    along = ("time", "tile") if "time" in own.planes else ("tile",)
    for name, values, units in (
        ("tile_y_um", placed_px[..., 0] * pixel_um, "µm"),
        ("tile_x_um", placed_px[..., 1] * pixel_um, "µm"),
        ("tile_registered", registered, "1"),
    ):
        frame[name] = along, values.reshape(values.shape[-len(along) :]), {"units": units}
    if out is not None:
        write_ome_zarr(Path(out), frame, _blocks(own, corners, frame))
        return open_ome_zarr(out)
    frame = frame.map(lambda values: values.copy(data=np.array(values)), keep_attrs=True)
    for plane, region, maps in _blocks(own, corners, frame):
        where: dict[Any, Any] = {**plane, **region}
        for key, block in maps.items():
            frame[key].variable[where].values[...] = block
    return frame


def _check_size(tiles: Tiles, size_px: NDArray[np.float64], out: str | os.PathLike[str] | None) -> None:
    described = f"This mosaic has {size_px[0]:,.0f} × {size_px[1]:,.0f} pixels"
    if size_px.max() > MAX_SIDE_PX:
        raise InputError(f"{described}, over {MAX_SIDE_PX:,} a side. Give positions and pixel_um in µm.")
    if out is not None:
        check_unused(Path(out))
    elif (size := tiles.first.nbytes * size_px.prod() / math.prod(tiles.shape)) > MAX_MEMORY_BYTES:
        raise InputError(
            f"{described} and {size / 1e9:.1f} GB. Write it to disk, with out='mosaic.ome.zarr'."
        )


def _placed(tiles: Tiles, stage_px: NDArray[np.float64], settings: _Settings) -> tuple[Any, Any]:
    """Return (time, tile, 2) positions in pixels, and (time, tile): whether each was registered."""
    from flimctl.mosaic.placement import place

    times: list[Plane] = [{"time": at} for at in range(tiles.planes.get("time", 0))] or [{}]
    if settings.max_shift_um == 0:
        return np.array([stage_px] * len(times)), np.zeros((len(times), len(tiles)), bool)
    reach_px = max(_USUAL_REACH_PX, _REACH_SHARE * max(tiles.shape))
    if settings.max_shift_um:
        reach_px = min(settings.max_shift_um / settings.pixel_um + 1, max(tiles.shape))
    each = (
        place(partial(tiles.intensity, time=time), stage_px, tiles.shape, math.ceil(reach_px))
        for time in times
    )
    placed_px, registered = zip(*each, strict=True)
    return np.array(placed_px), np.array(registered)


def _frame(
    tiles: Tiles, origin_um: NDArray[np.float64], corners: NDArray[np.intp], pixel_um: float
) -> xr.Dataset:
    """Return the mosaic with no tile in it. Its maps take no memory."""
    first, size = tiles.first, corners.max(axis=(0, 1)) + tiles.shape
    coords = {
        dim: (dim, start_um + pixel_um * np.arange(side), {"units": "µm"})
        for dim, start_um, side in zip(("y", "x"), origin_um, size, strict=True)
    }
    maps = {
        name: (
            values.dims,
            np.broadcast_to(
                np.array(Status.MASKED, values.dtype) if name == "status" else np.float32(np.nan),
                (*values.shape[:-2], *size),
            ),
            values.attrs,
        )
        for name, values in first.data_vars.items()
    }
    return xr.Dataset(maps, {**first.coords, **coords}, first.attrs | {"pixel_um": pixel_um})


def _blocks(tiles: Tiles, corners: NDArray[np.intp], frame: xr.Dataset) -> Iterator[Block]:
    """Yield every block that a tile reaches."""
    size, load = (frame.sizes["y"], frame.sizes["x"]), lru_cache(maxsize=16)
    for index in np.ndindex(*tiles.planes.values()):
        plane: dict[Hashable, int] = dict(zip(tiles.planes, index, strict=True))
        own, tile = corners[plane.get("time", 0)], load(partial(tiles.load, plane=plane))
        like, reaching = tiles.first.isel(plane), defaultdict(list)
        for number in filter(partial(tiles.was_taken, plane=plane), range(len(tiles))):
            low, high = own[number] // BLOCK_PX, (own[number] + tiles.shape - 1) // BLOCK_PX
            for step in np.ndindex(*high - low + 1):
                reaching[tuple((low + step) * BLOCK_PX)].append(number)
        for start in progress_bar("Stitching", None, "block", iterable=sorted(reaching)):
            stop = np.minimum(np.add(start, BLOCK_PX), size)
            parts = ((tile(number), own[number] - start) for number in reaching[start])
            region = dict(zip(("y", "x"), map(slice, start, stop, strict=True), strict=True))
            yield Block(plane, region, blend(parts, like, tuple(stop - start)))
