"""What analyses that treat each pixel alone have in common: binning, masks, thresholds and advice."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, NonNegativeFloat, model_validator

from flimctl.analysis.base import Analysis
from flimctl.errors import InputError
from flimctl.fitting.setup import Setup
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.maps import check_fits
from flimctl.model.pooling import pool_sum
from flimctl.model.status import Status, status_attrs

_BINNINGS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)


class PixelAnalysis(Analysis):
    """An analysis of each pixel's decay. Subclasses implement `measure`."""

    binning: int = Field(1, ge=1, le=4096)
    """Pool n × n pixels first."""
    min_photons: NonNegativeFloat = 50
    """Leave out pixels with fewer photons than this, after binning."""
    mask: xr.DataArray | np.ndarray | None = None
    """An image, before binning, that is true or non-zero where pixels are wanted."""
    window_ns: tuple[FiniteFloat, FiniteFloat] | None = None
    """The first and last delay to use. By default, all but the dead bins at the ends of a TCSPC window."""
    background: NonNegativeFloat | xr.DataArray | None = None
    """Counts per gate or bin in one pixel before binning, if known. By default it is estimated."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window_ns and self.window_ns[0] >= self.window_ns[1]:
            raise ValueError(f"window_ns is {self.window_ns}, but its start must come before its stop")
        return self

    @abstractmethod
    def measure(self, setup: Setup) -> dict[str, xr.Variable]:
        """Return the result's variables, with ``photons`` and ``status`` among them. See `as_maps`."""

    def analyze(self, data: Decays) -> xr.Dataset:
        """Return the maps of one image."""
        setup = self.setup(data)
        variables = self.measure(setup)
        own = setup.data.counts.coords.variables
        maps = xr.Dataset(
            variables, coords={name: coord for name, coord in own.items() if "delay" not in coord.dims}
        )
        if setup.data.pixel_um:
            maps.attrs["pixel_um"] = float(setup.data.pixel_um)
        maps.attrs["response"] = self.response_note(setup)
        if advice := self._advice(variables["status"], variables["photons"]):
            maps.attrs["warning"] = advice
        return maps

    def response_note(self, setup: Setup) -> str:
        """Return where the response came from, in words."""
        return setup.response_note()

    def setup(self, data: Decays) -> Setup:
        """Return the image as it is to be measured: masked and binned."""
        calibration = data.calibration or Calibration()
        if self.mask is not None:
            unwanted = ~self._wanted(data)
            bad = calibration.bad_pixels
            calibration = replace(
                calibration, bad_pixels=unwanted if bad is None else unwanted | bad.astype(bool)
            )
        if self.background is not None:
            # As dark counts, it is pooled along with the pixels.
            calibration = replace(calibration, dark_counts=self.background)
        if self.mask is not None or self.background is not None:
            data = replace(data, calibration=calibration)
        data = data.bin(self.binning)
        background = (
            data.calibration.dark_counts if data.calibration and self.background is not None else None
        )
        return Setup(data, self.window_ns, background, self.min_photons)

    def _wanted(self, data: Decays) -> xr.DataArray:
        mask = self.mask
        if not isinstance(mask, xr.DataArray):
            dims = [dim for dim in ("y", "x") if dim in data.counts.dims]
            if np.ndim(mask) != len(dims):
                raise InputError(
                    f"mask has shape {np.shape(mask)}, but it needs one axis for each of {dims}."
                )
            mask = xr.DataArray(mask, dims=dims)
        check_fits("mask", mask, data.pixel_sizes)
        return xr.DataArray(np.nan_to_num(mask.values) != 0, dims=mask.dims)

    def _advice(self, status: xr.Variable, photons: xr.Variable) -> str | None:
        codes = status.values
        if np.count_nonzero(codes) <= codes.size / 2:
            return None
        wanted = codes != Status.MASKED
        for code, remedy in {
            Status.INVALID: "hold NaN, negative counts or more counts than frames. Give raw counts and their noise",
            Status.SATURATED: "are saturated. Shorten the exposure or lower the laser's power",
        }.items():
            if np.count_nonzero(codes == code) > wanted.sum() / 2:
                return f"Most pixels {remedy}."
        dim = codes == Status.TOO_DIM
        light = np.nan_to_num(photons.values) * wanted
        # Empty space around bright cells is no reason to bin.
        if dim.sum() <= wanted.sum() / 2 or light[dim].sum() < 0.25 * light.sum():
            unanswered = np.isin(codes, (Status.GOOD, Status.EXTRAPOLATED), invert=True).all()
            return (
                f"No pixel has an answer: most are {Status(np.bincount(codes.ravel()).argmax()).name}."
                if unanswered
                else None
            )
        found = f"{dim.sum() / wanted.sum():.0%} of the pixels have fewer than {self.min_photons:g} photons and were left out."
        image = xr.DataArray(light, dims=photons.dims)
        for factor in _BINNINGS:
            pooled = pool_sum(image, {"y": factor, "x": factor}).values
            enough = pooled >= self.min_photons
            if enough.any() and (
                enough.sum() > np.count_nonzero(pooled) / 2 or pooled[enough].sum() >= 0.9 * pooled.sum()
            ):
                return f"{found} Use binning={factor * self.binning}."
        return f"{found} No binning helps: record more photons."


def as_maps(
    setup: Setup, flat: Mapping[str, NDArray[Any]], status: NDArray[np.uint8], units: Mapping[str, str]
) -> dict[str, xr.Variable]:
    """Return flattened maps as variables in the image's shape, for each name in `units` that is there."""
    sizes = setup.data.pixel_sizes
    dims, shape = tuple(sizes), tuple(sizes.values())
    variables = {
        name: xr.Variable(dims, flat[name].reshape(shape), {"units": unit})
        for name, unit in units.items()
        if name in flat
    }
    return variables | {"status": xr.Variable(dims, status.reshape(shape), status_attrs())}
