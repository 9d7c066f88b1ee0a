"""The numbers that the sampler draws beside the maps, and their priors.

They lie in a table of four columns. Row 0 belongs to the detector, and each later row to a species.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import vector as v
from flimctl_bnp.arrivals import LONGEST_NS, MAX_OFFSET, SHORTEST_NS

type Numbers = NDArray[np.float64]

# The backgrounds are in units of `BACKGROUND_SHARE` of the photons.
OFFSET, DARK, AFTERPULSING = range(3)
# The mean of ln(detections per pulse), ln τ in ns, and the process's ln amplitude and ln length in knots.
LEVEL, LOG_TAU, LOG_AMPLITUDE, LOG_LENGTH = range(4)

# The paper's: beta-Bernoulli loads on 6 slots with gamma = 3, normal levels, and exponential decay rates.
SLOTS, LOAD = 6, 3 / 8
_LEVEL_MEAN, _LEVEL_SD = -3.6, 3.0
_MEAN_RATE_PER_NS = 5.0
BACKGROUND_SHARE = 0.01
PROCESS_SD = 0.7
# Species enter and leave with few photons, by a bridge that is added to the prior of their level.
BRIDGE_SD, _BRIDGE_WEIGHT = 2.0, 0.5
_MAX_LOG_PROCESS = 6.0


class Priors(NamedTuple):
    """What the priors take from the image and the settings."""

    free: NDArray[np.bool_]
    """(2, 4): what is sampled of the detector, and of each species."""
    process_mean: Numbers
    """Of ln amplitude and ln length; their values if they are not free."""
    dark_unit: float
    """In detections per pulse."""
    bridge_level: float
    """NaN for no bridge."""


@v.inline
def in_range(numbers: Numbers) -> bool:
    """Return whether the numbers lie where the priors are not zero. NaN does not."""
    inside = abs(numbers[0, OFFSET]) < MAX_OFFSET and numbers[0, AFTERPULSING] < 0.9 / BACKGROUND_SHARE
    for row in numbers[1:]:
        inside &= math.log(SHORTEST_NS) < row[LOG_TAU] < math.log(LONGEST_NS) and abs(row[LEVEL]) < 39
        inside &= max(abs(row[LOG_AMPLITUDE]), abs(row[LOG_LENGTH])) < _MAX_LOG_PROCESS
    return bool(inside)


@v.kernel
def level_densities(bridge_level: float, level: float) -> tuple[float, float]:
    """Return the density of a level under its prior, and under the bridge."""
    own = math.exp(-0.5 * ((level - _LEVEL_MEAN) / _LEVEL_SD) ** 2) / _LEVEL_SD
    bridge = math.exp(-0.5 * ((level - bridge_level) / BRIDGE_SD) ** 2) / BRIDGE_SD
    return own, 0.0 if math.isnan(bridge) else _BRIDGE_WEIGHT * bridge


def birth_odds(bridge_level: float, level: float, others: int) -> float:
    """Return the prior odds of one more species, over the density with which the bridge proposes it."""
    own, bridge = level_densities(bridge_level, level)
    return (
        (SLOTS - others)
        * LOAD
        / ((others + 1) * (1 - LOAD))
        * _BRIDGE_WEIGHT
        * (1 + own / max(bridge, 1e-300))
    )


@v.inline
def add_priors(priors: Priors, numbers: Numbers, slopes: Numbers) -> float:
    """Add the log prior's slopes, and return it but for a constant."""
    value = -0.5 * numbers[0, OFFSET] ** 2
    slopes[0, OFFSET] -= numbers[0, OFFSET]
    # Dark counts have a long tail, or a species of a long lifetime would be invented in their place.
    value -= 2 * math.log(1 + numbers[0, DARK]) + numbers[0, AFTERPULSING]
    slopes[0, DARK] -= 2 / (1 + numbers[0, DARK])
    slopes[0, AFTERPULSING] -= 1.0
    for m in range(1, len(numbers)):
        level, decay = numbers[m, LEVEL], math.exp(-numbers[m, LOG_TAU]) / _MEAN_RATE_PER_NS
        own, bridge = level_densities(priors.bridge_level, level)
        value += math.log(own + bridge) - decay - numbers[m, LOG_TAU]
        slopes[m, LEVEL] -= own / (own + bridge) * (level - _LEVEL_MEAN) / _LEVEL_SD**2
        if bridge:
            slopes[m, LEVEL] -= bridge / (own + bridge) * (level - priors.bridge_level) / BRIDGE_SD**2
        slopes[m, LOG_TAU] += decay - 1
        for i in range(2):
            score = (numbers[m, LOG_AMPLITUDE + i] - priors.process_mean[i]) / PROCESS_SD
            value -= 0.5 * score * score
            slopes[m, LOG_AMPLITUDE + i] -= score / PROCESS_SD
    return float(value)


def draw_species(priors: Priors, random: np.random.Generator, *, from_bridge: bool) -> Numbers:
    """Return one species' row, from the priors."""
    level = random.normal(*((priors.bridge_level, BRIDGE_SD) if from_bridge else (_LEVEL_MEAN, _LEVEL_SD)))
    tau_ns = 0.0
    while not SHORTEST_NS < tau_ns < LONGEST_NS:
        tau_ns = 1 / random.exponential(_MEAN_RATE_PER_NS)
    process = priors.process_mean + PROCESS_SD * random.normal(size=2) * priors.free[1, LOG_AMPLITUDE:]
    return np.array([level, math.log(tau_ns), *process])
