"""The picture that ``flimctl analyze`` writes."""

import contextlib

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import configure
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.plots import lifetime_name, overview


def draw(data: Decays, analysis: Analysis, maps: xr.Dataset, name: str) -> Figure | None:
    """Return the overview of the brightest image, or None if the result holds no lifetime to show."""
    if not lifetime_name(maps) or "photons" not in maps:
        return None
    totals = maps["photons"].sum([dim for dim in ("y", "x") if dim in maps["photons"].dims])
    place = dict(
        zip(totals.dims, map(int, np.unravel_index(totals.values.argmax(), totals.shape)), strict=True)
    )
    maps = maps.isel(place)
    maps = maps.isel(harmonic=0) if "harmonic" in maps.dims else maps
    title = ", ".join([name, *(f"{dim} {at}" for dim, at in place.items())])
    if own := analysis.plot(maps, title):
        return own
    phasor, setup = maps if "g" in maps else None, None
    if isinstance(analysis, PixelAnalysis) and "amplitude" in maps:
        image = data.isel(place).load()
        setup = analysis.setup(image)
        # Data that only a fit can handle still gets the rest of its picture.
        with contextlib.suppress(InputError):
            phasor = apply(
                configure("phasor", **{key: getattr(analysis, key) for key in PixelAnalysis.model_fields}),
                image,
            )
    return overview(maps, phasor=phasor, setup=setup, title=title)
