"""Counting a draw's lifetimes instead of its maps.

Several rough maps of one lifetime add up to a smoother one, so the posterior may spend more than one on
a species. Two species are merged when fewer lifetimes, with free shares in every pixel, predict nearly
the same photons.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl_bnp.chain import Chain
from flimctl_bnp.likelihood import SHARE
from flimctl_bnp.priors import LOG_LENGTH, LOG_TAU, OFFSET

type Floats = NDArray[np.float64]

_FEWEST_PHOTONS = 10
_GROUPS, _ITERATIONS, _NUDGE = 12, 5, 0.01


class Lifetimes(NamedTuple):
    """Distinct lifetimes, shortest first, and their photons."""

    tau_ns: Floats
    photons: Floats


def distinct_lifetimes(chain: Chain) -> Lifetimes:
    """Return the fewest lifetimes that describe the chain's state."""
    problem, numbers, photons = chain.problem, chain.point.numbers, chain.predict()
    order = np.array([m for m in np.argsort(numbers[1:, LOG_TAU]) if photons[m] >= _FEWEST_PHOTONS], int)
    found = Lifetimes(np.exp(numbers[order + 1, LOG_TAU]), photons[order])
    if order.size < 2:
        return found
    by_pixel = (
        (chain.work.rates[order + 1] * problem.model.counts.pulses).reshape(order.size, -1).astype(float)
    )
    weight, decays = _grouped(
        by_pixel,
        chain.work.curves[order + 1, SHARE],
        found.tau_ns,
        chain.work.expected[0] * chain.work.curves[0, SHARE],
    )
    # A needless map still fits some noise: this many nats, as its variance is known only so well.
    cells = min(problem.knots / (2 * math.exp(2 * np.median(numbers[order + 1, LOG_LENGTH]))), problem.knots)
    tolerance = 1.5 + math.sqrt(cells / 2)

    def misfit(log_tau: Floats) -> Floats:
        curves = problem.timing.curves(np.exp(log_tau.ravel()), numbers[0, OFFSET]).reshape(
            *log_tau.shape, -1
        )
        basis, _ = np.linalg.qr(curves.mT[:, None] * weight[..., None])
        return np.asarray((decays - basis @ (basis.mT @ decays)).reshape(len(log_tau), -1))

    while found.tau_ns.size > 1:
        merged = [_merged(found, first) for first in range(found.tau_ns.size - 1)]
        losses = (misfit(np.log([option.tau_ns for option in merged])) ** 2).sum(axis=1) / 2
        fewer, loss = merged[losses.argmin()], losses.min()
        log_tau = np.log(fewer.tau_ns)
        for _ in range(_ITERATIONS if loss > tolerance else 0):
            residual, *nudged = misfit(log_tau + _NUDGE * np.eye(log_tau.size + 1, log_tau.size, -1))
            if residual @ residual / 2 < loss:
                fewer, loss = fewer._replace(tau_ns=np.exp(log_tau)), residual @ residual / 2
            log_tau = log_tau - np.linalg.lstsq((nudged - residual).T / _NUDGE, residual)[0].clip(-0.5, 0.5)
        if loss > tolerance:
            break
        found = Lifetimes(*(values[fewer.tau_ns.argsort()] for values in fewer))
    return found


def _grouped(
    by_pixel: Floats, curves: NDArray[np.float32], tau_ns: Floats, dark: Floats
) -> tuple[Floats, Floats]:
    """Return (group, bin) weights and (group, bin, species) weighted decays that stand for all pixels.

    Pixels of a similar mean lifetime share their noise, so each group's Gram matrix holds all that counts.
    """
    photons = by_pixel.sum(axis=0)
    lit = np.flatnonzero(photons > 0)
    groups = np.array_split(
        lit[np.argsort(np.log(tau_ns) @ by_pixel[:, lit] / photons[lit])], min(_GROUPS, lit.size)
    )
    values, vectors = np.linalg.eigh([by_pixel[:, own] / photons[own] @ by_pixel[:, own].T for own in groups])
    mean = np.array([by_pixel[:, own].sum(axis=1) for own in groups]) @ curves + dark / len(groups)
    weight = 1 / np.sqrt(mean / mean.sum(axis=1, keepdims=True) + 1e-6)
    return weight, weight[..., None] * (curves.T @ (vectors * np.sqrt(values.clip(min=0))[:, None]))


def _merged(found: Lifetimes, first: int) -> Lifetimes:
    starts = np.delete(np.arange(found.tau_ns.size), first + 1)
    photons = np.add.reduceat(found.photons, starts)
    return Lifetimes(np.add.reduceat(found.photons * found.tau_ns, starts) / photons, photons)
