"""One row for each region, from the fit of its summed decay."""

import itertools
import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from flimctl.analysis.apply import analyze, as_decays
from flimctl.analysis.discovery import AnalysisLike
from flimctl.errors import InputError
from flimctl.io.images import read_labels
from flimctl.model.decays import DIMS, Decays
from flimctl.model.noise import Binomial
from flimctl.model.regions import Regions
from flimctl.model.status import Status

_PER_PIXEL_SETTINGS = ("binning", "mask")


def region_table(
    data: object, labels: Any, analysis: AnalysisLike = "lsq", /, **settings: Any
) -> pd.DataFrame:
    """Return a table with a row for each region, and for each channel, time or slice of the data.

    Parameters
    ----------
    data
        Anything that `analyze` takes.
    labels
        A label image or its path, with 0 outside every region. It may come from binned maps.
    analysis, **settings
        As for `analyze`; applied to each region's summed decay.

    Returns
    -------
    pandas.DataFrame
        ``region``, ``pixels``, the centre ``y`` and ``x``, and the analysis's variables. One with
        components has a column for each: ``tau_1``, ``tau_2``. ``status`` is in words.
    """
    if wrong := [name for name in _PER_PIXEL_SETTINGS if name in settings]:
        raise InputError(f"{wrong[0]} has no meaning for regions: their labels say which pixels are summed.")
    decays = as_decays(data)
    image = _label_image(labels, decays)
    regions = Regions(image)
    everywhere = xr.ones_like(image, int)
    pixels = regions.sum(everywhere, None)
    if (background := settings.get("background")) is not None:
        settings["background"] = regions.sum(everywhere * background, None)
    outer = [dim for dim in decays.pixel_sizes if dim not in image.dims]
    maps = analyze(decays.sum_regions(image), analysis, **settings)
    if isinstance(decays.noise, Binomial):
        # The sums hold the pile-up of an evenly lit region, and the table gives what was recorded.
        maps["photons"] = regions.sum(decays.counts.sum("delay"), None)

    columns = {"pixels": pixels} | {
        str(dim): regions.sum(everywhere * xr.DataArray(np.arange(size), dims=[dim]), None) / pixels
        for dim, size in image.sizes.items()
    }
    columns |= columns_of(maps)
    rows = xr.Dataset(
        {
            name: column.rename(x="region") if "x" in column.dims else column
            for name, column in columns.items()
        }
    )
    table = rows.to_dataframe([*outer, "region"]).reset_index()
    if "status" in table:
        table["status"] = [Status(code).name.lower() for code in table["status"]]
    table.attrs = maps.attrs
    return table


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table to a new file, so that a spreadsheet takes none of its text for a formula."""
    text = table.select_dtypes(["object", "string"]).replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    table.assign(**{str(name): text[name] for name in text}).to_csv(
        path, index=False, mode="x", float_format="%.9g"
    )


def columns_of(maps: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return a result's variables as a table names them, with one for each component: ``tau_1``."""
    columns = {}
    for name, values in maps.data_vars.items():
        extra = [dim for dim in values.dims if dim not in DIMS]
        for index in itertools.product(*(range(values.sizes[dim]) for dim in extra)):
            column = values.isel(dict(zip(extra, index, strict=True)), drop=True)
            columns["_".join([str(name), *(str(at + 1) for at in index)])] = column
    return columns


def _label_image(labels: Any, data: Decays) -> xr.DataArray:
    """Return the labels on the data's own pixels."""
    if isinstance(labels, str | os.PathLike):
        labels = read_labels(labels)
    sizes = {dim: data.counts.sizes[dim] for dim in ("y", "x") if dim in data.counts.dims}
    if not sizes or np.ndim(labels) != len(sizes):
        raise InputError(f"The labels have shape {np.shape(labels)}, but the data's image is {sizes}.")
    image = xr.DataArray(
        labels.variable if isinstance(labels, xr.DataArray) else xr.Variable(list(sizes), labels)
    )
    for binning in range(1, max(sizes.values()) + 1):
        if dict(image.sizes) == {dim: -(-size // binning) for dim, size in sizes.items()}:
            return image.isel({dim: np.arange(size) // binning for dim, size in sizes.items()})
    raise InputError(
        f"The labels have sizes {dict(image.sizes)}, which match no binning of the image's {sizes}."
    )
