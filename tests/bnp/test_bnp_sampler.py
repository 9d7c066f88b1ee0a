from types import SimpleNamespace

import numpy as np
import pytest
from bnp_calibration import QUANTITIES, ranks, simulate
from bnp_scenes import PSF_SD_UM, blobs
from scipy import stats

from flimctl_bnp import Bnp
from flimctl_bnp.arrivals import timing
from flimctl_bnp.misfit import corrected_tau_ns
from flimctl_bnp.posterior import Point, log_posterior
from flimctl_bnp.priors import LOG_TAU
from flimctl_bnp.problem import pose, read_scan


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
@pytest.mark.slow
def test_truths_from_the_prior_rank_evenly_among_the_draws(species, replicates):
    found = np.array([ranks(seed, 150, species) for seed in range(replicates)])
    for name, own in zip(QUANTITIES, found.T, strict=True):
        assert stats.kstest(own, "uniform").pvalue > 0.001, name


def test_lifetimes_that_were_pulled_off_are_put_back_even_with_poor_maps():
    scene = blobs(0, photons=30_000)
    setup = Bnp(psf_sd_um=PSF_SD_UM).setup(scene.data)
    scan, numbers = read_scan(setup, timing(setup)), np.zeros((2, 200, 4, 4))
    numbers[:, :, 1:, LOG_TAU] = np.log(scene.tau_ns * [0.98, 0.97, 1.03])
    flattened = SimpleNamespace(sums=[0.8 * scene.rate + 0.2 * scene.rate.mean()], numbers=[None])
    outcome = SimpleNamespace(numbers=numbers, refiners=[flattened])
    tau_ns = corrected_tau_ns(outcome, pose(scan, timing(setup), 0.7), scan)
    assert (abs(tau_ns.mean(axis=(0, 1)) - scene.tau_ns) < 3 * tau_ns.std(axis=(0, 1))).all()
    assert (tau_ns.std(axis=(0, 1)) < 0.008 * scene.tau_ns).all()
