"""A protocol's results as tables: a row for each well, and one for each region."""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from flimctl.analysis.discovery import configure
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.io.layers import places, sizes_of
from flimctl.io.spreadsheet import columns_of
from flimctl.model.decays import Decays
from flimctl.model.wells import well_of
from flimctl.protocol.itinerary import Itinerary
from flimctl.regions.labels import label_by_intensity
from flimctl.regions.table import region_table

_OUTER = ("time", "position", "z", "channel")


def _acquired(data: xr.Dataset | xr.DataArray, dims: tuple[str, ...]) -> Iterator[dict[Hashable, int]]:
    """Yield the index of each image that was acquired."""
    for place in places(sizes_of(data, *dims)):
        if "acquired" not in data.coords or data["acquired"].isel(place, missing_dims="ignore").any():
            yield place


def _keys(itinerary: Itinerary, data: Any, place: dict[Hashable, int]) -> dict[str, Any]:
    """Return the columns that say which image a row is of."""
    position, shape = place.get("position", 0), itinerary.shape
    site = itinerary.sites[position]
    keys: dict[str, Any] = {"well": site.well} if site.well else {"name": site.name} if site.name else {}
    keys |= {"position": position} | ({"time_point": place.get("time", 0)} if shape.time > 1 else {})
    for dim in ("z", "channel"):
        if dim in data.coords and (dim in place or dim not in data.dims):
            keys[dim] = data[dim].isel(place, missing_dims="ignore").item()
    return keys


def well_sums(itinerary: Itinerary, maps: xr.Dataset) -> Iterator[dict[str, Any]]:
    """Yield what `well_table` needs of one image after another."""
    for place in _acquired(maps, _OUTER):
        yield _keys(itinerary, maps, place) | _sums(maps.isel(place).compute())


def well_table(itinerary: Itinerary, images: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return each variable's mean over the good pixels of each well, or of each position without a plate.

    Pixels weigh by their photons. A well that was never acquired has a row with no images.
    """
    sums = pd.DataFrame(list(images))
    unit = "well" if "well" in sums else "position"
    keys = [unit, *(name for name in ("time_point", "z", "channel") if name in sums)]
    totals = sums.drop(columns={"position", "name"} - {unit}, errors="ignore").groupby(keys, sort=False).sum()
    table = totals[[name for name in ("images", "pixels", "photons") if name in totals]].copy()
    for name in [column[1:] for column in map(str, totals) if column.startswith("#")]:
        table[name] = totals[f"+{name}"] / totals[f"#{name}"]
        table[f"{name}_spread"] = np.sqrt(
            (totals[f"²{name}"] / totals[f"#{name}"] - table[name] ** 2).clip(0)
        )
    planned: list[Any] = list(range(len(itinerary.sites)))
    if unit == "well":
        planned = sorted({site.well for site in itinerary.sites}, key=lambda name: well_of(name) or ())
    others = [range(itinerary.shape.time) if key == "time_point" else sums[key].unique() for key in keys[1:]]
    everything = pd.DataFrame(list(itertools.product(planned, *others)), columns=keys)
    table = everything.merge(table.reset_index(), how="left")
    for name in {"images", "pixels"} & set(table):
        table[name] = table[name].fillna(0).astype(int)
    if "name" in sums:
        table.insert(1, "name", [itinerary.sites[position].name for position in table["position"]])
    return _with_conditions(itinerary, table)


def _sums(image: xr.Dataset) -> dict[str, float]:
    """Return what adds up over images: each variable's weight (#), weighted sum (+) and that of squares."""
    sums = {"images": 1.0}
    weights = image["photons"].fillna(0) if "photons" in image else None
    if weights is not None:
        weights = weights.where(image["status"] == 0, 0) if "status" in image else weights
        sums |= {"pixels": float((weights > 0).sum()), "photons": float(weights.sum(dtype=float))}
    for name, values in columns_of(image.drop_vars(["photons", "status"], errors="ignore")).items():
        if values.dtype.kind in "fiu" and "_sd_" not in f"{name}_" and not name.startswith("window_"):
            known = np.isfinite(values.values)
            is_weighted = weights is not None and weights.sizes == values.sizes
            own = (
                weights.transpose(*values.dims).values[known] if is_weighted and weights is not None else 1.0
            )
            found = values.values[known].astype(float)
            weighted = own * found
            sums[f"#{name}"] = float(np.sum(own * np.ones_like(found)))
            sums |= {f"+{name}": float(weighted.sum()), f"²{name}": float(np.sum(weighted * found))}
    return sums


def labelled(itinerary: Itinerary, data: Decays) -> Iterator[tuple[dict[str, Any], Decays, xr.DataArray]]:
    """Yield each image with the columns that name it, and its regions. Channels share their regions."""
    assert itinerary.protocol.regions
    for place in _acquired(data.counts, _OUTER[:3]):
        image = data.isel(place).load()
        others = [dim for dim in image.counts.dims if dim not in ("y", "x")]
        labels = label_by_intensity(
            image.counts.sum(others, dtype=np.float32), **itinerary.protocol.regions.model_dump()
        )
        yield _keys(itinerary, data.counts, place), image, labels


def region_rows(
    itinerary: Itinerary, analysis: PixelAnalysis, keys: dict[str, Any], image: Decays, labels: xr.DataArray
) -> pd.DataFrame:
    """Return the rows of one image that `labelled` gave."""
    table = region_table(image, labels, configure(analysis, binning=1, mask=None))
    own = table.drop(columns=[*map(str, image.counts.coords.keys() - {"channel"}), *keys], errors="ignore")
    return _with_conditions(itinerary, pd.DataFrame(keys, index=own.index).join(own))


def _with_conditions(itinerary: Itinerary, table: pd.DataFrame) -> pd.DataFrame:
    conditions = itinerary.protocol.conditions
    factors = dict.fromkeys(factor for own in conditions.values() for factor in own)
    for at, factor in enumerate(factors, 1):
        values = [conditions.get(well_of(name) or (-1, -1), {}).get(factor) for name in table["well"]]
        table.insert(at, f"{factor} (layout)" if factor in table else factor, values)
    return table
