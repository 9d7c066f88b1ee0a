"""Masses from the posterior's curvature, for a fixed number of species.

Species with similar decays trade photons, so their modes are coupled. And a lifetime can change only as
far as the maps follow it, so it drags them along.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, cg

from flimctl.api import vector as v
from flimctl_bnp.chain import Chain
from flimctl_bnp.likelihood import SHARE, Counts
from flimctl_bnp.posterior import Point, log_posterior
from flimctl_bnp.priors import LOG_AMPLITUDE, Numbers
from flimctl_bnp.products import Matrix, zeros
from flimctl_bnp.trajectory import Metric

_ITERATIONS = 60
# Finite differences: of the detector's numbers, of a species', and the root mean square of the modes'.
_DETECTOR_STEP, _NUMBER_STEP, _MODE_STEP = 0.03, 3e-3, 0.05


def measure_metric(chain: Chain) -> Metric:
    """Choose coordinates that suit the chain's present state, and return the masses that go with them."""
    chain.predict()
    expected, between_species = _expected_counts(chain)
    between_species /= chain.problem.knots
    own, marginal = between_species.diagonal(), 1 / np.linalg.inv(between_species).diagonal()
    chain.reframe(np.sqrt(own * marginal))
    coupling = _coupling(chain, between_species)

    free = chain.free()
    dragged = free.copy()
    dragged[1:, LOG_AMPLITUDE:] = False
    dragging = np.flatnonzero(dragged)
    drag, curvature = _drag(chain, expected, coupling, dragging)
    mass = np.zeros((free.size, free.size))
    mass[np.ix_(dragging, dragging)] = curvature
    for m, block in enumerate(chain.process_information(chain.point.numbers[1:]), 1):
        mass[4 * m + LOG_AMPLITUDE : 4 * m + 4, 4 * m + LOG_AMPLITUDE : 4 * m + 4] = block
    moving = np.ix_(free.ravel(), free.ravel())
    values, vectors = np.linalg.eigh(mass[moving])
    numbers = np.zeros_like(mass)
    numbers[moving] = vectors / np.sqrt(np.maximum(abs(values), 1))
    return Metric(numbers, coupling, dragging, drag)


def _expected_counts(chain: Chain) -> tuple[Counts, Numbers]:
    """Return the counts that the state predicts, and the Fisher matrix of the species' levels."""
    pulses, sources = chain.problem.model.counts.pulses, len(chain.point.numbers)
    rates = chain.work.rates[:sources].reshape(sources, -1, v.LANES)
    excess, curves = np.expm1(rates.clip(1e-16, 10)), chain.work.curves[:sources, SHARE]
    photons = -pulses * np.expm1(-rates.sum(axis=0)).reshape(pulses.shape)
    by_source = excess / excess.sum(axis=0) * photons.reshape(-1, v.LANES)
    histogram = curves.T @ by_source.transpose(1, 0, 2)
    stride = len(histogram) // 512 | 1
    parts = np.einsum("mgl,mb->mgbl", by_source[1:, ::stride], curves[1:], dtype=float)
    parts = (parts / np.sqrt(histogram[::stride] + 1e-30)).reshape(sources - 1, -1)
    fisher = parts @ parts.T * len(histogram) / len(histogram[::stride])
    return Counts(histogram, photons, pulses), fisher + np.diag(1e-3 + 1e-6 * fisher.diagonal())


def _coupling(chain: Chain, between_species: Numbers) -> Matrix:
    variance, _ = chain.modes_of(chain.point.numbers[1:])
    weak = np.moveaxis(1 / (1 + chain.strength(variance, chain.frame.information)), 0, -1).astype(np.float64)
    scale = np.sqrt(np.moveaxis(variance * chain.problem.model.geometry.seen, 0, -1) * weak)
    mass = scale[..., None] * between_species * scale[..., None, :] + weak[..., None] * np.eye(len(variance))
    coupling = zeros(len(variance), *variance.shape)
    coupling[:] = np.linalg.cholesky(np.linalg.inv(mass)).transpose(2, 3, 0, 1)
    return coupling


def _drag(
    chain: Chain, expected: Counts, coupling: Matrix, dragging: NDArray[np.intp]
) -> tuple[Matrix, Numbers]:
    """Return how the best modes move with each number, and the numbers' curvature when they do."""
    # For the counts that a state predicts, the curvature there is the Fisher matrix.
    model, (numbers, modes) = chain.problem.model._replace(counts=expected), chain.point

    def bend(by_numbers: Numbers | float, by_modes: Matrix | float) -> Point:
        before, after = (Point(np.zeros_like(numbers), np.zeros_like(modes)) for _ in range(2))
        # Numbers only step up, because a background may lie at zero.
        for share, slopes in enumerate((before, after)):
            moved = Point(numbers + share * by_numbers, modes + (share - 0.5) * by_modes)
            log_posterior(model, chain.frame, moved, chain.work, False, slopes)
        return Point(before.numbers - after.numbers, before.modes - after.modes)

    def times_curvature(flat: Matrix) -> Matrix:
        scale = _MODE_STEP / max(float(flat.std()), 1e-30)
        return bend(0.0, (flat * scale).reshape(modes.shape)).modes.ravel() / scale

    def times_covariance(flat: Matrix) -> Matrix:
        whitened = np.einsum("mkyx,myx->kyx", coupling, flat.reshape(modes.shape))
        return np.asarray(np.einsum("mkyx,kyx->myx", coupling, whitened).ravel())

    shape = (modes.size, modes.size)
    operator, inverse = (
        LinearOperator(shape, times, dtype=np.float32) for times in (times_curvature, times_covariance)
    )
    drag, curvature = zeros(dragging.size, *modes.shape), np.zeros((dragging.size, dragging.size))
    direct = []
    for own, index in zip(drag, dragging, strict=True):
        size = _DETECTOR_STEP if index < numbers.shape[1] else _NUMBER_STEP
        bent = bend(size * (np.arange(numbers.size) == index).reshape(numbers.shape), 0.0)
        direct.append(Point(bent.numbers.ravel()[dragging] / size, bent.modes.ravel() / np.float32(size)))
        own[:] = cg(operator, -direct[-1].modes, rtol=1e-3, maxiter=_ITERATIONS, M=inverse)[0].reshape(
            modes.shape
        )
    # The curvature along the directions that were found, which holds even if they are not the best.
    flat = drag.reshape(dragging.size, -1)
    for row, own, (by_numbers, by_modes) in zip(curvature, flat, direct, strict=True):
        row[:] = by_numbers + np.vecdot(flat, 2 * by_modes + times_curvature(own), dtype=float)
    return drag, (curvature + curvature.T) / 2
