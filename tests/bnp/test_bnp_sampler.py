import numpy as np
import pytest
from bnp_calibration import QUANTITIES, ranks, simulate
from scipy import stats

from flimctl_bnp.posterior import Point, log_posterior


@pytest.mark.parametrize("species", [1, 2, 4])
def test_slopes_match_finite_differences(species):
    random = np.random.default_rng(species)
    chain = simulate(random, species)
    chain.tether()
    numbers, modes = chain.point

    def at(numbers, modes):
        slopes = chain.blank(species)
        value = log_posterior(
            chain.problem.model, chain.frame, Point(numbers, modes), chain.work, True, slopes
        )
        return value, slopes.numbers.copy(), slopes.modes.copy()

    _, by_number, by_mode = at(numbers, modes)
    for place in zip(*chain.free().nonzero(), strict=True):
        step = np.zeros_like(numbers)
        step[place] = 0.01
        difference = (at(numbers + step, modes)[0] - at(numbers - step, modes)[0]) / 0.02
        assert by_number[place] == pytest.approx(difference, rel=0.02, abs=0.05), place
    for _ in range(5):
        step = 0.01 * chain.white_noise(species)
        difference = (at(numbers, modes + step)[0] - at(numbers, modes - step)[0]) / 0.02
        assert (by_mode * step).sum() / 0.01 == pytest.approx(difference, rel=0.02, abs=0.05)


@pytest.mark.parametrize(("species", "replicates"), [(None, 40), (2, 30)])
def test_truths_from_the_prior_rank_evenly_among_the_draws(species, replicates):
    found = np.array([ranks(seed, 150, species) for seed in range(replicates)])
    for name, own in zip(QUANTITIES, found.T, strict=True):
        assert stats.kstest(own, "uniform").pvalue > 0.001, name
