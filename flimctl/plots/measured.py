"""One image with its result, and what its pictures need besides: phasors and fitted decays."""

import json
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import configure, installed_analyses
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.errors import FlimctlError, InputError
from flimctl.fitting.setup import Setup
from flimctl.model.decays import Decays
from flimctl.model.pooling import pool_sum
from flimctl.plots.curves import Fitted
from flimctl.plots.layers import Layers, binned_shape, layers_of, reduced, resampled

_FIT_VARIABLES = {"tau", "amplitude", "background"}
PHASOR_LAYERS = ("phasor g", "phasor s")


def analysis_of(maps: xr.Dataset) -> Analysis | None:
    """Return the analysis that made a result, if it is installed and its settings can be restored."""
    if maps.attrs.get("analysis") not in installed_analyses():
        return None
    settings = json.loads(maps.attrs.get("settings", "{}"))
    # Only an array's hash is recorded. The result itself shows what a mask left out.
    settings.pop("mask", None)
    try:
        return configure(maps.attrs["analysis"], **settings)
    except FlimctlError:
        return None


def as_image(data: Decays) -> Decays:
    """Return one image in memory with ``y`` and then ``x``, even if it is a line or a single decay."""
    if others := set(data.pixel_sizes) - {"y", "x"}:
        dim = min(map(str, others))
        raise InputError(f"The data has images along {dim!r}. Choose the result's with .isel({dim}=0).")
    if list(data.pixel_sizes) != ["y", "x"]:
        missing = [dim for dim in ("y", "x") if dim not in data.pixel_sizes]
        data = replace(data, counts=data.counts.expand_dims(missing).transpose("y", "x", "delay"))
    return data.load()


@dataclass(frozen=True)
class Measured:
    """An image from `as_image`, its maps in memory, and their analysis if that is known."""

    data: Decays
    maps: xr.Dataset
    analysis: Analysis | None

    @property
    def data_shape(self) -> tuple[int, int]:
        """Rows and columns of the recorded image."""
        return self.data.counts.sizes["y"], self.data.counts.sizes["x"]

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of the maps. A result with no pixels is shown over the recorded ones."""
        rows, columns = self.data_shape
        if not {"y", "x"} & set(self.maps.dims):
            return rows, columns
        return self.maps.sizes.get("y", 1), self.maps.sizes.get("x", 1)

    @cached_property
    def step(self) -> float:
        """Recorded pixels across one pixel of the maps, which are taken to cover the whole field."""
        ratio = max(self.data_shape) / max(self.shape)
        for binning in (json.loads(self.maps.attrs.get("settings", "{}")).get("binning"), math.ceil(ratio)):
            if isinstance(binning, int) and binned_shape(self.data_shape, max(binning, 1)) == self.shape:
                return max(binning, 1)
        if isinstance(self.analysis, PixelAnalysis) and any(
            abs(own * ratio - size) > 2 * max(ratio, 1)
            for own, size in zip(self.shape, self.data_shape, strict=True)
        ):
            raise InputError(
                f"Maps of {self.shape} pixels do not cover the whole field of {self.data_shape}. "
                "Select the same pixels of the data."
            )
        return ratio

    @cached_property
    def layers(self) -> Layers:
        """The maps, with ``photons`` from the data if the result has none."""
        own = {name: layer for name, layer in layers_of(self.maps).items() if layer.shape == self.shape}
        if "photons" in own:
            return own
        binning = max(round(self.step), 1)
        total = pool_sum(self.data.counts.sum("delay"), {"y": binning, "x": binning}).values
        photons = resampled(total, self.shape, self.step / binning)
        return own | {"photons": _layer("photons", photons, "counts")}

    def phasors(self, factor: int = 1) -> Layers:
        """Return g and s for squares of `factor` pixels of the maps, or nothing if the data has none."""
        for names in (("g", "s"), ("g_1", "s_1")):
            if set(names) <= set(self.layers) and "harmonic" in self.maps.variables:
                return dict(zip(PHASOR_LAYERS, reduced(self.layers, names, factor).values(), strict=True))
        binning = max(round(self.step * factor), 1)
        try:
            phasor = self._other("phasor", binning=binning)
            found = phasor.measure(phasor.setup(self.data))
        except InputError:
            # Data that only a fit can handle still gets the rest of its picture.
            return {}
        shape = binned_shape(self.shape, factor)
        return {
            layer: _layer(layer, resampled(found[name].values, shape, self.step * factor / binning), "1")
            for layer, name in zip(PHASOR_LAYERS, "gs", strict=True)
        }

    @property
    def harmonic(self) -> int:
        """The harmonic of `phasors`."""
        return int(np.ravel(self.maps.get("harmonic", 1))[0])

    @property
    def has_own_fit(self) -> bool:
        """Whether the result is a fit of exponentials. Any other is shown beside one lifetime of ``lsq``."""
        return isinstance(self.analysis, PixelAnalysis) and set(self.maps.data_vars) >= _FIT_VARIABLES

    def fitted(self, binning: int) -> Fitted:
        """Return the fit of each square of recorded pixels: the result's own, if those are its pixels."""
        if self.has_own_fit and binning == self.step:
            assert isinstance(self.analysis, PixelAnalysis)
            return Fitted(self.analysis.setup(self.data), self.maps)
        return self._refitted(self.data, binning=binning)

    def fitted_region(self, region: Any) -> Fitted:
        """Return the fit of the summed decay of the pixels, recorded or mapped, in which `region` is true."""
        if isinstance(region, xr.DataArray) and set(region.dims) == {"y", "x"}:
            region = region.transpose("y", "x")
        if np.shape(region) not in (self.shape, self.data_shape):
            raise InputError(f"region must be an image of {self.shape} pixels that is true inside it.")
        inside = np.nan_to_num(np.asarray(region, float)) != 0
        if inside.shape != self.data_shape:
            inside = resampled(inside, self.data_shape, 1 / self.step)
        labels = xr.DataArray(inside, dims=("y", "x"))
        background = getattr(self.analysis, "background", None)
        summed = None if background is None else float((labels * background).sum())
        return self._refitted(
            as_image(self.data.sum_regions(labels)), binning=1, mask=None, background=summed
        )

    def _refitted(self, data: Decays, **changes: Any) -> Fitted:
        try:
            if self.has_own_fit:
                assert self.analysis
                fitter: Any = configure(self.analysis, **changes)
            else:
                fitter = self._other("lsq", **changes)
            setup = fitter.setup(data)
            return Fitted(setup, xr.Dataset(fitter.measure(setup)))
        except InputError:
            # Too few delays for a fit are still worth seeing.
            return Fitted(Setup(data.bin(changes["binning"])), xr.Dataset())

    def _other(self, name: str, **changes: Any) -> Any:
        """Return another analysis with this one's window, background, mask and reference."""
        common = set(PixelAnalysis.model_fields) - {"min_photons"}
        own = dict(self.analysis) if isinstance(self.analysis, PixelAnalysis) else {}
        return configure(name, **{key: own[key] for key in common & set(own)} | changes)


def _layer(name: str, values: np.ndarray, units: str) -> xr.DataArray:
    return xr.DataArray(values, dims=("y", "x"), name=name, attrs={"units": units})
