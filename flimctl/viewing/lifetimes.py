"""The live view's picture: each position's latest image, analysed at the size at which it is shown."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.blocks import Block
from flimctl.analysis.discovery import configure
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.errors import InputError, suggest
from flimctl.model.decays import Decays
from flimctl.model.wells import Well, letters_of
from flimctl.plots import arranging
from flimctl.plots.layers import (
    binned_shape,
    factor_for,
    light_of,
    main_name,
    one_image,
    reduced,
    resampled,
)
from flimctl.viewing.rates import Rates, counts_per_s

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PIXELS, _MOSAIC_PIXELS = 140_000, 400_000
# Dim images are binned until their bright parts have this many photons.
_PHOTONS, _BRIGHT_SHARE, _MOST_BINNING = 100, 0.9, 8


@dataclass(frozen=True)
class Run:
    """What is known of a run from its start. Runs that continue each other have the same `key`."""

    key: str
    title: str
    positions: int
    wells: list[Well]


@dataclass(frozen=True)
class Image:
    """An image on disk, which may be a scan in progress."""

    run: Run
    block: Block
    position: int
    time_s: float
    caption: str


@dataclass(frozen=True)
class _Tile:
    planes: NDArray[np.float32]
    """The value, the photons, g and s."""
    stage_um: list[float]


class Lifetimes:
    """A `Scene` that takes `Image` after `Image`."""

    def __init__(
        self, analysis: Analysis, variable: str | None, limits: tuple[float, float] | None, channel: object
    ) -> None:
        self._analysis, self._variable, self._limits, self._channel = analysis, variable, limits, channel
        self._tiles: dict[int, _Tile] = {}
        self._latest: Image | None = None

    def start(self) -> None:
        """Load the kernels and Matplotlib, and leave the other cores to the run."""
        import numba

        import flimctl.plots.panels  # noqa: F401

        numba.config.NUMBA_NUM_THREADS = 1
        self._analysis.warm_up()
        configure("phasor").warm_up()

    def take(self, item: Image) -> None:
        """Analyse an image, in place of the last at its position."""
        from flimctl.plots.measured import Measured, as_image

        block = item.block
        data = as_image(self._one_channel(block.source.load(block.rows, block.sizes, block.coords)))
        shape = tuple(data.pixel_sizes.values())
        factor = factor_for(shape, max(min(_PIXELS, _MOSAIC_PIXELS / item.run.positions), 4))
        analysis = self._binned(data, factor)
        measured = Measured(data, one_image(apply(analysis, data)), analysis)
        name, rest = main_name(measured.layers, self._variable), max(int(factor / measured.step), 1)
        lights = {"intensity", "photons"} & set(measured.layers)
        layers = reduced(measured.layers, {name, *lights}, rest)
        values = layers[name].values
        phasors = [layer.values for layer in measured.phasors(rest).values()] or [values * np.nan] * 2
        phasors = [np.where(np.isfinite(values), part, np.nan) for part in phasors]
        # Tiles may be binned differently, so their light is compared by recorded pixel.
        planes = [values, light_of(layers) / measured.step**2, *phasors]
        own_shape, step = binned_shape(shape, factor), factor / (measured.step * rest)
        if not self._latest or self._latest.run.key != item.run.key:
            self._tiles, self._rates = {}, Rates()
        self._tiles[item.position] = _Tile(
            np.array([resampled(plane, own_shape, step) for plane in planes], np.float32),
            [float(block.coords.get(name, np.nan)) for name in ("stage_y", "stage_x")],
        )
        self._rates.add(item.time_s, counts_per_s(data))
        binning = round(measured.step * rest)
        self._latest = replace(item, caption=item.caption + f", binned {binning} × {binning}" * (binning > 1))
        self._layer, self._period_ns = layers[name], data.period_ns / measured.harmonic
        self._pixel_um = data.pixel_um and data.pixel_um * factor

    def _one_channel(self, data: Decays) -> Decays:
        """Choose among the detectors of one scan."""
        if "channel" not in data.counts.dims:
            return data
        names = list(map(str, data.counts["channel"].values))
        wanted = names[0] if self._channel is None else str(self._channel)
        if wanted not in names:
            raise InputError(f"The run has no channel {wanted!r}. {suggest(wanted, names)}")
        return data.isel(channel=names.index(wanted))

    def _binned(self, data: Decays, factor: int) -> Analysis:
        if not isinstance(self._analysis, PixelAnalysis) or "binning" in self._analysis.model_fields_set:
            return self._analysis
        bright = np.quantile(data.counts.thin(y=3, x=3).sum("delay"), _BRIGHT_SHARE)
        for_photons = min(math.ceil(math.sqrt(_PHOTONS / max(bright, 1))), _MOST_BINNING)
        return self._analysis.model_copy(update={"binning": max(factor, for_photons)})

    def draw(self, figure: Figure) -> None:
        """Draw the map above the histogram, the phasor plot and the count rate."""
        from flimctl.plots.colours import usual_limits
        from flimctl.plots.panels import draw_histogram, draw_map, draw_phasors

        assert self._latest
        figure.suptitle(f"{self._latest.run.title}: {self._latest.caption}", parse_math=False)
        grid = figure.add_gridspec(2, height_ratios=[2, 1])
        upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
        axes, (histogram, phasor, rate) = upper.subplots(), lower.subplots(1, 3)
        planes = np.stack([tile.planes for tile in self._tiles.values()], axis=1)
        values, light, g, s = planes.reshape(4, -1, planes.shape[-1])
        limits = self._limits or usual_limits(values, light)
        whole, whole_light = self._composed(axes, self._latest.run, planes[:2])
        draw_map(axes, self._named(whole), whole_light, limits, self._pixel_um)
        draw_histogram(histogram, self._named(values), light, limits)
        draw_phasors(phasor, g, s, self._period_ns)
        histogram.set_yticks([])
        self._rates.draw(rate)

    def _named(self, values: NDArray[Any]) -> xr.DataArray:
        return xr.DataArray(values, name=self._layer.name, attrs=self._layer.attrs)

    def _composed(self, axes: Axes, run: Run, planes: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the tiles in their places, and name the rows and columns of a plate on `axes`."""
        shape, taken = planes.shape[2:], list(self._tiles)
        stage_um = np.array([tile.stage_um for tile in self._tiles.values()])
        if run.wells:
            first = np.min(run.wells, axis=0)
            all_corners, pitch = arranging.in_wells(np.array(run.wells) - first, shape)
            corners, last = all_corners[taken], np.max(run.wells, axis=0)
            for side, axis in enumerate((axes.yaxis, axes.xaxis)):
                lines = range(first[side], last[side] + 1)
                names = [str(line + 1) if side else letters_of(line) for line in lines]
                axis.set_ticks((np.arange(len(lines)) + 0.47) * pitch[side], names, minor=True)
        elif self._pixel_um and arranging.is_mosaic(stage_um, shape, self._pixel_um):
            corners = all_corners = (stage_um - stage_um.min(axis=0)) / self._pixel_um
        else:
            all_corners = arranging.in_a_grid(max(run.positions, max(taken) + 1), shape)
            corners = all_corners[taken]
        whole = np.zeros((2, *all_corners.max(axis=0).round().astype(int) + shape), np.float32)
        whole[0] = np.nan
        for (top, left), own in zip(corners.round().astype(int), planes.swapaxes(0, 1), strict=True):
            whole[:, top : top + shape[0], left : left + shape[1]] = own
        return whole
