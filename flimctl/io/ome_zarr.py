"""Maps as one OME-Zarr 0.5 image with a pyramid. Each map is a channel of it, in float32."""

import itertools
import json
import math
import os
import shutil
import tempfile
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from flimctl.errors import InputError
from flimctl.model.status import Status

BLOCK_PX = 1024
_OWN_AXES = ("time", "z", "y", "x")
_AXES = [
    {"name": "t", "type": "time"},
    {"name": "c", "type": "channel"},
    {"name": "z", "type": "space"},
    {"name": "y", "type": "space", "unit": "micrometer"},
    {"name": "x", "type": "space", "unit": "micrometer"},
]


class Block(NamedTuple):
    """Maps of one time, channel and height, in a region that starts on multiples of `BLOCK_PX`."""

    plane: Mapping[Hashable, int]
    region: Mapping[str, slice]
    maps: Mapping[Hashable, NDArray[Any]]


def check_unused(path: Path) -> None:
    """Refuse a path that holds something already."""
    if path.exists():
        raise InputError(f"{path} exists. Choose another name, or delete it first.")


def write_ome_zarr(path: Path, frame: xr.Dataset, blocks: Iterable[Block]) -> None:
    """Write the dimensions, coordinates and small variables of `frame`, with `blocks` as its maps.

    The folder appears only once it is complete.
    """
    check_unused(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as folder:
        _write(zarr.create_group(Path(folder, "image")), frame, blocks)
        shutil.move(Path(folder, "image"), path)


def _layers(sizes: Mapping[Hashable, Mapping[Hashable, int]]) -> dict[Hashable, xr.DataArray]:
    """Return each map's channels in the file, along its dimensions that OME has no axis for."""
    layers, taken = {}, 0
    for name, own in sizes.items():
        inner = {dim: size for dim, size in own.items() if dim not in _OWN_AXES}
        numbers = np.arange(taken, taken := taken + math.prod(inner.values()))
        layers[name] = xr.DataArray(numbers.reshape(list(inner.values())), dims=list(inner))
    return layers


def _write(group: zarr.Group, frame: xr.Dataset, blocks: Iterable[Block]) -> None:
    names = [name for name, values in frame.data_vars.items() if {"y", "x"} <= set(values.dims)]
    layers, size = _layers({name: frame[name].sizes for name in names}), (frame.sizes["y"], frame.sizes["x"])
    labels = [
        " ".join(
            [str(name), *(f"{dim} {frame[dim].values[at]}" for dim, at in zip(own.dims, index, strict=True))]
        )
        for name, own in layers.items()
        for index in np.ndindex(own.shape)
    ]
    levels = [
        group.create_array(
            str(level),
            shape=(
                frame.sizes.get("time", 1),
                len(labels),
                frame.sizes.get("z", 1),
                *(-(-side >> level) for side in size),
            ),
            chunks=(1, 1, 1, *(min(BLOCK_PX, -(-side >> level)) for side in size)),
            dtype=np.float32,
            fill_value=np.nan,
            dimension_names=[axis["name"] for axis in _AXES],
            compressors=BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"),
        )
        for level in range(1 + max(math.ceil(math.log2(2 * max(size) / BLOCK_PX)), 0))
    ]
    written, ranges = set(), np.full((len(labels), 2), np.nan)
    for plane, region, maps in blocks:
        time, z = plane.get("time", 0), plane.get("z", 0)
        for name, values in maps.items():
            numbers = layers[name].isel(plane, missing_dims="ignore").values.ravel()
            for number, image in zip(numbers.tolist(), values.reshape(-1, *values.shape[-2:]), strict=True):
                levels[0][time, number, z, region["y"], region["x"]] = image
                ranges[number] = np.fmin(ranges[number], _extremes(image) * [1, -1])
        written.add((time, z, region["y"].start // BLOCK_PX, region["x"].start // BLOCK_PX))
    codes = layers["status"].values.ravel() if "status" in layers else np.arange(0)
    for finer, coarser in itertools.pairwise(levels):
        written = {(time, z, row // 2, column // 2) for time, z, row, column in written}
        for time, z, *place in written:
            for number in range(len(labels)):
                image = np.asarray(finer[_region((time, number, z), place, 2 * BLOCK_PX)])
                halved = image[::2, ::2] if number in codes else _halved(image)
                coarser[_region((time, number, z), place, BLOCK_PX)] = halved
    description = frame.drop_vars([*names, "y", "x"]).to_dict() | {
        "maps": {name: frame[name].to_dict(data=False) | {"coords": {}} for name in names},
        "origin_um": [float(frame[dim][0]) for dim in ("y", "x")],
    }
    group.attrs.update(
        ome=_ome(description, len(levels), labels, np.nan_to_num(ranges * [1, -1])),
        flimctl=json.loads(json.dumps(description, default=lambda value: np.asarray(value).tolist())),
    )


def _region(plane: tuple[int, ...], place: list[int], side: int) -> Any:
    return (*plane, *(slice(at * side, (at + 1) * side) for at in place))


def _extremes(image: NDArray[Any]) -> NDArray[np.float64]:
    sample = image[::8, ::8]
    return np.array([np.fmin.reduce(sample, axis=None), np.fmax.reduce(sample, axis=None)], float)


def _halved(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the mean of each 2 × 2 pixels that are not NaN."""
    total, members = np.zeros((2, *image[::2, ::2].shape), np.float32)
    for row, column in np.ndindex(2, 2):
        part = image[row::2, column::2]
        known, region = part == part, (slice(part.shape[0]), slice(part.shape[1]))
        total[region] += np.where(known, part, 0)
        members[region] += known
    return np.asarray(total / np.where(members > 0, members, np.nan))


def _ome(description: Any, levels: int, labels: list[str], ranges: NDArray[np.float64]) -> dict[str, Any]:
    pixel_um = description["attrs"]["pixel_um"]
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [1, 1, 1, *[pixel_um * 2**level] * 2]},
                {
                    "type": "translation",
                    "translation": [
                        0,
                        0,
                        0,
                        *(um + pixel_um * (2**level - 1) / 2 for um in description["origin_um"]),
                    ],
                },
            ],
        }
        for level in range(levels)
    ]
    channels = [
        {
            "label": label,
            "color": "FFFFFF",
            "active": number == 0,
            "window": {"min": low, "start": low, "end": high, "max": high},
        }
        for number, (label, (low, high)) in enumerate(zip(labels, ranges.tolist(), strict=True))
    ]
    return {
        "version": "0.5",
        "multiscales": [{"axes": _AXES, "datasets": datasets}],
        "omero": {"channels": channels},
    }


def open_ome_zarr(path: str | os.PathLike[str], level: int = 0) -> xr.Dataset:
    """Return the maps of a mosaic that flimctl wrote, lazily. Each `level` halves their size."""
    import dask.array

    group = zarr.open_group(Path(path).resolve(), mode="r")
    if "flimctl" not in group.attrs:
        raise InputError(f"{path} was not written by flimctl. Open it with zarr.")
    description: Any = group.attrs["flimctl"]
    level = min(level, len(list(group.array_keys())) - 1)
    image = xr.DataArray(dask.array.from_zarr(group[str(level)]), dims=("time", "layer", "z", "y", "x"))
    maps = xr.Dataset.from_dict({key: description[key] for key in ("coords", "attrs", "data_vars")})
    described = description["maps"]
    sizes = {name: dict(zip(own["dims"], own["shape"], strict=True)) for name, own in described.items()}
    for name, layers in _layers(sizes).items():
        values = image.isel({"layer": layers} | {dim: 0 for dim in ("time", "z") if dim not in sizes[name]})
        values = values.fillna(Status.MASKED).astype(described[name]["dtype"]) if name == "status" else values
        maps[name] = values.transpose(*sizes[name]).assign_attrs(described[name]["attrs"])
    pixel_um = maps.attrs["pixel_um"]
    for dim, origin_um in zip(("y", "x"), description["origin_um"], strict=True):
        places = (np.arange(maps.sizes[dim]) + 0.5) * 2**level - 0.5
        maps.coords[dim] = dim, origin_um + pixel_um * places, {"units": "µm"}
    return maps.assign_attrs(pixel_um=pixel_um * 2**level)
