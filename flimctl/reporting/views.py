"""What the page shows at one time: an image, or the tiles of a mosaic joined."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.checking import picture_by
from flimctl.errors import FlimctlWarning
from flimctl.plots import phasors
from flimctl.plots.colours import full_light, usual_limits
from flimctl.plots.layers import Layers, factor_for, flattened, label_of, light_of, main_name, reduced
from flimctl.plots.measured import PHASOR_LAYERS, Measured
from flimctl.reporting.decays import packed_decays
from flimctl.reporting.packing import pack, pack_rounded, size_of

type View = dict[str, Any]

# For one image, which keeps the page under 15 MB. Several images share a few times as much.
_MAP_PIXELS, _MAP_CHARACTERS, _DECAY_CHARACTERS = 600_000, 6_000_000, 8_400_000
_MOST_MAP_SHARES, _MOST_DECAY_SHARES = 4, 2
_MOST_LAYERS, _MOST_OWN_PICTURES = 32, 12


@dataclass(frozen=True)
class Room:
    """Each image's part of a page that has this many."""

    images: int

    @property
    def map_share(self) -> float:
        """Its room for maps, as a share of a lone image's."""
        return min(_MOST_MAP_SHARES / self.images, 1)

    @property
    def decay_characters(self) -> float:
        """Its room for decays."""
        return _DECAY_CHARACTERS * min(_MOST_DECAY_SHARES / self.images, 1)


@dataclass(frozen=True)
class _Tile:
    layers: Layers
    step: float
    """Recorded pixels across one pixel of the layers."""
    pixel_um: float | None
    decays: dict[str, Any]
    stage_um: list[float]
    marks: dict[str, tuple[float, float]]


def image_view(measured: Measured, room: Room) -> View:
    """Return one image for the page, with the result's single numbers and its plugin's own picture."""
    tile = _tile(measured, room)
    view = _view(tile.layers, _MAP_CHARACTERS * room.map_share, tile)
    numbers = {
        label_of(values): f"{float(values):.5g}"
        for values in flattened(measured.maps).values()
        if values.size == 1
    }
    picture = _own_picture(measured) if room.images <= _MOST_OWN_PICTURES else None
    return view | {"tiles": [tile.decays | {"corner": [0, 0]}], "numbers": numbers, "picture": picture}


def mosaic_view(images: Iterable[Measured], room: Room) -> View:
    """Return tiles for the page, stitched. Only one of them is in memory at full size at a time."""
    from flimctl.mosaic.stitching import stitch

    tiles = [_tile(measured, room) for measured in images]
    first, positions_um = tiles[0], [tile.stage_um for tile in tiles]
    names = [name for name in first.layers if all(name in tile.layers for tile in tiles)]
    mosaic = stitch(
        [xr.Dataset({name: tile.layers[name] for name in names}) for tile in tiles],
        positions_um,
        pixel_um=first.pixel_um,
    )
    corners = np.column_stack(
        [
            (mosaic[f"tile_{dim}_um"].values - mosaic[dim].values[0]) / first.pixel_um - (size - 1) / 2
            for dim, size in first.layers["photons"].sizes.items()
        ]
    ).round()
    layers = {name: mosaic[name].reset_index(["y", "x"], drop=True) for name in names}
    return _view(layers, _MAP_CHARACTERS * room.map_share * len(tiles), first) | {
        "tiles": [tile.decays | {"corner": at} for tile, at in zip(tiles, corners.tolist(), strict=True)],
        "numbers": {"tiles": str(len(tiles)), "registered": str(int(mosaic["tile_registered"].sum()))},
        "picture": None,
    }


def _tile(measured: Measured, room: Room) -> _Tile:
    own, factor = measured.layers, factor_for(measured.shape, max(_MAP_PIXELS * room.map_share, 64))
    layers = reduced(own, _by_importance(own)[:_MOST_LAYERS], factor) | measured.phasors(factor)
    if factor == 1 and "flag_meanings" in getattr(own.get("status"), "attrs", ()):
        layers["status"] = own["status"]
    step, coords = measured.step * factor, measured.data.counts.coords
    return _Tile(
        layers,
        step,
        measured.data.pixel_um and measured.data.pixel_um * step,
        packed_decays(measured, room.decay_characters),
        [float(coords.get(name, 0)) for name in ("stage_y", "stage_x")],
        phasors.marks(measured.data.period_ns / measured.harmonic),
    )


def _by_importance(layers: Layers) -> list[str]:
    main = main_name(layers)
    first = [main, "intensity", "photons", "fret_efficiency", "interacting_fraction", f"{main}_sd", "chi2"]
    rest = sorted(
        (name for name in layers if name != "status"),
        key=lambda name: ("_sd" in name, layers[name].attrs.get("units") == "counts"),
    )
    return list(dict.fromkeys(name for name in first + rest if name in layers))


def _view(layers: Layers, characters: float, tile: _Tile) -> View:
    light = light_of(layers)
    names = [name for name in layers if name not in (*PHASOR_LAYERS, "status")] or ["photons"]
    view: View = {
        "shape": light.shape,
        "step": tile.step,
        "pixel_um": tile.pixel_um,
        "light": "intensity" if "intensity" in layers else "photons",
        "full_light": full_light(light),
        "marks": tile.marks,
        "layers": [],
    }
    if set(PHASOR_LAYERS) <= set(layers):
        known = np.isfinite(layers[names[0]].values)
        g, s = (np.where(known | ~known.any(), layers[name].values, np.nan) for name in PHASOR_LAYERS)
        view["phasor"] = list(map(pack, phasors.cells(g, s)))
    if "status" in layers:
        view |= {"status": pack(layers["status"].values), "statuses": _statuses(layers["status"].attrs)}
    for name in names:
        values = layers[name].values
        packed = pack_rounded(values, 12 if name == names[0] else 9)
        if name not in (names[0], view["light"]) and size_of([view, packed]) > characters:
            continue
        known = np.isfinite(values) & (light > 0)
        weights = None if layers[name].attrs.get("units") == "counts" else light[known].astype(float)
        mean = float(np.average(values[known], weights=weights)) if known.any() else math.nan
        view["layers"].append(
            {
                "name": name,
                "label": label_of(layers[name]),
                "values": packed,
                "limits": usual_limits(values, light) if known.any() else None,
                "mean": mean if math.isfinite(mean) else None,
            }
        )
    return view


def _statuses(attrs: Mapping[str, Any]) -> dict[str, str]:
    meanings = [meaning.replace("_", " ") for meaning in str(attrs["flag_meanings"]).split()]
    return dict(zip(map(str, attrs.get("flag_values", ())), meanings, strict=False))


def _own_picture(measured: Measured) -> str | None:
    picture = io.BytesIO()
    try:
        if not (figure := measured.analysis and picture_by(measured.analysis, measured.maps)):
            return None
        figure.savefig(picture, format="png", dpi=100)
    except Exception as error:
        name = measured.maps.attrs.get("analysis")
        warnings.warn(f"The report lacks the plot of {name!r}: {error!r}", FlimctlWarning, stacklevel=2)
        return None
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
