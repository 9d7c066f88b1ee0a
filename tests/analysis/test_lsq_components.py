"""Several lifetimes, shared lifetimes, and responses that are measured or stood in for."""

from dataclasses import replace

import numpy as np
import pytest
import reference
import xarray as xr
from scenes import G200, GATE, IRF, T256, coverage, exact_curve, noisy, rms, row_of, skewed_gates, uniform

import flimctl

FRACTION = uniform(0.4, 0.8)
PAIR = [(0.5, FRACTION), (2.7, 1 - FRACTION)]


def shared_lifetimes(maps):
    return (
        maps[name].mean([dim for dim in maps.tau.dims if dim != "component"]).values
        for name in ("tau", "tau_sd")
    )


def test_two_lifetimes_with_honest_errors_on_everything():
    maps = flimctl.analyze(noisy(T256, IRF, PAIR, 5000, 0.5), "lsq", components=2)
    tau_amplitude = 0.5 * FRACTION + 2.7 * (1 - FRACTION)
    truths = {
        "tau": xr.DataArray([0.5, 2.7], dims="component"),
        "fraction": xr.concat([FRACTION, 1 - FRACTION], "component"),
        "tau_amplitude": tau_amplitude,
        "tau_intensity": (0.5**2 * FRACTION + 2.7**2 * (1 - FRACTION)) / tau_amplitude,
    }
    assert (maps.status == 0).mean() > 0.99
    for name, truth in truths.items():
        assert abs((maps[name] / truth).mean() - 1) < 0.01
        assert 0.6 < coverage(maps, truth, name) < 0.72


def test_two_lifetimes_agree_with_scipy():
    def mean(p):
        return p[2] * exact_curve(T256, IRF, p[0]) + p[3] * exact_curve(T256, IRF, p[1]) + p[4]

    truth = [0.5, 2.7, 2000, 4000, 1]
    counts = np.random.default_rng(0).poisson(mean(truth), (5, 256))
    maps = flimctl.analyze(row_of(counts, T256, IRF), "lsq", components=2)
    slow = np.array([reference.fit(y, mean, truth, 0)[:2] for y in counts]).T
    assert (abs(maps.tau - slow) < 0.1 * maps.tau_sd).all()


@pytest.mark.parametrize(
    ("delay_ns", "response", "taus_ns"), [(T256, IRF, [0.3, 1.2, 4.0]), (G200, GATE, [0.7, 3.0])]
)
def test_exact_mixtures(delay_ns, response, taus_ns):
    fractions = np.array([0.5, 0.3, 0.2][: len(taus_ns)])
    curve = sum(
        1e7 * a * tau * exact_curve(delay_ns, response, tau)
        for a, tau in zip(fractions, taus_ns, strict=True)
    )
    data = row_of([curve + 500], delay_ns, response)
    maps = flimctl.analyze(
        replace(data, response=None) if response is GATE else data, "lsq", components=len(taus_ns)
    )
    assert maps.tau.values.ravel() == pytest.approx(taus_ns, rel=0.005)
    assert maps.fraction.values.ravel() == pytest.approx(fractions / fractions.sum(), abs=0.003)


@pytest.mark.parametrize("shared", [False, True])
def test_a_second_lifetime_that_is_not_there_is_flagged(shared):
    with pytest.warns(flimctl.FlimctlWarning, match="fewer components"):
        maps = flimctl.analyze(noisy(T256, IRF, 2.0, 5000, 0.5), "lsq", components=2, shared=shared)
    assert (maps.status == 0).mean() < 0.01


def test_fixed_and_bounded_lifetimes():
    data = noisy(T256, IRF, PAIR, 5000, 0.5)
    free, fixed = (
        flimctl.analyze(data, "lsq", components=2, tau_ns=tau_ns) for tau_ns in (None, [2.7, None])
    )
    assert fixed.tau[1].values == pytest.approx(2.7, rel=1e-5)
    assert rms(fixed.tau[0] - 0.5) < 0.85 * rms(free.tau[0] - 0.5)
    bounded = flimctl.analyze(data, "lsq", components=2, tau_ns=[(0.42, 0.58), None])
    assert 0.42 < bounded.tau[0].min() < bounded.tau[0].max() < 0.58
    assert (
        (bounded.status.where(free.tau[0] > 0.61) == flimctl.Status.AT_LIMIT).sum()
        == (free.tau[0] > 0.61).sum()
        > 0
    )


@pytest.mark.parametrize(
    ("delay_ns", "response", "photons"), [(T256, IRF, 120), (T256, IRF, 5000), (G200, skewed_gates(), 14_000)]
)
def test_shared_lifetimes_lie_within_their_errors(delay_ns, response, photons):
    maps = flimctl.analyze(
        noisy(delay_ns, response, PAIR, photons, photons / 1e4), "lsq", components=2, shared=True
    )
    tau_ns, sd_ns = shared_lifetimes(maps)
    assert (abs(tau_ns - [0.5, 2.7]) < 3 * sd_ns).all()
    assert (sd_ns < 0.03).all()
    assert abs((maps.fraction[0] - FRACTION).mean()) < 0.02


