"""The settings of ``lsq`` and the layout of its result."""

from dataclasses import replace
from typing import Literal

import xarray as xr

from flimctl.api import PixelAnalysis, Setup, as_maps, example_decays, fit_pixels
from flimctl_lsq.paper import below_sliding_threshold

_UNITS = {
    "tau": "ns",
    "tau_sd": "ns",
    "photons": "counts",
    "amplitude": "counts",
    "background": "counts",
    "chi2": "1",
    "width_ns": "ns",
    "t0_ns": "ns",
}


class Lsq(PixelAnalysis):
    """Fits one exponential, convolved with the response, to each pixel."""

    preset: Literal["likelihood", "paper"] = "likelihood"
    """Maximum likelihood under the data's noise, or the gated SPAD paper's least squares and threshold."""

    def measure(self, setup: Setup) -> dict[str, xr.Variable]:
        """Return the fitted maps."""
        if self.preset == "paper":
            setup = replace(setup, too_dim=below_sliding_threshold(setup))
        fit = fit_pixels(setup, least_squares=self.preset == "paper")
        return as_maps(setup, fit.maps, fit.status, _UNITS) | setup.record()

    def warm_up(self) -> None:
        """Load the kernels for known and for unknown gates."""
        for data in example_decays():
            Lsq(preset=self.preset).analyze(data)
