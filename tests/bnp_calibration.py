"""Simulation-based calibration: where a truth from the prior ranks among a sampler's draws."""

from functools import cache

import numpy as np
import xarray as xr

import flimctl
from flimctl.api import Setup
from flimctl_bnp.arrivals import timing
from flimctl_bnp.chain import Chain
from flimctl_bnp.jumps import weight
from flimctl_bnp.merging import Lifetimes
from flimctl_bnp.priors import LOAD, LOG_AMPLITUDE, LOG_LENGTH, LOG_TAU, SLOTS, draw_species
from flimctl_bnp.problem import Scan, pose
from flimctl_bnp.refinement import WARM_UP, Refiner
from flimctl_bnp.search import BURN_IN, Searcher

QUANTITIES = [
    "maps",
    "lifetime",
    "amplitude",
    "length",
    "brightest",
    "photons",
    "offset",
    "dark",
    "afterpulsing",
    "log L",
]
SIDE, PULSES = 3, 300


@cache
def template():
    counts = xr.DataArray(np.zeros(32), coords={"delay": np.arange(32) * 0.4})
    data = flimctl.Decays(counts, period_ns=12.8, response=flimctl.GaussianResponse(None, 0.8))
    return timing(Setup(data, window_ns=(0, 13), settled=flimctl.GaussianResponse(12.2, 0.8)))


def problem_of(histogram):
    problem = pose(
        Scan(histogram.astype(np.float32), np.full((SIDE, SIDE), PULSES, np.float32)), template(), 0.7
    )
    return problem.with_priors(problem.model.priors._replace(dark_unit=1e-3))


def simulate(random, species=None):
    """Return a chain at a state from the prior, whose problem is 1 to 800 photons drawn from that state."""
    empty = problem_of(np.zeros((64, SIDE, SIDE)))
    while True:
        rows = [
            draw_species(empty.model.priors, random, from_bridge=False)
            for _ in range(species or random.binomial(SLOTS, LOAD))
        ]
        truth = Chain(
            empty, np.array([[random.normal(), random.pareto(1), random.exponential(), 0], *rows]), random
        )
        truth.point.modes[:] = truth.white_noise(len(rows))
        truth.predict()
        rates = truth.work.rates[: len(rows) + 1, :SIDE, :SIDE].astype(float).clip(max=10)
        photons = random.binomial(PULSES, -np.expm1(-rates.sum(axis=0)))
        if 1 <= photons.sum() <= 800:
            break
    shares = np.einsum("myx,mb->yxb", np.expm1(rates), truth.work.curves[: len(rates), 0])
    histogram = random.multinomial(photons, shares / shares.sum(axis=-1, keepdims=True))
    truth.problem = problem_of(histogram.transpose(2, 0, 1))
    return truth


def quantities(chain):
    numbers, photons = chain.point.numbers, chain.predict()
    brightest = (
        numbers[1 + photons.argmax(), [LOG_TAU, LOG_AMPLITUDE, LOG_LENGTH]] if photons.size else [0, 0, 0]
    )
    total = photons.sum() + chain.work.expected[0]
    return [
        photons.size,
        *brightest,
        photons.max(initial=0),
        total,
        *numbers[0, :3],
        chain.log_likelihood(chain.point, chain.frame),
    ]


def ranks(seed, sweeps, species=None):
    """Return each quantity's rank from 0 to 1: under the search, or with a number of `species` fixed."""
    random = np.random.default_rng([seed, species or 0])
    truth = simulate(random, species)
    if species:
        sampler = Refiner(truth.problem, Lifetimes(np.geomspace(0.2, 1, species), np.ones(species)), random)
        sampler.advance(WARM_UP)
    else:
        sampler = Searcher(truth.problem, (0.1, 2), random)
        for _ in range(BURN_IN):
            sampler.sweep()
    weights, draws = [], []
    for _ in range(sweeps):
        sampler.advance(1) if species else sampler.sweep()
        weights.append(weight(sampler.chain))
        draws.append(quantities(sampler.chain))
    true, draws = np.array(quantities(truth)), np.array(draws)
    return np.average((draws < true) + random.random(true.size) * (draws == true), axis=0, weights=weights)
