"""Maps, phasors and decays as OME-TIFF, written a plane or a tile at a time."""

import json
import math
import re
import uuid
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from tifffile import OmeXml, TiffWriter
from tqdm import tqdm

from flimctl.errors import InputError
from flimctl.io.layers import layers, map_names, places, plain, sizes_of
from flimctl.progress import progress_bar

_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_LETTERS: dict[Hashable, str] = {"harmonic": "Q", "time": "T", "z": "Z", "channel": "C", "position": "R"}
_TILE_PX = 1024
_UNTILED_PX = 1 << 22
_LOADED_BYTES = 1 << 28
_ANNOTATED_VALUES = 1000
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class _Series:
    name: str
    sizes: dict[str, int]
    """By OME's letters, ending in Y and X."""
    dtype: DTypeLike
    planes: Iterable[Any]
    metadata: dict[str, Any] = field(default_factory=dict)


def write_maps(path: Path, maps: xr.Dataset) -> None:
    """Write an image for each position, whose channels are the maps. Phasors also get PhasorPy's images."""
    is_phasor = {"g", "s", "photons"} <= set(map_names(maps)) and "period_ns" in maps.attrs
    series = [_maps_series(name, part) for name, part in _positions(maps, maps.attrs.get("analysis", "maps"))]
    series = [*_phasor_series(maps), *series] if is_phasor else series
    _write(path, series, _described(series))


def write_decays(path: Path, decays: xr.Dataset) -> None:
    """Write an image of ``counts`` for each position, with the delay as a lifetime axis along T."""
    dtype = decays["counts"].dtype
    if dtype.kind in "iu" and dtype.itemsize == 8:
        # OME has no 64-bit integers.
        fits = ((decays["counts"] >= 0) & (decays["counts"] < 1 << 32)).all()
        dtype = np.dtype(np.uint32 if fits else np.float64)
    decays = decays.expand_dims([dim for dim in ("time", "y", "x") if dim not in decays.dims])
    series = [_decays_series(name, part, dtype) for name, part in _positions(decays, "decays")]
    ome = _described(series)
    kind = {"gated": "Gated", "tcspc": "TCSPC"}[decays.attrs["kind"]]
    for modulo in ome.iterfind(".//{*}Modulo"):
        # In OME's own namespace, a Label is a shape.
        modulo.set("xmlns", modulo.attrib["namespace"])
        (axis,) = modulo
        axis.attrib = {"Type": "lifetime", "TypeDescription": kind, "Unit": "ps"}
        # Labels suit uneven gates too, and no reader can miscount them by rounding a step.
        for delay_ns in decays["delay"].values:
            ElementTree.SubElement(axis, f"{{{_NAMESPACE}}}Label").text = f"{1000 * delay_ns:.12g}"
    _write(path, series, ome)


def _positions(data: xr.Dataset, name: str) -> Iterator[tuple[str, xr.Dataset]]:
    for place in places(sizes_of(data, "position")):
        part = data.isel(place)
        well = [str(part["well"].values)] if "well" in part.coords else []
        yield " ".join([name, *well, *(f"position {at}" for at in place.values())]), part


def _loaded[Data: (xr.Dataset, xr.DataArray)](data: Data) -> Data:
    """Return lazy data in memory, so that its planes share one computation, unless it is too large."""
    return data.compute() if data.nbytes <= _LOADED_BYTES else data


def _maps_series(name: str, maps: xr.Dataset) -> _Series:
    channels = list(layers(maps))

    def planes() -> Iterator[Any]:
        for plane in places(sizes_of(maps, "time", "z")):
            image = _loaded(maps[map_names(maps)].isel(plane, missing_dims="ignore"))
            yield from (image[key].variable[place].transpose("y", "x") for _, key, place in channels)

    sizes = {_LETTERS[dim]: size for dim, size in sizes_of(maps, "time", "z").items()}
    sizes |= {"C": len(channels), "Y": maps.sizes["y"], "X": maps.sizes["x"]}
    names = {"Channel": {"Name": [label for label, _, _ in channels]}}
    return _Series(name, sizes, np.float32, planes(), _metadata(maps) | names)


def _planes(values: xr.DataArray, outer: dict[Hashable, int]) -> Iterator[Any]:
    for place in places(outer):
        image = _loaded(values.isel(place)).variable.transpose(..., "y", "x")
        yield from (image[index] for index in np.ndindex(image.shape[:-2]))


def _decays_series(name: str, decays: xr.Dataset, dtype: DTypeLike) -> _Series:
    outer = sizes_of(decays, "channel", "z", "time")
    sizes = {_LETTERS[dim]: size for dim, size in outer.items()}
    sizes |= dict(zip("HYX", sizes_of(decays, "delay", "y", "x").values(), strict=True))
    metadata = _metadata(decays)
    if "channel" in decays.coords:
        metadata["Channel"] = {"Name": np.atleast_1d(decays["channel"].values).astype(str).tolist()}
    return _Series(name, sizes, dtype, _planes(decays["counts"], outer), metadata)


