"""Running both stages in parallel chains, until they converge or time runs out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flimctl.api import progress_bar
from flimctl.api import vector as v
from flimctl_bnp.checkpoint import Checkpoint
from flimctl_bnp.diagnostics import MAX_RHAT, MIN_ESS, rhat_and_ess
from flimctl_bnp.merging import Lifetimes
from flimctl_bnp.priors import LOG_TAU
from flimctl_bnp.problem import Problem
from flimctl_bnp.refinement import WARM_UP, Refiner
from flimctl_bnp.search import BURN_IN, Census, Searcher, take_census

_FEWEST_SEARCH_SWEEPS, _MOST_SEARCH_SWEEPS = BURN_IN + 400, BURN_IN + 3000
_SEARCH_SHARE = 0.5
_CHECK_EVERY = 50
MAX_DRAWS = 5000
_SAVE_EVERY_S = 20.0


@dataclass(frozen=True)
class Outcome:
    """The search's census, and the chains that followed it: none if it found no species."""

    census: Census
    refiners: list[Refiner]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """(chain, draw, row, column)"""
        return np.array([refiner.numbers for refiner in self.refiners])

    @cached_property
    def diagnostics(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each species' worst R-hat and least effective sample size, of its lifetime and some map points."""
        probes = np.array([refiner.probes for refiner in self.refiners])
        watched = np.concatenate(
            [probes.reshape(*probes.shape[:3], -1), self.numbers[:, :, 1:, [LOG_TAU]]], -1
        )
        rhat, ess = rhat_and_ess(watched)
        return rhat.max(axis=-1), ess.min(axis=-1)

    @property
    def has_mixed(self) -> bool:
        """Whether the lifetimes and maps have been sampled well enough."""
        if not self.refiners:
            return True
        rhat, ess = self.diagnostics
        return self.refiners[0].sweeps > WARM_UP and bool((rhat < MAX_RHAT).all() and (ess > MIN_ESS).all())


class Sampler:
    """The chains of one image, their clock and their checkpoint."""

    def __init__(self, chains: int, seed: int, budget_s: float, checkpoint: Checkpoint) -> None:
        self._search_seeds, self._refinement_seeds = (
            part.spawn(chains) for part in np.random.default_rng(seed).spawn(2)
        )
        self._began, self._budget_s, self._checkpoint = time.monotonic(), budget_s, checkpoint

    def _spent(self) -> float:
        return (time.monotonic() - self._began) / self._budget_s

    def search(self, problem: Problem, range_ns: tuple[float, float]) -> Census:
        """Return the probability of each number of species."""
        if (saved := self._checkpoint.census()) is not None and saved.rhat < MAX_RHAT:
            return saved
        searchers = [Searcher(problem, range_ns, random) for random in self._search_seeds]
        with progress_bar("Counting species", _FEWEST_SEARCH_SWEEPS, "sweep") as bar:
            while True:
                bar.update(_advance(searchers, _CHECK_EVERY // 2))
                sweeps, is_late = searchers[0].sweeps, self._spent() > _SEARCH_SHARE
                if sweeps < _FEWEST_SEARCH_SWEEPS and not is_late:
                    continue
                census = take_census(searchers)
                if sweeps < BURN_IN + 2 * _CHECK_EVERY:
                    return census._replace(rhat=np.array(np.inf))
                # An uncertain count deserves a closer estimate of its probabilities.
                wanted = _FEWEST_SEARCH_SWEEPS + 4000 * (1 - census.probability.max())
                if is_late or sweeps >= _MOST_SEARCH_SWEEPS or (census.rhat < MAX_RHAT and sweeps >= wanted):
                    return census

    def refine(self, problem: Problem, census: Census) -> Outcome:
        """Sample the lifetimes and maps of the most probable number of species."""
        if census.tau_ns.size == 0:
            return Outcome(census, [])
        start = Lifetimes(census.tau_ns, census.photons)
        refiners = [Refiner(problem, start, random) for random in self._refinement_seeds]
        self._checkpoint.restore(census, refiners)
        saved_at = time.monotonic()
        # Rounds of a few seconds, so that the clock and Ctrl-C are heard.
        round_sweeps = 1 if problem.knots > 3000 else 10
        with progress_bar("Sampling maps", None, "sweep", initial=refiners[0].sweeps) as bar:
            while True:
                outcome, draws = Outcome(census, refiners), refiners[0].sweeps - WARM_UP
                if draws > _CHECK_EVERY and draws % _CHECK_EVERY == 0:
                    bar.set_postfix_str(f"R-hat {outcome.diagnostics[0].max():.3f}", refresh=False)
                    if outcome.has_mixed or draws >= MAX_DRAWS:
                        break
                if self._spent() > 1 and len(refiners[0].numbers) >= 4:
                    break
                bar.update(_advance(refiners, round_sweeps))
                if time.monotonic() - saved_at > _SAVE_EVERY_S:
                    self._checkpoint.save(census, refiners)
                    saved_at = time.monotonic()
        self._checkpoint.save(census, refiners)
        return outcome


def _advance(chains: Sequence[Searcher | Refiner], sweeps: int) -> int:
    v.in_threads(lambda index, _: chains[index].advance(sweeps), len(chains), 1)
    return sweeps
