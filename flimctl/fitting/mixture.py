"""Describing one bright decay as any mix of lifetimes on a flat background."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.physics.curves import evaluate
from flimctl.physics.detection import Detector
from flimctl.physics.forward import ForwardModel

# Anything shorter could stand in for the response itself, and anything longer for the background.
_SHORTEST_NS = 0.1
_LONGEST_PERIODS = 0.8


class Mixture(NamedTuple):
    """The best non-negative mix."""

    tau_ns: NDArray[np.float32]
    amplitude: NDArray[np.float64]
    background: float
    chi2: float


def fit_mixture(
    total: NDArray[np.float64],
    used: NDArray[np.bool_],
    model: ForwardModel,
    detector: Detector,
    lifetimes: int = 32,
) -> Mixture:
    """Fit `total` with a ladder of lifetimes, so that its mix of species biases nothing else."""
    from scipy.optimize import nnls

    longest_ns = _LONGEST_PERIODS * model.period_ns
    tau_ns = np.geomspace(min(_SHORTEST_NS, longest_ns / 50), longest_ns, lifetimes, dtype=np.float32)
    (curves,) = evaluate(model, tau_ns, 0, lifetimes)
    design = np.column_stack([curves * detector.signal_scale[:, None], detector.background_scale])[used]
    counts = total[used]
    # Weights from the counts favour low bins, so a second pass takes them from the model.
    expected = counts
    for _ in range(2):
        weight = 1 / np.sqrt(np.maximum(expected, 0) + 1)
        weighted = design * weight[:, None]
        norm = np.linalg.norm(weighted, axis=0) + 1e-30
        amounts, residual = nnls(weighted / norm, counts * weight, maxiter=30 * lifetimes)
        expected = design @ (amounts / norm)
    amounts /= norm
    return Mixture(tau_ns, amounts[:-1], float(amounts[-1]), residual**2)