def _phasor_series(maps: xr.Dataset) -> Iterator[_Series]:
    """Yield the images that PhasorPy looks for, by name and in this order."""
    if {"harmonic", "time", "z", "channel"} <= set(maps.dims):
        raise InputError("PhasorPy's files cannot hold harmonic, time, z and channel at once. Select one.")
    for name, key in (("mean", "photons"), ("real", "g"), ("imag", "s")):
        outer = sizes_of(maps[key], *map(str, _LETTERS))
        if other := set(maps[key].dims) - {*outer, "y", "x"}:
            raise InputError(f"PhasorPy's files have no axis for {other.pop()!r}. Select one, or use .nc.")
        sizes = {_LETTERS[dim]: size for dim, size in outer.items()}
        sizes |= {"Y": maps.sizes["y"], "X": maps.sizes["x"]}
        yield _Series(f"Phasor {name}", sizes, np.float32, _planes(maps[key], outer), _pixel_size(maps))
    frequency_mhz = np.full((1, 1), 1000 / maps.attrs["period_ns"])
    yield _Series("Phasor frequency", {"Y": 1, "X": 1}, np.float64, [frequency_mhz])
    if "harmonic" in maps:
        # A stack repeats it for each image.
        own = maps["harmonic"]
        harmonics = np.atleast_2d(own.isel({dim: 0 for dim in own.dims if dim != "harmonic"}).values)
        yield _Series("Phasor harmonic", {"Y": 1, "X": harmonics.size}, np.uint32, [harmonics])


def _pixel_size(data: xr.Dataset) -> dict[str, Any]:
    """Return the pixel size, which OME takes to be in µm."""
    pixel_um = data.attrs.get("pixel_um")
    return {"PhysicalSizeX": pixel_um, "PhysicalSizeY": pixel_um} if pixel_um else {}


def _metadata(data: xr.Dataset) -> dict[str, Any]:
    """Return the pixel size, and as an annotation all else that is small."""
    small = {
        name: values.values
        for name, values in data.variables.items()
        if not {"y", "x", "delay"} & set(values.dims) and values.size <= _ANNOTATED_VALUES
    }
    notes = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in plain(data.attrs | small).items()
    }
    return _pixel_size(data) | {"MapAnnotation": notes | {"Namespace": "flimctl"}}


def _described(series: list[_Series]) -> ElementTree.Element:
    ome = OmeXml(Creator="flimctl", UUID=uuid.uuid4())
    for one in series:
        *outer, rows, columns = shape = tuple(one.sizes.values())
        stored = (math.prod(outer), 1, 1, rows, columns, 1)
        ome.addimage(one.dtype, shape, stored, axes="".join(one.sizes), Name=one.name, **one.metadata)
    return ElementTree.fromstring(_NOT_IN_XML.sub("\ufffd", ome.tostring()))


def _write(path: Path, series: list[_Series], ome: ElementTree.Element) -> None:
    # Bio-Formats knows the lifetime axis only by its bare name, without a prefix.
    ElementTree.register_namespace("", _NAMESPACE)
    description = ElementTree.tostring(ome, "utf-8", xml_declaration=True)
    total = sum(math.prod(one.sizes.values()) * np.dtype(one.dtype).itemsize for one in series)
    with (
        TiffWriter(path, bigtiff=total > 1 << 31, ome=False) as file,
        progress_bar("Exporting", total, "B", unit_scale=True) as progress,
    ):
        for one in series:
            *outer, rows, columns = one.sizes.values()
            tiled = rows * columns > _UNTILED_PX
            file.write(
                _pieces(one, tiled, progress),
                shape=(math.prod(outer), rows, columns),
                dtype=one.dtype,
                photometric="minisblack",
                tile=(_TILE_PX, _TILE_PX) if tiled else None,
                buffersize=1 << 24,
                compression="zlib",
                compressionargs={"level": 1},
                description=description if one is series[0] else None,
                metadata=None,
            )


def _pieces(series: _Series, tiled: bool, progress: tqdm[Any]) -> Iterator[NDArray[Any]]:
    rows, columns = series.sizes["Y"], series.sizes["X"]
    height, width = (_TILE_PX, _TILE_PX) if tiled else (rows, columns)
    for plane in series.planes:
        for top in range(0, rows, height):
            band = np.asarray(plane[top : top + height]).astype(series.dtype, copy=False)
            yield from (band[:, left : left + width] for left in range(0, columns, width))
            progress.update(band.nbytes)
