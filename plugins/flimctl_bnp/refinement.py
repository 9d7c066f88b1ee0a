"""The second stage: chains with the most probable number of species, which give lifetimes and maps."""

import numpy as np
from numpy.typing import NDArray

from flimctl_bnp.chain import Chain, flat_start
from flimctl_bnp.curvature import measure_metric
from flimctl_bnp.merging import Lifetimes
from flimctl_bnp.priors import LOG_AMPLITUDE, LOG_LENGTH, LOG_TAU
from flimctl_bnp.problem import Problem
from flimctl_bnp.trajectory import Metric

WARM_UP = 150
_HELD_SWEEPS, _TETHERED_SWEEPS = 15, 30
_NEW_METRIC_AT = (30, 50, 75, 105)
# Masses cannot know where an image is dark, and there the maps have far to travel.
_DURATION, _MAX_STEPS = 70.0, 450
_PROBES = 4


class Refiner:
    """One chain, its draws of the numbers and of a few map points, and the sums of its maps."""

    def __init__(self, problem: Problem, start: Lifetimes, random: np.random.Generator) -> None:
        problem = problem.with_priors(problem.model.priors._replace(bridge_level=np.nan))
        tau_ns = start.tau_ns * random.uniform(0.95, 1.05, start.tau_ns.size)
        self.chain = Chain(problem, flat_start(problem, tau_ns, start.photons / start.photons.sum()), random)
        self.metric: Metric = self.chain.tether()
        self.sweeps = 0
        self.numbers: list[NDArray[np.float64]] = []
        self.probes: list[NDArray[np.float32]] = []
        self.sums = np.zeros((4, *self._maps().shape))
        """Of the rates, their squares, their logarithms and those squared."""

    def advance(self, sweeps: int) -> None:
        """Move, and record each draw. Those of the warm-up are dropped when it ends."""
        chain = self.chain
        for _ in range(sweeps):
            if self.sweeps < _TETHERED_SWEEPS:
                held = (LOG_TAU, LOG_AMPLITUDE, LOG_LENGTH)[: 3 if self.sweeps < _HELD_SWEEPS else 1]
                chain.move(chain.tether(held), 10 + 2 * self.sweeps, tuning=0.6)
            else:
                if self.sweeps in _NEW_METRIC_AT:
                    self.metric = measure_metric(chain)
                tuning = 0.5 if self.sweeps < _NEW_METRIC_AT[-1] + 15 else 0.15 * (self.sweeps < WARM_UP)
                steps = min(_DURATION / chain.step, _MAX_STEPS) * min(self.sweeps / WARM_UP, 1) ** 1.5
                chain.move(self.metric, steps, tuning)
            if self.sweeps == WARM_UP:
                self.numbers, self.probes, self.sums[:] = [], [], 0
            self.sweeps += 1
            self._record()

    def _order(self) -> NDArray[np.intp]:
        return self.chain.point.numbers[1:, LOG_TAU].argsort()

    def _maps(self) -> NDArray[np.float32]:
        self.chain.predict()
        return self.chain.work.grids[self._order(), *self.chain.problem.field_of_view]

    def _record(self) -> None:
        maps = self._maps()
        logs = np.log(maps)
        for total, values in zip(
            self.sums, (maps, maps.astype(float) ** 2, logs, logs.astype(float) ** 2), strict=True
        ):
            total += values
        self.numbers.append(self.chain.point.numbers[[0, *self._order() + 1]])
        places = np.ix_(*((np.arange(_PROBES) + 0.5) * size // _PROBES for size in np.array(maps.shape[1:])))
        self.probes.append(maps[:, *(place.astype(int) for place in places)])
