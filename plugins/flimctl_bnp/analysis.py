"""The settings of ``bnp``, and the way from an image to its two problems."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xarray as xr
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from flimctl.api import (
    Decays,
    InputError,
    PixelAnalysis,
    Poisson,
    Setup,
    Species,
    Variables,
    response_from_dye,
)
from flimctl_bnp.arrivals import SHORTEST_NS, timing
from flimctl_bnp.checkpoint import Checkpoint
from flimctl_bnp.layout import KEPT_DRAWS, arrange
from flimctl_bnp.priors import SLOTS
from flimctl_bnp.problem import MAX_PIXELS, Problem, Scan, pose, read_scan
from flimctl_bnp.sampling import Sampler

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Species are counted on an image that is binned to at most this many pixels.
_SEARCH_PIXELS = 2000
_MAX_PSF_SD_PX = 30
_LEAST_BUDGET_S, _BUDGET_S_PER_PIXEL = 180, 0.03


class Bnp(PixelAnalysis):
    """Samples the number of species, their lifetimes and their maps, from all photons and empty pulses."""

    max_sizes: ClassVar[Mapping[str, int]] = {"species": SLOTS, "draw": KEPT_DRAWS}

    psf_sd_um: float = Field(gt=0, allow_inf_nan=False)
    """The standard deviation of the PSF: its full width at half maximum over 2.355."""
    seed: NonNegativeInt = 0
    """The same seed gives the same result, unless time runs out."""
    chains: int = Field(default=4, ge=2, le=64)
    """Independent chains, which run in parallel."""
    time_budget_s: PositiveFloat | None = None
    """Stop after about this long, converged or not. By default 180 s, or 0.03 s a pixel if that is more."""
    checkpoint: Path | None = None
    """A folder that keeps the chains, so that the same call goes on where it stopped."""
    gp_amplitude: float | None = Field(default=None, ge=0.01, le=10)
    """The standard deviation of each map's logarithm. By default it is learned."""
    gp_length_um: PositiveFloat | None = None
    """The distance over which each map varies. By default it is learned."""
    min_photons: NonNegativeFloat = 0
    """Leave out pixels with fewer photons than this, after binning. Empty ones are information too."""
    background: NonNegativeFloat | None = None
    """Counts per bin in one pixel before binning, if known. By default it is learned, with afterpulsing."""

    def setup(self, data: Decays) -> Setup:
        """Return the image as it is to be sampled, or say what it lacks."""
        if data.kind != "tcspc" or not isinstance(data.noise, Poisson) or set(data.pixel_sizes) != {"y", "x"}:
            raise InputError(f"bnp needs a scanned TCSPC image with y and x, not {data}. Use lsq.")
        if data.pulses is None:
            raise InputError(
                "bnp needs the laser pulses of each pixel. Give pulses= when reading: "
                "the dwell time of all frames over the period."
            )
        if data.pixel_um is None:
            raise InputError("bnp needs the size of a pixel. Give pixel_um= when reading.")
        if math.prod(data.pixel_sizes.values()) > MAX_PIXELS * self.binning**2:
            raise InputError(f"bnp takes at most {MAX_PIXELS:,} pixels. Use binning, or a part of the image.")
        for name, length_um in (
            ("psf_sd_um", self.psf_sd_um),
            ("gp_length_um", (self.gp_length_um or self.psf_sd_um) / 5),
        ):
            if not 0.005 < length_um / data.pixel_um < _MAX_PSF_SD_PX:
                raise InputError(
                    f"{name} is {getattr(self, name)}, but a pixel is {data.pixel_um} µm. Give both in µm."
                )
        setup = super().setup(data)
        if self.reference_tau_ns is None:
            return setup
        response = response_from_dye(self.dye_for(setup.data), self.reference_tau_ns)
        return replace(setup, data=replace(setup.data, response=response))

    def analyze(self, data: Decays) -> xr.Dataset:
        """Return the posterior of one image, on a grid twice as fine."""
        setup = self.setup(data)
        return (
            self._sample(setup).assign(self.measure(setup)).assign_attrs(response=self.response_note(setup))
        )

    def measure(self, setup: Setup) -> Variables:
        """Return what is settled before sampling."""
        return setup.record()

    def methods(self) -> str:
        """Return the analysis in words."""
        return (
            "The number of species, their lifetimes and their maps were inferred with the Bayesian "
            "nonparametric model BNP-FLIM (Fazel et al., ACS Photonics 2023), for a Gaussian point spread "
            f"function with a standard deviation of {self.psf_sd_um:g} µm. The posterior was sampled by "
            f"Hamiltonian Monte Carlo in {self.chains} chains (seed {self.seed})."
        )

    def plot(self, maps: xr.Dataset, title: str = "") -> Figure:
        """Return each species' map, the lifetimes' posteriors and the probability of each count."""
        from flimctl_bnp.plots import overview

        return overview(maps, title)

    def _sample(self, setup: Setup) -> xr.Dataset:
        times = timing(setup)
        scan, pixel_um = read_scan(setup, times), setup.data.pixel_um or 0.0
        if not scan.histogram.any():
            raise InputError("bnp found no photons to analyse. Check the channel, the mask and min_photons.")
        known_rate = None
        if self.background is not None:
            known_rate = (
                self.background * self.binning**2 * setup.used.sum() / scan.pulses[scan.pulses > 0].mean()
            )

        def problem(of: Scan, binning: int, dark_rate: float | None) -> Problem:
            size_um, pooled = pixel_um * binning, self.binning * binning
            # A pool of pixels blurs like a box.
            psf_sd_px = math.hypot(self.psf_sd_um / size_um, math.sqrt((1 - pooled**-2) / 12))
            length_px = self.gp_length_um and self.gp_length_um / size_um
            return pose(
                of, times, psf_sd_px, amplitude=self.gp_amplitude, length_px=length_px, dark_rate=dark_rate
            )

        settings = self.model_dump_json(
            include={"psf_sd_um", "seed", "chains", "gp_amplitude", "gp_length_um", "binning"}
        )
        checkpoint = Checkpoint(
            self.checkpoint, f"{settings} {pixel_um} {known_rate}", *scan, *times.arrivals
        )
        budget_s = self.time_budget_s or max(_LEAST_BUDGET_S, _BUDGET_S_PER_PIXEL * scan.pulses.size)
        sampler = Sampler(self.chains, self.seed, budget_s, checkpoint)
        binning = math.ceil(math.sqrt(scan.pulses.size / _SEARCH_PIXELS))
        shortest_ns, longest_ns = np.clip(Species((None, None)).guess(setup).tau_ns, 4 * SHORTEST_NS, 20)
        census = sampler.search(
            problem(scan.binned(binning), binning, known_rate), (shortest_ns / 1.3, longest_ns * 1.3)
        )
        whole = problem(scan, 1, known_rate if census.has_background else known_rate or 0.0)
        return arrange(sampler.refine(whole, census), whole, scan, pixel_um, self.chains)
