"""Where to put gates, so that the same light tells the most about the lifetimes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimctl.errors import InputError
from flimctl.model.maps import Map
from flimctl.model.noise import Noise
from flimctl.model.response import GateResponse
from flimctl.physics.convolution import BY_LOG_TAU
from flimctl.physics.precision import lifetime_scores

_PASSES = 4
_FEWEST_GATES = 4


def choose_gates(
    candidates_ns: ArrayLike,
    gates: int,
    *,
    period_ns: float,
    response: GateResponse,
    tau_ns: Map,
    photons: Map,
    background: Map = 0.0,
    noise: Noise | None = None,
) -> NDArray[np.float64]:
    """Return the `gates` among `candidates_ns` that give the least mean variance of the lifetimes.

    All gates have the same exposure, and the response must be known. The other parameters are those of
    `lifetime_bound_ns` for the candidates; maps of a few hundred typical pixels are enough.
    """
    delay_ns = np.unique(np.asarray(candidates_ns, np.float64))
    if not _FEWEST_GATES <= gates <= delay_ns.size:
        raise InputError(
            f"gates is {gates}. Choose {_FEWEST_GATES} to {delay_ns.size}, one for each candidate."
        )
    # (pixel, parameter, candidate)
    scores = lifetime_scores(delay_ns, period_ns, response, tau_ns, photons, background, noise).transpose(
        2, 0, 1
    )
    # Keeps the information invertible while every gate lies in the dark.
    floor = 1e-9 * np.eye(scores.shape[1]) * (scores @ scores.mT)
    chosen = np.linspace(0, delay_ns.size - 1, gates).round().astype(int)
    for slot in [*range(gates)] * _PASSES:
        others = np.delete(chosen, slot)
        leverage = np.linalg.solve(scores[..., others] @ scores[..., others].mT + floor, scores)
        # By how much each candidate would lower the variance, after Sherman and Morrison.
        gain = (leverage[:, BY_LOG_TAU] ** 2 / (1 + (leverage * scores).sum(axis=1))).mean(axis=0)
        gain[others] = -1
        chosen[slot] = gain.argmax()
    return delay_ns[np.sort(chosen)]
