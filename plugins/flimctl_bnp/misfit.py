"""What maps that are not like their prior do to the lifetimes.

No specimen is a Gaussian process. The prior pulls each part of a map a little, and the lifetimes follow by
a per cent or two however large the image, while their posterior goes on narrowing. The part of each
pixel's residual that no change of its brightnesses could explain is blind to that pull, and so measures it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flimctl_bnp.arrivals import Timing
from flimctl_bnp.priors import DARK, LOG_TAU, OFFSET
from flimctl_bnp.problem import Problem, Scan
from flimctl_bnp.sampling import Outcome

type Floats = NDArray[np.float64]

# The pull on ln τ that is expected before the residuals are seen.
_PULL_SD = 0.02
_NUDGE, _PIXELS = 0.01, 4096


class Correction(NamedTuple):
    """The normal distribution of what must be added to each ln τ."""

    mean: Floats
    covariance: Floats


def corrected_tau_ns(outcome: Outcome, problem: Problem, scan: Scan) -> Floats:
    """Return (chain, draw, species) lifetimes, without the pull and with its uncertainty."""
    log_tau, detector = outcome.numbers[:, :, 1:, LOG_TAU], outcome.numbers[:, :, 0].mean(axis=(0, 1))
    grids = np.mean([refiner.sums[0] / len(refiner.numbers) for refiner in outcome.refiners], axis=0)
    blurred = ndimage.gaussian_filter(grids, 2 * problem.psf_sd_px, axes=(1, 2))
    rates = [*blurred.reshape(len(grids), len(scan.pulses), 2, -1, 2).mean(axis=(2, 4))]
    if detector[DARK] > 0:
        rates.append(np.full(scan.pulses.shape, detector[DARK] * problem.model.priors.dark_unit))
    photons = (np.array(rates) * scan.pulses).reshape(len(rates), -1)
    histogram = scan.histogram.reshape(len(scan.histogram), -1)
    found = _correction(
        problem.timing, histogram, photons, np.exp(log_tau.mean(axis=(0, 1))), detector[OFFSET]
    )
    noise = np.random.default_rng(0).multivariate_normal(0 * found.mean, found.covariance, log_tau.shape[:2])
    return np.asarray(np.exp(log_tau + found.mean + noise - noise.mean(axis=(0, 1))))


def _correction(
    timing: Timing, histogram: NDArray[np.floating], photons: Floats, tau_ns: Floats, offset: float
) -> Correction:
    """Take (bin, pixel) counts, and the expected photons of each species and then of any background."""
    species = tau_ns.size
    curves = np.vstack([timing.curves(tau_ns, offset), timing.arrivals.flat])[: len(photons)]
    by_tau, by_offset = (
        (timing.curves(tau_ns * np.exp(a), offset + b) - timing.curves(tau_ns / np.exp(a), offset - b))
        / (2 * _NUDGE)
        for a, b in np.eye(2) * _NUDGE
    )
    information, score = np.diag([*[_PULL_SD**-2] * species, 1.0]), np.zeros(species + 1)
    for start in range(0, photons.shape[1], _PIXELS):
        own, counts = photons[:, start : start + _PIXELS].T, histogram[:, start : start + _PIXELS].T
        # (pixel, bin, ...), over the noise.
        weight = 1 / np.sqrt(own @ curves + 1e-9)[..., None]
        slopes = np.dstack([own[:, None, :species] * by_tau.T, own[:, :species] @ by_offset]) * weight
        mixtures, _ = np.linalg.qr(curves.T * weight)
        slopes -= mixtures @ (mixtures.mT @ slopes)
        information += np.einsum("pbi,pbj->ij", slopes, slopes)
        score += np.einsum("pbi,pb->i", slopes * weight, counts)
    covariance = np.linalg.inv(information)
    return Correction((covariance @ score)[:species], covariance[:species, :species])
