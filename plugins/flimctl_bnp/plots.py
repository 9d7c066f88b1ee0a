"""Figures of a result: each species' map, the lifetimes' posteriors and the probability of each count."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure, SubFigure

from flimctl.api import InputError, Status, new_figure


def species_maps(maps: xr.Dataset, title: str = "") -> Figure:
    """Return the recorded image beside the map of each species."""
    maps = _found(maps)
    figure = _figure(maps, title, _maps_height(maps) + 0.3)
    _draw_maps(figure, maps)
    return figure


def posteriors(maps: xr.Dataset, title: str = "") -> Figure:
    """Return the posterior of each lifetime, and the probability of each number of species."""
    maps = _found(maps)
    figure = _figure(maps, title, 3.3)
    _draw_posteriors(figure, maps)
    return figure


def overview(maps: xr.Dataset, title: str = "") -> Figure:
    """Return `species_maps` above `posteriors`."""
    maps = _found(maps)
    figure = _figure(maps, title, _maps_height(maps) + 3.1)
    grid = figure.add_gridspec(2, height_ratios=[_maps_height(maps), 3])
    _draw_maps(figure.add_subfigure(grid[0]), maps)
    _draw_posteriors(figure.add_subfigure(grid[1]), maps)
    return figure


def _found(maps: xr.Dataset) -> xr.Dataset:
    if "species_probability" not in maps or maps["species_probability"].ndim > 1:
        raise InputError("Give the result of 'bnp' for one image. Choose one of several with .isel.")
    return maps.compute().dropna("species", subset=["tau"])


def _figure(maps: xr.Dataset, title: str, height: float) -> Figure:
    figure = new_figure(12, height)
    doubtful = bool((maps["status"] == Status.NOT_CONVERGED).any())
    figure.suptitle(
        f"{title}{' (NOT CONVERGED)' * doubtful}", parse_math=False, color="red" if doubtful else "black"
    )
    return figure


def _maps_height(maps: xr.Dataset) -> float:
    return 0.9 + float(np.clip(11 / (maps.sizes["species"] + 1) * maps.sizes["y"] / maps.sizes["x"], 1, 5))


def _species(maps: xr.Dataset) -> list[xr.Dataset]:
    return [maps.isel(species=index) for index in range(maps.sizes["species"])]


def _draw_maps(figure: Figure | SubFigure, maps: xr.Dataset) -> None:
    extent = (0, maps.sizes["x"] * maps.attrs["pixel_um"], maps.sizes["y"] * maps.attrs["pixel_um"], 0)
    species = _species(maps)
    images = [(4 * maps["photons"], "Recorded", "photons a pixel")]
    images += [
        (1000 * own["rate"], f"{own['tau']:.3f} ± {own['tau_sd']:.3f} ns", "detections in 1,000 pulses")
        for own in species
    ]
    for axes, (image, name, unit) in zip(
        figure.subplots(1, len(images), squeeze=False)[0], images, strict=True
    ):
        shown = axes.imshow(image, extent=extent, vmin=0, cmap="magma")
        axes.set(title=name, xlabel="µm")
        figure.colorbar(shown, ax=axes, label=unit, location="bottom", shrink=0.9)


def _draw_posteriors(figure: Figure | SubFigure, maps: xr.Dataset) -> None:
    species = _species(maps)
    lifetimes, counts = figure.subplots(1, 2, width_ratios=[3, 1])
    for own in species:
        draws = own["draws_tau"].values.ravel()
        label = f"R-hat {own['rhat']:.3f}, ESS {own['ess']:.0f}"
        heights, edges = np.histogram(draws[np.isfinite(draws)], 30)
        lifetimes.stairs(heights / heights.max(), edges, fill=True, alpha=0.7, label=label)
    lifetimes.set(xlabel="lifetime (ns)", ylabel="posterior", yticks=[], ylim=(0, 1.3))
    if species:
        lifetimes.legend(ncols=3, loc="upper center", frameon=False)
    counts.bar(maps["count"], maps["species_probability"], color="0.4")
    counts.set(xlabel="number of species", ylabel="probability", ylim=(0, 1), xticks=maps["count"])
