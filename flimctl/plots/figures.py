"""The figures of one image's result."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from flimctl.analysis.apply import as_decays
from flimctl.analysis.base import Analysis
from flimctl.errors import InputError
from flimctl.plots.colours import Limits, usual_limits
from flimctl.plots.curves import Fitted
from flimctl.plots.layers import Layers, check_limits, layers_of, light_of, main_name, one_image
from flimctl.plots.measured import Measured, analysis_of, as_image
from flimctl.plots.panels import draw_decay, draw_histogram, draw_map, draw_phasors
from flimctl.plots.sheet import new_figure


def lifetime_map(
    maps: xr.Dataset,
    variable: str | None = None,
    *,
    limits: Limits | None = None,
    weighted: bool = True,
    title: str = "",
) -> Figure:
    """Return a map with a colour bar and a scale bar. Pixels with no answer are grey.

    Parameters
    ----------
    maps
        The result of one image, or a stitched mosaic.
    variable
        By default the lifetime. Components are numbered: ``"tau_1"``, ``"fraction_2"``.
    limits
        The ends of the colour bar. By default they hold 98 % of the photons.
    weighted
        Show each pixel's photons as its brightness.
    title
        Shown as plain text.
    """
    layer, light, limits = _shown(layers_of(one_image(maps)), variable, limits)
    aspect = float(np.clip(layer.shape[0] / layer.shape[1], 0.25, 0.9))
    axes = new_figure(9, 0.5 + 8 * aspect, title).subplots()
    draw_map(axes, layer, light if weighted else np.ones_like(light), limits, maps.attrs.get("pixel_um"))
    return _figure_of(axes)


def histogram(
    maps: xr.Dataset, variable: str | None = None, *, limits: Limits | None = None, title: str = ""
) -> Figure:
    """Return the photons at each lifetime, in the colours of `lifetime_map`, whose arguments it takes."""
    axes = new_figure(6, 4, title).subplots()
    draw_histogram(axes, *_shown(layers_of(one_image(maps)), variable, limits))
    return _figure_of(axes)


def phasor_plot(maps: xr.Dataset, *, title: str = "") -> Figure:
    """Return the phasor plot of a result of ``phasor``, at its first harmonic, over all of its images."""
    if not isinstance(maps, xr.Dataset) or not {"g", "s", "harmonic"} <= set(maps.variables):
        raise InputError("This is not a result of 'phasor'. Make one with flimctl.analyze(data, 'phasor').")
    first = maps.isel(harmonic=0, missing_dims="ignore")
    axes = new_figure(6.5, 4.7, title).subplots()
    period_ns = maps.attrs["period_ns"] / int(first["harmonic"])
    draw_phasors(axes, np.atleast_1d(first["g"]), np.atleast_1d(first["s"]), period_ns)
    return _figure_of(axes)


def decay_plot(
    maps: xr.Dataset,
    data: object,
    *,
    pixel: tuple[int, int] | None = None,
    region: Any = None,
    analysis: Analysis | None = None,
    title: str | None = None,
) -> Figure:
    """Return a recorded decay with its fit and residuals; by default that of the whole image.

    A result that is no fit of exponentials is shown beside one lifetime from ``lsq``.

    Parameters
    ----------
    maps, data
        The result of one image, and what it was made from: anything that `flimctl.analyze` takes.
    pixel
        A row and a column of the maps.
    region
        An image that is true in the pixels to add up. Their sum is fitted with the result's settings.
    analysis
        Needed only if its settings hold arrays, which a result does not record.
    title
        Shown as plain text.
    """
    measured = _measured(maps, data, analysis)
    if pixel is None:
        fitted = measured.fitted_region(np.ones(measured.shape) if region is None else region)
        index, place = 0, "All pixels" if region is None else "Region"
    elif region is not None:
        raise InputError("Give either pixel or region.")
    else:
        (fitted, index), place = _pixel(measured, pixel), "Pixel ({}, {})".format(*pixel)
    figure = new_figure(6.5, 4.8, _decay_title(measured, place) if title is None else title)
    _draw_fit(figure, fitted, index)
    return figure


def overview(
    maps: xr.Dataset, data: object = None, *, analysis: Analysis | None = None, title: str = ""
) -> Figure:
    """Return a result's map and histogram and, given its data, the phasor plot and a bright pixel's decay.

    The arguments are those of `decay_plot`.
    """
    maps = one_image(maps)
    measured = None if data is None else _measured(maps, data, analysis)
    layer, light, limits = _shown(measured.layers if measured else layers_of(maps), None, None)
    phasors = measured.phasors() if measured else {}
    aspect = float(np.clip(layer.shape[0] / layer.shape[1], 0.3, 0.62)) * (min(layer.shape) > 1)
    figure = new_figure(12, 3.9 + 10.4 * aspect, title)
    grid = figure.add_gridspec(2, height_ratios=[10.4 * aspect + 1e-3, 3.5])
    if aspect:
        draw_map(figure.add_subfigure(grid[0]).subplots(), layer, light, limits, maps.attrs.get("pixel_um"))
    has_histogram = layer.size > 1 or not measured
    lower = grid[1].subgridspec(1, has_histogram + bool(phasors) + bool(measured))
    panels = (figure.add_subfigure(lower[at]) for at in range(lower.ncols))
    if has_histogram:
        draw_histogram(next(panels).subplots(), layer, light, limits)
    known = np.isfinite(layer.values)
    if measured and phasors:
        g, s = (np.where(known | ~known.any(), part, np.nan) for part in phasors.values())
        draw_phasors(next(panels).subplots(), g, s, measured.data.period_ns / measured.harmonic)
    if measured:
        # A bright pixel, but not the brightest, which is often a flaw.
        choice = np.flatnonzero(known | ~known.any())
        chosen = choice[np.argsort(light.ravel()[choice])[int(0.9 * choice.size)]]
        row, column = divmod(int(chosen), light.shape[1])
        place = f"Pixel ({row}, {column})" if layer.size > 1 else "Decay"
        upper = _draw_fit(next(panels), *_pixel(measured, (row, column)))
        upper.set_title(_decay_title(measured, place), size=10)
    return figure


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _shown(layers: Layers, variable: str | None, limits: Limits | None) -> tuple[xr.DataArray, Any, Limits]:
    layer, light = layers[main_name(layers, variable)], light_of(layers)
    check_limits(limits)
    return layer, light, usual_limits(layer.values.astype(float), light) if limits is None else limits


def _measured(maps: xr.Dataset, data: object, analysis: Analysis | None) -> Measured:
    return Measured(as_image(as_decays(data)), one_image(maps), analysis or analysis_of(maps))


def _pixel(measured: Measured, pixel: tuple[int, int]) -> tuple[Fitted, int]:
    """Return the fit that holds a pixel of the maps, and the pixel's flattened index in it."""
    if np.shape(pixel) != (2,) or not all(
        isinstance(at, Integral) and 0 <= at < size for at, size in zip(pixel, measured.shape, strict=True)
    ):
        raise InputError(f"pixel is {pixel!r:.80}. Give a row and a column within {measured.shape}.")
    binning = max(round(measured.step), 1)
    fitted = measured.fitted(binning)
    place = [int((at + 0.5) * measured.step / binning) for at in pixel]
    return fitted, int(np.ravel_multi_index(place, fitted.shape, mode="clip"))


def _decay_title(measured: Measured, place: str) -> str:
    return place if measured.has_own_fit else f"{place}, beside one lifetime from lsq"


def _draw_fit(figure: Figure | SubFigure, fitted: Fitted, index: int) -> Axes:
    upper, lower = figure.subplots(2, height_ratios=[3, 1])
    numbers = {name: float(values[index]) for name, values in fitted.numbers().items()}
    draw_decay(upper, lower, fitted.curves(index, index + 1), numbers, log=fitted.setup.data.kind == "tcspc")
    return upper  # type: ignore[no-any-return]
