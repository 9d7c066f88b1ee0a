"""The first stage: chains in which species are born and die, which give the probability of each count."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl_bnp.chain import Chain, flat_start
from flimctl_bnp.jumps import jump, weight
from flimctl_bnp.merging import Lifetimes, distinct_lifetimes
from flimctl_bnp.priors import AFTERPULSING, DARK, LOG_AMPLITUDE, LOG_LENGTH, LOG_TAU, SLOTS, Numbers
from flimctl_bnp.problem import Problem

BURN_IN = 300
# A bright species is rarely born but can die, so chains start with too many.
_FIRST_SPECIES = 5
_HELD_SWEEPS, _THINNING = 20, 5
_MAX_STEPS = 100
# A background that could be zero is left out: being positive, it would only shorten the lifetimes.
_CLEAR_SD = 3.0


class Draw(NamedTuple):
    """One state of a search, merged."""

    weight: float
    lifetimes: Lifetimes
    detector: Numbers


class Searcher:
    """One chain of the search."""

    def __init__(self, problem: Problem, range_ns: tuple[float, float], random: np.random.Generator) -> None:
        tau_ns = np.geomspace(*range_ns, _FIRST_SPECIES) * random.uniform(0.9, 1.1, _FIRST_SPECIES)
        self.chain = Chain(
            problem, flat_start(problem, tau_ns, np.full(_FIRST_SPECIES, 1 / _FIRST_SPECIES)), random
        )
        self.sweeps = 0
        self.draws: list[Draw] = []
        self._steps = min(5 * problem.photons**0.25, _MAX_STEPS)

    def sweep(self) -> None:
        """Move everything once."""
        chain = self.chain
        if self.sweeps < _HELD_SWEEPS:
            # Maps that are still flat would mislead the lifetimes and the process.
            chain.move(chain.tether(held=(LOG_TAU, LOG_AMPLITUDE, LOG_LENGTH)), 10, tuning=0.5)
        else:
            chain.move(chain.tether(), self._steps, tuning=0.3 * max(1 - self.sweeps / BURN_IN, 0))
            jump(chain)
        self.sweeps += 1

    def advance(self, sweeps: int) -> None:
        """Sweep, and keep some of the draws."""
        for _ in range(sweeps):
            self.sweep()
            if self.sweeps == BURN_IN:
                self.draws.clear()
            if self.sweeps % _THINNING == 0:
                numbers = self.chain.point.numbers
                self.draws.append(Draw(weight(self.chain), distinct_lifetimes(self.chain), numbers[0]))


class Census(NamedTuple):
    """What the search found. All are arrays, so that a checkpoint holds them as they are."""

    probability: Numbers
    """Of each number of distinct lifetimes, from 0."""
    tau_ns: Numbers
    photons: Numbers
    """Of each species, at the most probable number."""
    rhat: Numbers
    """Of the number."""
    has_background: NDArray[np.bool_]


def take_census(searchers: list[Searcher]) -> Census:
    """Return what the chains' draws say together."""
    draws = [draw for searcher in searchers for draw in searcher.draws]
    weights, counts = np.array([[draw.weight, draw.lifetimes.tau_ns.size] for draw in draws]).T
    weights = (weights + 1e-300) / (weights + 1e-300).sum()
    probability = np.bincount(counts.astype(int), weights, SLOTS + 1)
    likely = counts == probability.argmax()
    tau_ns, photons = np.median(
        [draw.lifetimes for draw, chosen in zip(draws, likely, strict=True) if chosen], axis=0
    )
    # Plain R-hat, with a floor on the variance within chains: they may all be sure, and rightly so.
    by_chain = likely.reshape(len(searchers), -1)
    rhat = np.sqrt(1 + by_chain.mean(axis=1).var(ddof=1) / (by_chain.var(axis=1).mean() + 0.1))
    dark, afterpulsing = np.array([draw.detector[[DARK, AFTERPULSING]] for draw in draws]).T
    is_clear = [part.mean() > _CLEAR_SD * part.std() for part in (dark, afterpulsing, dark + afterpulsing)]
    return Census(probability.astype(float), tau_ns, photons, np.asarray(rhat), np.array(any(is_clear)))
