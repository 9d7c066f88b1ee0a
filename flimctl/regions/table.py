"""One row for each region, from the fit of its summed decay."""

import os
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from flimctl.analysis.apply import analyze, as_decays
from flimctl.analysis.discovery import AnalysisLike
from flimctl.errors import InputError
from flimctl.io.images import read_labels
from flimctl.io.spreadsheet import columns_of, in_words
from flimctl.model.decays import Decays
from flimctl.model.noise import Binomial
from flimctl.model.regions import Regions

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

    where = {"pixels": pixels} | {
        str(dim): regions.sum(everywhere * xr.DataArray(np.arange(size), dims=[dim]), None) / pixels
        for dim, size in image.sizes.items()
    }
    rows = xr.Dataset(
        {
            name: column.rename(x="region") if "x" in column.dims else column
            for name, column in (where | columns_of(maps)).items()
        }
    )
    table = in_words(rows.to_dataframe([*outer, "region"]).reset_index())
    table.attrs = maps.attrs
    return table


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
