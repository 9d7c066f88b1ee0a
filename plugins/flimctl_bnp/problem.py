"""One image as the sampler takes it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import InputError, Poisson, Setup, flatten_map
from flimctl.api import vector as v
from flimctl_bnp.arrivals import BINS, Timing
from flimctl_bnp.geometry import axis, geometry, sampling_px
from flimctl_bnp.likelihood import Counts
from flimctl_bnp.posterior import Model
from flimctl_bnp.priors import AFTERPULSING, BACKGROUND_SHARE, DARK, OFFSET, Priors
from flimctl_bnp.products import padded, zeros

MAX_PIXELS, MAX_PHOTONS = 1 << 20, 2e8
_BRIDGE_PHOTONS = 10
# The centres of the process's priors. The length is the paper's, against its PSF.
_AMPLITUDE, _LENGTH_KNOTS = 0.8, 2.6


class Scan(NamedTuple):
    """The photons of each pixel in the table's bins, and its pulses. Both are 0 where it is left out."""

    histogram: NDArray[np.float32]
    """(bin, y, x)"""
    pulses: NDArray[np.float32]

    def binned(self, n: int) -> Scan:
        """Return n × n pixels pooled."""
        starts = [np.arange(0, size, n) for size in self.pulses.shape]
        return Scan(*(np.add.reduceat(np.add.reduceat(part, starts[0], -2), starts[1], -1) for part in self))


def read_scan(setup: Setup, timing: Timing) -> Scan:
    """Return an image's photons and pulses, or say why it has none to give."""
    data = setup.data
    sizes: dict[Hashable, int] = {dim: data.pixel_sizes[dim] for dim in ("y", "x")}
    counts = data.counts.transpose("delay", "y", "x").values
    histogram = np.zeros((BINS, *sizes.values()), np.float32)
    for part, delays in zip(
        histogram, np.split(np.flatnonzero(setup.used), timing.first_of_bin[1:]), strict=False
    ):
        counts[delays].sum(axis=0, dtype=np.float32, out=part)
    assert data.pulses is not None
    assert isinstance(data.noise, Poisson)
    pulses = np.broadcast_to(flatten_map(data.pulses, sizes), histogram[0].size).reshape(histogram.shape[1:])
    bad = data.calibration.bad_pixels if data.calibration else None
    wanted = ~(histogram.sum(axis=0) < setup.min_photons)
    if bad is not None:
        wanted.ravel()[:] &= ~flatten_map(bad, sizes, bool)
    histogram[:, ~wanted] = 0
    photons = histogram.sum(axis=0)
    if not (histogram >= 0).all() or not photons.sum(dtype=float) < MAX_PHOTONS:
        raise InputError(
            f"bnp needs raw counts, with no NaN or negative ones, and under {MAX_PHOTONS:,.0f} photons. "
            "For more, lsq with shared=True is as good."
        )
    # The pulses that fell into a photon's dead time could not have been seen.
    pulses = (pulses - photons * max(data.noise.dead_time_ns / data.period_ns - 0.5, 0)) * wanted
    if (photons > np.nan_to_num(pulses)).any():
        raise InputError(
            "Some pixels have more photons than pulses. pulses= is the dwell time of all frames "
            "over the period."
        )
    return Scan(histogram, np.nan_to_num(pulses).astype(np.float32))


@dataclass(frozen=True)
class Problem:
    """A model, and what the sampler needs to know of its size."""

    model: Model
    timing: Timing
    photons: float
    knots: float
    """How many the wanted pixels cover."""
    detector_information: NDArray[np.float64]
    """Roughly what the data knows of the offset, the dark counts and the afterpulsing."""
    first_dark: float
    """The value of `DARK` at the start, and for good if it is not sampled."""
    psf_sd_px: float
    spacing_px: float
    field_of_view: tuple[slice, slice]

    def with_priors(self, priors: Priors) -> Problem:
        """Return this problem under other priors."""
        return replace(self, model=self.model._replace(priors=priors))


def pose(
    scan: Scan,
    timing: Timing,
    psf_sd_px: float,
    *,
    amplitude: float | None = None,
    length_px: float | None = None,
    dark_rate: float | None = None,
) -> Problem:
    """Return the problem of one scan. What is not given is learned.

    With a known `dark_rate`, in detections per pulse, there is no afterpulsing.
    """
    psf_sd_px, spacing_px = sampling_px(psf_sd_px)
    y, x = (axis(size, psf_sd_px, spacing_px) for size in scan.pulses.shape)
    pulses = padded(scan.pulses)
    histogram = zeros(pulses.size // v.LANES, BINS, v.LANES)
    for b, image in enumerate(scan.histogram):
        histogram[:, b] = padded(image).reshape(-1, v.LANES)
    photons, all_pulses = float(scan.histogram.sum(dtype=float)), float(pulses.sum(dtype=float))
    free = np.array([[False] * 4, [True, True, amplitude is None, length_px is None]])
    free[0, [OFFSET, DARK, AFTERPULSING]] = timing.offset_sd_ns > 0, dark_rate is None, dark_rate is None
    priors = Priors(
        free,
        np.log([amplitude or _AMPLITUDE, length_px / spacing_px if length_px else _LENGTH_KNOTS]),
        dark_unit=BACKGROUND_SHARE * max(photons, 1) / all_pulses,
        bridge_level=math.log(_BRIDGE_PHOTONS / all_pulses),
    )
    model = Model(
        Counts(histogram, padded(scan.histogram.sum(axis=0)), pulses),
        geometry(y, x, psf_sd_px / spacing_px),
        timing.arrivals,
        priors,
    )
    knots = np.count_nonzero(pulses) / spacing_px**2
    decay = scan.histogram.sum(axis=(1, 2), dtype=float)
    return Problem(
        model,
        timing,
        photons,
        float(knots),
        _detector_information(timing, decay),
        _dark_guess(timing, decay) if dark_rate is None else dark_rate / priors.dark_unit,
        psf_sd_px,
        spacing_px,
        (y.field_of_view, x.field_of_view),
    )


def _dark_guess(timing: Timing, decay: NDArray[np.float64]) -> float:
    """Chains that start with too few dark counts keep a species of a very long lifetime in their place."""
    flat = timing.arrivals.flat
    sixth = (6 * (flat.cumsum() - flat / 2)).astype(int).clip(max=5)
    floor = np.min(np.bincount(sixth, decay + 1e-9) / np.bincount(sixth, flat + 1e-30)) / max(decay.sum(), 1)
    # A low floor is mostly the tail of the decay.
    return float(0.5 + 0.98 * min(floor, 1) ** 1.5 / BACKGROUND_SHARE)


def _detector_information(timing: Timing, decay: NDArray[np.float64]) -> NDArray[np.float64]:
    before, at, after = (timing.curves(np.array([0.5]), offset)[0] for offset in (-0.5, 0.0, 0.5))
    offset = np.sum((after - before) ** 2 / (at + 0.01 * timing.arrivals.flat + 1e-12)) * decay.sum()
    background = np.sum((BACKGROUND_SHARE * decay.sum() * timing.arrivals.flat) ** 2 / (decay + 1))
    # Dark counts show most in the dimmest pixels, which the summed decay hides.
    return np.array([offset, 10 * background, 2 * background])
