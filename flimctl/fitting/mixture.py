"""Describing one bright decay as any mix of lifetimes on a flat background."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.physics.curves import evaluate
from flimctl.physics.detection import Detector
from flimctl.physics.forward import ForwardModel

# Anything shorter could stand in for the response itself, and anything longer for the background.
_SHORTEST_NS = 0.1
_LONGEST_PERIODS = 0.8
_RUNGS = 48

type Floats = NDArray[np.float64]


class Mixture(NamedTuple):
    """How well the best non-negative mix fits, and the background under it."""

    background: float
    chi2: float


class Guess(NamedTuple):
    """Lifetimes to start a fit from, and their shares of the photons."""

    tau_ns: NDArray[np.float64]
    share: NDArray[np.float64]


def fit_mixture(
    total: NDArray[np.float64], used: NDArray[np.bool_], model: ForwardModel, detector: Detector
) -> Mixture:
    """Fit `total` with a ladder of lifetimes, so that its mix of species biases nothing else."""
    from scipy.optimize import nnls

    _, design = _ladder(used, model, detector, _RUNGS)
    # Weights from the counts favour low bins, so a second pass takes them from the model.
    expected = total[used]
    for _ in range(2):
        weighted, counts, norm = _weighted(design, total[used], expected)
        amounts, residual = nnls(weighted, counts, maxiter=30 * _RUNGS)
        expected = design @ (amounts / norm)
    return Mixture(float(amounts[-1] / norm[-1]), residual**2)


def guess_components(
    total: NDArray[np.float64],
    used: NDArray[np.bool_],
    model: ForwardModel,
    detector: Detector,
    components: int,
    shortest_ns: float,
) -> Guess:
    """Return the rungs of the ladder, not too close together, that fit `total` best."""
    tau_ns, design = _ladder(used, model, detector, 24)
    weighted, counts, norm = _weighted(design, total[used], total[used])
    choices = np.array(list(itertools.combinations(range(tau_ns.size), components)))
    choices = choices[
        (np.diff(choices) > 1).all(axis=1) & (tau_ns[choices[:, 0]] >= min(shortest_ns, tau_ns[12]))
    ]
    columns = np.column_stack([choices, np.full(len(choices), tau_ns.size)])
    gram, overlap = weighted.T @ weighted + 1e-10 * np.eye(norm.size), (counts @ weighted)[columns]
    amounts = np.linalg.solve(gram[columns[:, :, None], columns[:, None]], overlap[..., None])[..., 0]
    photons = amounts[:, :-1] / norm[choices]
    share = photons / np.maximum(np.abs(photons).sum(axis=1, keepdims=True), 1e-30)
    best = np.argmax((amounts * overlap).sum(axis=1) * (share > 0.01).all(axis=1))
    return Guess(tau_ns[choices[best]], share[best].clip(min=0.05) / share[best].clip(min=0.05).sum())


def _ladder(
    used: NDArray[np.bool_], model: ForwardModel, detector: Detector, rungs: int
) -> tuple[Floats, Floats]:
    """Return the lifetimes, and a column for each and for the background."""
    longest_ns = _LONGEST_PERIODS * min(
        model.period_ns, 2 * model.grid.node_ns[model.grid.window_steps] - 2 * model.grid.node_ns[0]
    )
    tau_ns = np.geomspace(min(_SHORTEST_NS, longest_ns / 50), longest_ns, rungs)
    (curves,) = evaluate(model, tau_ns.astype(np.float32), 0, rungs)
    columns = np.column_stack([curves * detector.signal_scale[:, None], detector.background_scale])
    return tau_ns, columns[used].astype(np.float64)


def _weighted(design: Floats, counts: Floats, expected: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the design with columns of length 1 and the counts, both weighted for noise, and the lengths."""
    weight = 1 / np.sqrt(np.maximum(expected, 0) + 1)
    norm = np.linalg.norm(design * weight[:, None], axis=0) + 1e-30
    return design * weight[:, None] / norm, counts * weight, norm
