"""Each kind of plot, drawn into given axes. Names from results are never read as mathtext."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.offsetbox import AnchoredText
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from numpy.typing import NDArray

from flimctl.plots import phasors
from flimctl.plots.colours import COLOURS, Limits, shaded
from flimctl.plots.curves import Curves
from flimctl.plots.layers import label_of

type Image = NDArray[np.floating]

_FEW_POINTS = 500


def draw_map(axes: Axes, layer: xr.DataArray, light: Image, limits: Limits, pixel_um: float | None) -> None:
    """Draw an image whose brightness is photons, with a colour bar and a scale bar."""
    axes.imshow(shaded(layer.values.astype(np.float32), light, limits), interpolation="antialiased")
    label = label_of(layer) + ("; brightness is photons" if np.ptp(light) else "")
    finish_image(axes, ScalarMappable(Normalize(*limits), COLOURS), label, pixel_um)


def finish_image(axes: Axes, colours: ScalarMappable, label: str, pixel_um: float | None) -> None:
    """Give an image its colour bar and, if the size of a pixel is known, a scale bar."""
    axes.set(xticks=[], yticks=[])
    beside = axes.inset_axes((1.015, 0, 0.025, 1))
    axes.figure.colorbar(colours, cax=beside).set_label(label, parse_math=False)
    if pixel_um:
        width, height = (abs(end - start) for start, end in (axes.get_xlim(), axes.get_ylim()))
        length_um = float(f"{width * pixel_um / 7:.1g}")
        size = (length_um / pixel_um, f"{length_um:g} µm", "lower right")
        bar = AnchoredSizeBar(
            axes.transData, *size, pad=0.3, sep=3, color="white", size_vertical=height / 150
        )
        bar.patch.set(facecolor="black", alpha=0.5, linewidth=0)
        axes.add_artist(bar)


def draw_histogram(axes: Axes, layer: xr.DataArray, light: Image, limits: Limits) -> None:
    """Draw the photons at each value, in the map's colours."""
    known, margin = np.isfinite(layer.values), 0.2 * (limits[1] - limits[0])
    span = (limits[0] - margin, limits[1] + margin)
    heights, edges = np.histogram(
        layer.values[known].astype(float), 80, span, weights=light[known].astype(float)
    )
    bars = [
        [(left, 0), (left, height), (right, height), (right, 0)]
        for left, right, height in zip(edges[:-1], edges[1:], heights, strict=True)
    ]
    colours = COLOURS(Normalize(*limits)((edges[1:] + edges[:-1]) / 2))
    axes.add_collection(PolyCollection(bars, facecolors=colours, edgecolors="face", linewidths=0.3))
    axes.set(xlim=span, ylim=(0, 1.05 * heights.max() or 1), ylabel="photons" if np.ptp(light) else "pixels")
    axes.set_xlabel(label_of(layer), parse_math=False)


def draw_phasors(axes: Axes, g: Image, s: Image, period_ns: float) -> None:
    """Draw how many pixels have each phasor, and the semicircle of single lifetimes."""
    rows, columns = phasors.CELLS
    left, right, top = (phasors.LOWEST + phasors.CELL * cells for cells in (0, columns, rows))
    column, row = phasors.cells(g, s)
    inside = column != phasors.OUTSIDE
    if inside.sum() > _FEW_POINTS:
        density = np.bincount(row[inside].astype(int) * columns + column[inside], minlength=rows * columns)
        extent = (left, right, left, top)
        axes.imshow(density.reshape(rows, columns), "viridis_r", LogNorm(0.5), origin="lower", extent=extent)
    else:
        axes.plot(g.ravel(), s.ravel(), ".", color="crimson")
    angle = np.linspace(0, np.pi, 200)
    axes.plot(0.5 + 0.5 * np.cos(angle), 0.5 * np.sin(angle), color="0.3", linewidth=0.8)
    marks = phasors.marks(period_ns)
    axes.plot(*np.reshape(list(marks.values()), (-1, 2)).T, "k.", markersize=4)
    for label, point in marks.items():
        axes.annotate(label, point, xytext=(3, 3), textcoords="offset points", size=8)
    axes.set(xlim=(left, right), ylim=(left, top), aspect="equal", xlabel="g", ylabel="s")


def draw_decay(upper: Axes, lower: Axes, curves: Curves, numbers: Mapping[str, float], *, log: bool) -> None:
    """Draw one decay with its fit, and below it the residuals."""
    delay_ns = curves.delay_ns
    upper.plot(delay_ns, curves.counts[0], ".", color="0.35", markersize=4)
    upper.plot(delay_ns, np.where(curves.used, curves.model[0], np.nan), color="crimson")
    upper.add_artist(AnchoredText(_fit_in_words(numbers), "upper right", frameon=False))
    upper.set(ylabel="counts")
    upper.tick_params(labelbottom=False)
    if log:
        upper.set_yscale("symlog", linthresh=1, linscale=0.3)
    residuals = np.where(curves.used, ((curves.counts - curves.model) / curves.deviations())[0], np.nan)
    reach = 1.1 * np.max(abs(residuals), where=np.isfinite(residuals), initial=3)
    lower.sharex(upper)
    lower.axhline(0, color="crimson", linewidth=0.8)
    lower.plot(delay_ns, residuals, ".", color="0.35", markersize=3)
    lower.set(xlabel="delay (ns)", ylabel="residual (σ)", ylim=(-reach, reach))


def _fit_in_words(numbers: Mapping[str, float]) -> str:
    if not np.isfinite(numbers.get("chi2", np.nan)):
        return "no fit"
    lines = []
    for suffix in ("", "_1", "_2", "_3"):
        if f"tau{suffix}" in numbers:
            share = f", {numbers[f'fraction{suffix}']:.0%}" if f"fraction{suffix}" in numbers else ""
            lines.append(f"{numbers[f'tau{suffix}']:.3f} ± {numbers[f'tau_sd{suffix}']:.3f} ns{share}")
    return "\n".join([*lines, f"χ² {numbers['chi2']:.2f}"])
