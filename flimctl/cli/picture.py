"""The picture that ``flimctl analyze`` writes."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from flimctl.analysis.base import Analysis
from flimctl.analysis.checking import picture_by
from flimctl.model.decays import Decays
from flimctl.plots import overview
from flimctl.plots.layers import STACK_DIMS, one_image


def draw(
    data: Decays, analysis: Analysis, maps: xr.Dataset, name: str, *, with_counts: bool = True
) -> Figure:
    """Return a picture of the brightest image, or of the first if the result counts no photons."""
    place = {dim: 0 for dim in STACK_DIMS if dim in data.counts.dims}
    if "photons" in maps:
        totals = maps["photons"].sum([dim for dim in maps["photons"].dims if dim not in place])
        brightest = np.unravel_index(totals.values.argmax(), totals.shape)
        place |= dict(zip(map(str, totals.dims), map(int, brightest), strict=True))
    maps = one_image(maps.isel(place, missing_dims="ignore"))
    title = ", ".join([name, *(f"{dim} {at}" for dim, at in place.items())])
    image = data.isel(place) if with_counts else None
    return picture_by(analysis, maps, title) or overview(maps, image, analysis=analysis, title=title)
