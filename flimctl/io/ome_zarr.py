"""Maps as one OME-Zarr 0.5 image with a pyramid. Each map is a channel of it, in float32."""

import itertools
import math
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from flimctl.errors import InputError
from flimctl.io.atomic import writing
from flimctl.io.layers import layer_numbers, layers, map_names, places, plain, sizes_of
from flimctl.model.status import Status
from flimctl.progress import progress_bar

BLOCK_PX = 1024
_WELL = re.compile(r"([A-Z]+)(\d+)")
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


def write_ome_zarr(path: Path, frame: xr.Dataset, blocks: Iterable[Block]) -> None:
    """Write the dimensions, coordinates and small variables of `frame`, with `blocks` as its maps.

    The folder appears only once it is complete.
    """
    with writing(path) as draft:
        _write(zarr.create_group(draft), frame, blocks)


def write_maps(path: Path, maps: xr.Dataset) -> None:
    """Write one image, or one for each position: as a plate if they have wells, else as a series."""
    group = zarr.create_group(path)
    if "position" not in maps.dims:
        _write(group, maps, _blocks(maps))
        return
    wells = [_WELL.fullmatch(str(well)) for well in maps["well"].values] if "well" in maps.coords else [None]
    if all(wells):
        paths = _plate(group, [(well[1], well[2]) for well in wells if well])
    else:
        paths = [str(at) for at in range(maps.sizes["position"])]
        group.attrs["ome"] = {"version": "0.5", "bioformats2raw.layout": 3}
        group.create_group("OME", attributes={"ome": {"version": "0.5", "series": paths}})
    group.attrs["flimctl"] = {"positions": paths}
    for at, name in enumerate(progress_bar("Exporting", None, "position", iterable=paths)):
        part = maps.isel(position=at)
        _write(group.create_group(name), part, _blocks(part))


def _plate(group: zarr.Group, wells: list[tuple[str, str]]) -> list[str]:
    """Describe a plate, given each position's row and column, and return where its images go."""
    rows, columns = (
        sorted(set(names), key=lambda name: (len(name), name)) for names in zip(*wells, strict=True)
    )
    described = []
    for row, column in dict.fromkeys(wells):
        images = [{"path": str(field)} for field in range(wells.count((row, column)))]
        path = f"{row}/{column}"
        group.create_group(path, attributes={"ome": {"version": "0.5", "well": {"images": images}}})
        described.append({"path": path, "rowIndex": rows.index(row), "columnIndex": columns.index(column)})
    plate = {"rows": [{"name": row} for row in rows], "columns": [{"name": column} for column in columns]}
    group.attrs["ome"] = plain({"version": "0.5", "plate": plate | {"wells": described}})
    return [f"{row}/{column}/{wells[:at].count((row, column))}" for at, (row, column) in enumerate(wells)]


def _blocks(maps: xr.Dataset) -> Iterator[Block]:
    images = maps[map_names(maps)].transpose(..., "y", "x")
    starts = itertools.product(*(range(0, maps.sizes[dim], BLOCK_PX) for dim in ("y", "x")))
    work = list(itertools.product(places(sizes_of(maps, "time", "z")), starts))
    for plane, (top, left) in progress_bar("Exporting", None, "block", iterable=work):
        region = {"y": slice(top, top + BLOCK_PX), "x": slice(left, left + BLOCK_PX)}
        block = images.isel(region).isel(plane, missing_dims="ignore").compute()
        yield Block(plane, region, {name: values.values for name, values in block.data_vars.items()})


