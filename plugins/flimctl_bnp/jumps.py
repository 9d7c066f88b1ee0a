"""Births and deaths of species."""

import math

import numpy as np

from flimctl_bnp.chain import Chain
from flimctl_bnp.posterior import Frame, Point
from flimctl_bnp.priors import LEVEL, SLOTS, birth_odds, draw_species, level_densities

_TRIES = 3


def jump(chain: Chain) -> None:
    """Try a few times to add a faint species, or to remove any one."""
    priors, random = chain.problem.model.priors, chain.random
    current = chain.log_likelihood(chain.point, chain.frame)
    for _ in range(_TRIES):
        (numbers, modes), information = chain.point, chain.frame.information
        species = len(modes)
        if random.random() < 0.5:
            if species == SLOTS:
                continue
            row = draw_species(priors, random, from_bridge=True)
            trial = Point(np.vstack([numbers, row]), np.concatenate([modes, chain.white_noise(1)]))
            information, odds = (
                np.append(information, 0.0),
                birth_odds(priors.bridge_level, row[LEVEL], species),
            )
        else:
            if species == 0:
                continue
            chosen = random.integers(species)
            trial = Point(np.delete(numbers, chosen + 1, 0), np.delete(modes, chosen, 0))
            information = np.delete(information, chosen)
            odds = 1 / birth_odds(priors.bridge_level, numbers[chosen + 1, LEVEL], species - 1)
        frame = Frame(information, chain.frame.tethers[:0])
        proposed = chain.log_likelihood(trial, frame)
        if random.random() < odds * math.exp(min(proposed - current, 700)):
            chain.point, chain.frame, current = trial, frame, proposed


def weight(chain: Chain) -> float:
    """Return the weight that takes the bridge out of a draw again, leaving the true posterior."""
    bridge_level = chain.problem.model.priors.bridge_level
    densities = (level_densities(bridge_level, level) for level in chain.point.numbers[1:, LEVEL])
    return math.prod(own / (own + bridge) for own, bridge in densities)
