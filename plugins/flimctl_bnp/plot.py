"""A result at a glance: each species' map, the lifetimes' posteriors and the probability of each count."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from flimctl.api import Status


def overview(maps: xr.Dataset, title: str = "") -> Figure:
    """Return a figure of one image's result."""
    maps = maps.compute().dropna("species", subset=["tau"])
    rows, columns = maps.sizes["y"], maps.sizes["x"]
    panels = maps.sizes["species"] + 1
    height = float(np.clip(11 / panels * rows / columns, 1, 5))
    figure = Figure(figsize=(12, height + 4), layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[height + 0.9, 3])
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    doubtful = bool((maps["status"] == Status.NOT_CONVERGED).any())
    figure.suptitle(
        f"{title}{' (NOT CONVERGED)' * doubtful}", parse_math=False, color="red" if doubtful else "black"
    )
    extent = (0, columns * maps.attrs["pixel_um"], rows * maps.attrs["pixel_um"], 0)
    species = [maps.isel(species=index) for index in range(panels - 1)]
    images = [(4 * maps["photons"], "Recorded", "photons a pixel")]
    images += [
        (1000 * own["rate"], f"{own['tau']:.3f} ± {own['tau_sd']:.3f} ns", "detections in 1,000 pulses")
        for own in species
    ]
    for axes, (image, name, unit) in zip(upper.subplots(1, panels, squeeze=False)[0], images, strict=True):
        shown = axes.imshow(image, extent=extent, vmin=0, cmap="magma")
        axes.set(title=name, xlabel="µm")
        upper.colorbar(shown, ax=axes, label=unit, location="bottom", shrink=0.9)
    lifetimes, counts = lower.subplots(1, 2, width_ratios=[3, 1])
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
    return figure
