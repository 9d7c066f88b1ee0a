"""What analyses that treat each pixel alone have in common: binning, masks, thresholds and advice."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, InstanceOf, NonNegativeFloat, model_validator

from flimctl.analysis.base import Analysis
from flimctl.errors import InputError
from flimctl.fitting.pooled import bad_pixels
from flimctl.fitting.setup import Setup, Variables
from flimctl.io.images import read_labels
from flimctl.io.read import read
from flimctl.model.cutting import thinned
from flimctl.model.decays import Decays
from flimctl.model.maps import check_fits, flatten_map
from flimctl.model.noise import Poisson
from flimctl.model.pooling import pool_sum
from flimctl.model.status import Status, status_attrs

_BINNINGS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)
_JUDGED_PIXELS = 1 << 22


class PixelAnalysis(Analysis):
    """An analysis of each pixel's decay. Subclasses implement `measure`."""

    binning: int = Field(default=1, ge=1, le=4096)
    """Pool n × n pixels first."""
    min_photons: NonNegativeFloat = 50
    """Leave out pixels with fewer photons than this, after binning."""
    mask: xr.DataArray | np.ndarray | Path | None = None
    """An image or its path, before binning, that is true or non-zero where pixels are wanted."""
    window_ns: tuple[FiniteFloat, FiniteFloat] | None = None
    """The first and last delay to use. By default, all but the dead bins at the ends of a TCSPC window."""
    background: NonNegativeFloat | xr.DataArray | None = None
    """Counts per gate or bin in one pixel before binning, if known. By default it is estimated."""
    dead_time_ns: NonNegativeFloat | None = None
    """Correct TCSPC data for this dead time after each photon, if its noise model does not say."""
    reference: InstanceOf[Decays] | Path | None = None
    """A dye of one known lifetime, recorded in the same way, to use in place of the response."""
    reference_tau_ns: NonNegativeFloat | None = None
    """The lifetime of the reference."""

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if (self.reference is None) != (self.reference_tau_ns is None):
            raise ValueError("reference and reference_tau_ns go together: give both")
        if self.window_ns and self.window_ns[0] >= self.window_ns[1]:
            raise ValueError(f"window_ns is {self.window_ns}, but its start must come before its stop")
        return self

    @abstractmethod
    def measure(self, setup: Setup) -> Variables:
        """Return the result's variables, with ``photons`` and ``status`` among them. See `as_maps`."""

    def analyze(self, data: Decays) -> xr.Dataset:
        """Return the maps of one image."""
        maps = self.maps_of(self.setup(data))
        if advice := self.advice(data, maps):
            maps.attrs["warning"] = advice
        return maps

    def maps_of(self, setup: Setup) -> xr.Dataset:
        """Return the maps of an image or of a block. With a `halo`, override this in place of `analyze`."""
        variables = self.measure(setup)
        variables |= _intensity(setup.data, variables["photons"])
        if "tau_sd" in variables and self.reference is None:
            variables["tau_sd"].values = with_calibration_error(setup.data, variables["tau_sd"].values)
        own = setup.data.counts.coords.variables
        maps = xr.Dataset(
            variables, coords={name: coord for name, coord in own.items() if "delay" not in coord.dims}
        )
        if setup.data.pixel_um:
            maps.attrs["pixel_um"] = float(setup.data.pixel_um)
        maps.attrs["response"] = self.response_note(setup)
        return maps

    def advice(self, data: Decays, maps: xr.Dataset) -> str | None:
        """Return what the user should know about the maps of a whole image, which may be lazy."""
        return self._advice(*(sampled(maps.variables[name]) for name in ("status", "photons")))

    def response_note(self, setup: Setup) -> str:
        """Return where the response came from, in words."""
        return (
            setup.response_note()
            if self.reference is None
            else f"reference dye of {self.reference_tau_ns} ns"
        )

    def dye_for(self, data: Decays) -> Decays:
        """Return the reference that matches a binned image: pixel for pixel on a camera, else summed."""
        dye = self.reference if isinstance(self.reference, Decays) else read(self.reference)
        if "channel" in dye.counts.dims and "channel" in data.counts.coords:
            matching = np.flatnonzero(dye.counts["channel"].values == data.counts["channel"].values)
            dye = dye.isel(channel=matching[0]) if matching.size else dye
        if set(dye.pixel_sizes) - {"y", "x"}:
            raise InputError(
                f"The reference must be one image, but it has {dye.pixel_sizes}. Select one with .isel."
            )
        if dye.kind != data.kind or not math.isclose(dye.period_ns, data.period_ns, rel_tol=1e-3):
            raise InputError(f"The reference, {dye}, was not recorded like the data, {data}.")
        dye = dye.load()
        # A camera's pixels each have their own gate; a scanner's share one detector.
        if data.kind == "gated" and (binned := dye.bin(self.binning)).pixel_sizes == data.pixel_sizes:
            return replace(binned, counts=binned.counts.transpose(*data.counts.dims))
        return dye.sum()

    def setup(self, data: Decays) -> Setup:
        """Return the image as it is to be measured: masked and binned."""
        if self.mask is not None:
            data = data.without(~self._wanted(data))
        if self.dead_time_ns is not None:
            data = replace(data, noise=Poisson(self.dead_time_ns))
        setup = Setup(data, self.window_ns, min_photons=self.min_photons)
        return (setup if self.background is None else setup.with_background(self.background)).binned(
            self.binning
        )

    def _wanted(self, data: Decays) -> xr.DataArray:
        mask: Any = read_labels(self.mask) if isinstance(self.mask, Path) else self.mask
        if not isinstance(mask, xr.DataArray):
            dims = [dim for dim in ("y", "x") if dim in data.counts.dims]
            if np.ndim(mask) != len(dims):
                raise InputError(
                    f"mask has shape {np.shape(mask)}, but it needs one axis for each of {dims}."
                )
            mask = xr.DataArray(mask, dims=dims)
        check_fits("mask", mask, data.pixel_sizes)
        return xr.DataArray(np.nan_to_num(mask.values) != 0, dims=mask.dims)

    def _advice(self, status: xr.Variable[Any, Any], photons: xr.Variable[Any, Any]) -> str | None:
        codes = status.values
        if np.count_nonzero(codes) <= codes.size / 2:
            return None
        wanted = codes != Status.MASKED
        dim, light = codes == Status.TOO_DIM, np.nan_to_num(photons.values) * wanted
        # Empty space around bright cells is no reason to bin.
        is_too_dark = dim.sum() > wanted.sum() / 2 and light[dim].sum() >= 0.25 * light.sum()
        for code, remedy in {
            Status.INVALID: "hold NaN, negative counts or more counts than frames. "
            "Give raw counts and their noise",
            Status.SATURATED: "are saturated. Shorten the exposure or lower the laser's power",
            Status.UNDETERMINED: "cannot support this fit. Use fewer components, shared=True or more binning",
        }.items():
            if np.count_nonzero(codes == code) > (wanted & ~dim).sum() / 2 and not is_too_dark:
                return f"Most pixels {remedy}."
        if not is_too_dark:
            if np.isin(codes, (Status.GOOD, Status.EXTRAPOLATED)).any():
                return None
            tried = codes[wanted & ~dim] if (wanted & ~dim).any() else codes.ravel()
            commonest = Status(int(np.bincount(tried).argmax()))
            return f"No pixel has an answer: most that were tried are {commonest.name}."
        found = (
            f"{dim.sum() / wanted.sum():.0%} of the pixels have fewer than {self.min_photons:g} photons "
            "and were left out."
        )
        image = xr.DataArray(light, dims=photons.dims)
        for factor in _BINNINGS:
            pooled = pool_sum(image, {"y": factor, "x": factor}).values
            enough = pooled >= self.min_photons
            if enough.any() and (
                enough.sum() > np.count_nonzero(pooled) / 2 or pooled[enough].sum() >= 0.8 * pooled.sum()
            ):
                return f"{found} Use binning={factor * self.binning}."
        return f"{found} No binning helps: record more photons."