def test_lifetimes_are_shared_over_runs_but_not_over_channels():
    runs = [
        noisy(T256, IRF, [(1.0, a), (2.0, 1 - a)], 300, 0.05, seed=seed)
        for seed, a in enumerate([0.15, 0.85])
    ]
    first, second = flimctl.analyze(runs, "lsq", components=2, shared=True)
    (tau_ns, sd_ns), (other_ns, _) = shared_lifetimes(first), shared_lifetimes(second)
    assert tau_ns == pytest.approx(other_ns, rel=1e-5)
    assert (abs(tau_ns - [1, 2]) < 3 * sd_ns).all()
    assert first.fraction[0].mean() < 0.25 < 0.75 < second.fraction[0].mean()

    counts = xr.concat([noisy(T256, IRF, tau, 300, 0.05).counts for tau in (1.0, 3.0)], "channel")
    maps = flimctl.analyze(replace(runs[0], counts=counts), "lsq", shared=True)
    assert maps.tau.mean(["y", "x"]).values == pytest.approx([1, 3], rel=0.01)


def test_lifetimes_are_shared_within_a_mask():
    left = xr.DataArray(np.indices((40, 100))[1] < 37, dims=("y", "x"))
    maps = flimctl.analyze(
        noisy(T256, IRF, xr.where(left, 1.0, 3.0), 300, 0.05), "lsq", shared=True, mask=left
    )
    assert maps.tau.mean() == pytest.approx(1, rel=0.01)


def test_fret():
    data = noisy(T256, IRF, [(1.08, FRACTION), (2.7, 1 - FRACTION)], 5000, 0.5)
    maps = flimctl.analyze(data, "lsq", components=2, donor_tau_ns=2.7)
    assert maps.fret_efficiency.mean() == pytest.approx(0.6, abs=0.01)
    assert 0.63 < coverage(maps, FRACTION, "interacting_fraction") < 0.73
    single = flimctl.analyze(noisy(T256, IRF, 2.025, 5000, 0.5), "lsq", donor_tau_ns=2.7)
    assert single.fret_efficiency.mean() == pytest.approx(0.25, abs=0.005)


def test_scatter():
    data = row_of([1e4 * exact_curve(T256, IRF, 2.0) + 2e3 * exact_curve(T256, IRF, 1e-3) + 1] * 2, T256, IRF)
    assert flimctl.analyze(data, "lsq").tau[0] < 1.8
    maps = flimctl.analyze(data, "lsq", scatter=True)
    assert (maps.tau[0], maps.scatter[0]) == pytest.approx((2, 2000), rel=0.01)


def lopsided(delay_ns, tau_ns, shift_ns=0.0):
    """A decay behind a response with a second, broader and later peak."""
    parts = [
        (0.8, flimctl.GaussianResponse(1 + shift_ns, 0.05)),
        (0.2, flimctl.GaussianResponse(1.2 + shift_ns, 0.12)),
    ]
    return sum(share * exact_curve(delay_ns, part, tau_ns) for share, part in parts)


@pytest.mark.parametrize("bins", [256, 4096])
def test_a_measured_response_loses_its_floor_and_gains_its_shift(bins):
    own_ns, random = np.arange(bins) * 12.5 / bins, np.random.default_rng(0)
    # The floor holds more counts than the pulse.
    counts = xr.DataArray(random.poisson(5e4 * lopsided(own_ns, 1e-3) + 7e4 / bins), coords={"delay": own_ns})
    curves = random.poisson(2e4 * lopsided(T256, 1.5, 0.33) + 1, (50, 256))
    maps = flimctl.analyze(row_of(curves, T256, flimctl.MeasuredResponse(counts), kind="tcspc"), "lsq")
    assert maps.tau.mean() == pytest.approx(1.5, rel=0.01)
    assert maps.response_shift_ns == pytest.approx(0.33, abs=0.01)
    assert maps.chi2.mean() < 1.15


def test_a_tail_fit_needs_no_response():
    data = replace(row_of([1e5 * lopsided(T256, tau) + 5 for tau in (0.8, 2.5)], T256, IRF), response=None)
    assert flimctl.analyze(data, "lsq", tail=True).tau.values == pytest.approx([0.8, 2.5], rel=0.003)
    assert flimctl.analyze(data, "lsq").chi2.min() > 10 * flimctl.analyze(data, "lsq", tail=True).chi2.max()


def test_a_reference_dye_stands_in_for_the_response():
    dye = np.random.default_rng(0).poisson(5e6 * lopsided(T256, 4.0) + 300)
    data, dye = (
        row_of(curves, T256, None, kind="tcspc")
        for curves in ([1e4 * lopsided(T256, tau) + 1 for tau in (0.4, 2.5)], [dye])
    )
    maps = flimctl.analyze(data, "lsq", reference=dye, reference_tau_ns=4)
    assert maps.tau.values == pytest.approx([0.4, 2.5], rel=0.015)


def test_a_reference_dye_calibrates_each_gate():
    data, dye = (
        replace(noisy(G200, skewed_gates(), tau, photons, 2), response=None)
        for tau, photons in ((0.6, 2000), (4.0, 3e5))
    )
    with_dye = flimctl.analyze(data, "lsq", reference=dye, reference_tau_ns=4)
    assert rms(with_dye.tau - 0.6) < 0.6 * rms(flimctl.analyze(data, "lsq").tau - 0.6)