def _write(group: zarr.Group, frame: xr.Dataset, blocks: Iterable[Block]) -> None:
    names, size = map_names(frame), (frame.sizes["y"], frame.sizes["x"])
    numbered = layer_numbers({name: frame[name].sizes for name in names})
    labels = [label for label, _, _ in layers(frame)]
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
            numbers = numbered[name].isel(plane, missing_dims="ignore").values.ravel()
            for number, image in zip(numbers.tolist(), values.reshape(-1, *values.shape[-2:]), strict=True):
                levels[0][time, number, z, region["y"], region["x"]] = image
                ranges[number] = np.fmin(ranges[number], _extremes(image) * [1, -1])
        written.add((time, z, region["y"].start // BLOCK_PX, region["x"].start // BLOCK_PX))
    codes = numbered["status"].values.ravel() if "status" in numbered else np.arange(0)
    for finer, coarser in itertools.pairwise(levels):
        written = {(time, z, row // 2, column // 2) for time, z, row, column in written}
        for time, z, *place in written:
            for number in range(len(labels)):
                image = np.asarray(finer[_region((time, number, z), place, 2 * BLOCK_PX)])
                halved = image[::2, ::2] if number in codes else _halved(image)
                coarser[_region((time, number, z), place, BLOCK_PX)] = halved
    small = frame.drop_vars([*names, "y", "x"], errors="ignore").compute()
    description = {
        "attrs": frame.attrs,
        "coords": {name: _described(values) for name, values in small.coords.items()},
        "data_vars": {name: _described(values) for name, values in small.data_vars.items()},
        "maps": {name: frame[name].variable.to_dict(data=False) for name in names},
        "origin_um": [float(frame[dim][0]) * (frame[dim].attrs.get("units") == "µm") for dim in ("y", "x")],
    }
    ome = _ome(description, len(levels), labels, np.nan_to_num(ranges * [1, -1]))
    group.attrs.update(plain({"ome": ome, "flimctl": description}))


def _described(values: xr.DataArray) -> dict[str, Any]:
    return {"dims": values.dims, "attrs": values.attrs, "dtype": values.dtype.str, "data": values.values}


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
    pixel_um = description["attrs"].get("pixel_um", 1)
    known = "pixel_um" in description["attrs"]
    axes = [{key: value for key, value in axis.items() if known or key != "unit"} for axis in _AXES]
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
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": channels},
    }


def open_ome_zarr(path: str | os.PathLike[str], level: int = 0) -> xr.Dataset:
    """Return the maps of a mosaic or an export that flimctl wrote, lazily. Each `level` halves their size."""
    group = zarr.open_group(Path(path).resolve(), mode="r")
    if "flimctl" not in group.attrs:
        raise InputError(f"{path} was not written by flimctl. Open it with zarr.")
    description: Any = group.attrs["flimctl"]
    if "positions" not in description:
        return _open_image(group, level)
    parts = [_open_image(group[name], level) for name in description["positions"]]
    return xr.concat(parts, "position", data_vars="all", coords="different", compat="equals", join="override")


def _open_image(group: Any, level: int) -> xr.Dataset:
    import dask.array

    description = group.attrs["flimctl"]
    level = min(level, len(list(group.array_keys())) - 1)
    image = xr.DataArray(dask.array.from_zarr(group[str(level)]), dims=("time", "layer", "z", "y", "x"))
    data_vars, coords = (
        {
            name: (own["dims"], np.array(own["data"], own["dtype"]), own["attrs"])
            for name, own in description[key].items()
        }
        for key in ("data_vars", "coords")
    )
    maps = xr.Dataset(data_vars, coords, description["attrs"])
    described = description["maps"]
    sizes = {name: dict(zip(own["dims"], own["shape"], strict=True)) for name, own in described.items()}
    for name, numbers in layer_numbers(sizes).items():
        values = image.isel({"layer": numbers} | {dim: 0 for dim in ("time", "z") if dim not in sizes[name]})
        values = values.fillna(Status.MASKED).astype(described[name]["dtype"]) if name == "status" else values
        maps[name] = values.transpose(*sizes[name]).assign_attrs(described[name]["attrs"])
    if not (pixel_um := maps.attrs.get("pixel_um")):
        return maps
    for dim, origin_um in zip(("y", "x"), description["origin_um"], strict=True):
        centres = (np.arange(maps.sizes[dim]) + 0.5) * 2**level - 0.5
        maps.coords[dim] = dim, origin_um + pixel_um * centres, {"units": "µm"}
    return maps.assign_attrs(pixel_um=pixel_um * 2**level)