def sampled(values: xr.Variable[Any, Any]) -> xr.Variable[Any, Any]:
    """Return a map in memory; of a huge one, enough pixels to judge it by."""
    # The maps may lie in a folder that only this computer sees.
    return values.isel(thinned(values.sizes, _JUDGED_PIXELS)).compute(scheduler="synchronous")


def with_calibration_error(data: Decays, tau_sd_ns: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return deviations, which end in the image's pixels, widened by the errors of its calibrated gates."""
    if data.calibration is None or data.calibration.tau_floor_ns is None:
        return tau_sd_ns
    by_pixel = tau_sd_ns.reshape(-1, data.counts.size // data.delay_ns.size)
    floor_ns = flatten_map(data.calibration.tau_floor_ns, data.pixel_sizes)
    return np.asarray(np.sqrt(by_pixel**2 + floor_ns**2)).reshape(tau_sd_ns.shape)


def _intensity(data: Decays, photons: xr.Variable[Any, Any]) -> Variables:
    """Return the counts as a dark-free, even detector would have recorded them, given a flat field."""
    if data.calibration is None or data.calibration.flat_field is None:
        return {}
    known, sizes = data.calibration, data.pixel_sizes
    dark = flatten_map(0 if known.dark_counts is None else known.dark_counts, sizes) * data.delay_ns.size
    flat = flatten_map(data.calibration.flat_field, sizes)
    values = (photons.values.ravel() - dark) / np.where(bad_pixels(data) | (flat <= 0), np.nan, flat)
    return {"intensity": photons.copy(data=values.reshape(photons.shape))}


def as_maps(
    setup: Setup, flat: Mapping[str, NDArray[Any]], status: NDArray[np.uint8], units: Mapping[str, str]
) -> Variables:
    """Return flattened maps as variables in the image's shape, for each name in `units` that is there.

    A map with several rows gains the dimension ``component``.
    """
    sizes = setup.data.pixel_sizes
    dims, shape = tuple(sizes), tuple(sizes.values())
    variables = {
        name: xr.Variable(
            ("component", *dims)[2 - flat[name].ndim :],
            flat[name].reshape(flat[name].shape[:-1] + shape),
            {"units": unit},
        )
        for name, unit in units.items()
        if name in flat
    }
    return variables | {"status": xr.Variable(dims, status.reshape(shape), status_attrs())}
