"""The components of a fit, and the range that each one's lifetime may take."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimctl.fitting.mixture import Guess, guess_components
from flimctl.fitting.setup import Setup

_SHORTEST_NS = 0.01
_LONGEST_PERIODS = 3.0
# Scatter is a decay too fast for any instrument to see.
SCATTER_NS = 1e-4
_SCATTER_START_SHARE = 0.02
_ROUGH_GATE_SPANS = 0.1

type Bounds = tuple[float, float] | None


@dataclass(frozen=True)
class Species:
    """Each lifetime's bounds in ns (equal ones fix it, `None` frees it), and whether light scatters."""

    bounds_ns: tuple[Bounds, ...] = (None,)
    scatter: bool = False
    start: Guess | None = None
    """Where fits start; by default from the summed decay."""

    @property
    def count(self) -> int:
        """The number of lifetimes, without scatter."""
        return len(self.bounds_ns)

    def log_tau_limits(self, period_ns: float) -> NDArray[np.float32]:
        """Return (component, 2): the bounds on each ln τ, with scatter last."""
        bounds_ns = [bounds or (_SHORTEST_NS, _LONGEST_PERIODS * period_ns) for bounds in self.bounds_ns]
        return np.log(np.maximum(bounds_ns + [(0, 0)] * self.scatter, SCATTER_NS)).astype(np.float32)

    def guess(self, setup: Setup) -> Guess:
        """Return where to start, from the summed decay, in the order of `log_tau_limits`."""
        if self.start:
            return self.start
        if self.count == 1 and not self.scatter:
            # Each pixel's own estimate decides.
            return Guess(np.ones(1), np.ones(1))
        # A gate that is only roughly known looks like a short lifetime.
        rough = setup.data.kind == "gated" and setup.unknown
        shortest_ns = _ROUGH_GATE_SPANS * float(np.ptp(setup.response_span_ns)) if rough else 0.0
        tau_ns, share = guess_components(
            setup.pool.total, setup.used, setup.typical, setup.detector, self.count, shortest_ns
        )
        low, high = self.log_tau_limits(setup.data.period_ns)[: self.count].T

        def misfit(order: tuple[int, ...]) -> float:
            log_tau = np.log(tau_ns[list(order)])
            return float(np.abs(log_tau - log_tau.clip(low, high)).sum())

        order = list(min(itertools.permutations(range(self.count)), key=misfit))
        tau_ns, share = np.exp(np.log(tau_ns[order]).clip(low, high)), share[order]
        if self.scatter:
            return Guess(np.append(tau_ns, SCATTER_NS), np.append(share, _SCATTER_START_SHARE))
        return Guess(tau_ns, share)
