"""One lifetime: precision against the bound, and agreement with the independent reference."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import reference
import xarray as xr
from scenes import (
    G30,
    G200,
    GATE,
    IRF,
    T256,
    coverage,
    exact,
    exact_curve,
    noisy,
    rms,
    row_of,
    skewed_gates,
    uniform,
)

import flimctl
from flimctl.api import lifetime_bound_ns

TAUS_NS = [0.3, 0.5, 1.0, 2.0, 3.3, 5.0]
SHAPE = (100, 200)


@pytest.mark.parametrize(
    ("delay_ns", "photons", "background", "frames", "fits_gate", "limit"),
    [
        (G200, 14_000, 2, None, True, 1.05),
        (G200, 14_000, 2, None, False, 1.05),
        (G30, 1_200, 1, 255, True, 1.10),
        (G30, 1_200, 1, 255, False, 1.10),
        (T256, 5_000, 0.5, None, False, 1.10),
    ],
)
def test_as_precise_as_the_photons_allow(delay_ns, photons, background, frames, fits_gate, limit):
    tau_ns, response = uniform(0.5, 5, SHAPE), IRF if delay_ns is T256 else skewed_gates(SHAPE)
    data = noisy(delay_ns, response, tau_ns, photons, background, frames=frames, shape=SHAPE)
    maps = flimctl.analyze(replace(data, response=None) if fits_gate else data, "lsq")
    bound_ns = lifetime_bound_ns(
        delay_ns,
        period_ns=data.period_ns,
        response=response,
        tau_ns=tau_ns,
        photons=photons,
        background=background,
        noise=data.noise,
        fits_gate=fits_gate,
    )
    assert (maps.status == 0).mean() > 0.999
    assert rms(maps.tau - tau_ns) < limit * rms(bound_ns)
    assert abs((maps.tau - tau_ns).mean()) < (0.01 if delay_ns is G200 else 0.02)
    assert 0.64 < coverage(maps, tau_ns) < 0.72
    assert maps.chi2.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("tau_ns", [0.5, 1.5, 3.0, 4.5])
def test_little_bias_at_100_photons(tau_ns):
    maps = flimctl.analyze(noisy(T256, IRF, tau_ns, 100, 0.01, shape=SHAPE), "lsq", background=0.01)
    assert (maps.status == 0).mean() > 0.99
    assert maps.tau.mean() == pytest.approx(tau_ns, rel=0.02)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("delay_ns", "response", "period_ns"),
    [
        (G30, GATE, 40.0),
        (G200, flimctl.GateResponse(6.0, 6, 3.0), 40.0),
        (np.array([9, 0, 1, 2, 3, 4, 4, 5, 6, 7.5, 12, 15]), GATE, 40.0),
        (np.arange(100) * 0.125, flimctl.GateResponse(5.0, 6, 11.0), 12.5),
        (T256, IRF, 12.5),
        (T256, flimctl.GaussianResponse(12.4, 0.1), 12.5),
        (T256[:200], IRF, 25.0),
        (np.arange(4096) * 0.004, IRF, 12.5),
    ],
)
def test_recovers_the_references_lifetimes(delay_ns, response, period_ns, known):
    data = exact(delay_ns, response, TAUS_NS, period_ns=period_ns)
    maps = flimctl.analyze(data if known else replace(data, response=None), "lsq")
    assert maps.tau.values == pytest.approx(TAUS_NS, rel=0.003, abs=0.01)
    assert maps.attrs["response"].startswith("given" if known else "estimated")


def test_unbiased_when_the_lifetime_is_a_bin_wide():
    maps = flimctl.analyze(exact(T256[::4], flimctl.GaussianResponse(1.03, 0.02), [0.1, 0.2]), "lsq")
    assert maps.tau.values == pytest.approx([0.1, 0.2], rel=0.003)


def test_finds_the_same_maximum_as_scipy_under_pile_up():
    random = np.random.default_rng(2)

    def mean(p):
        return p[1] * reference.gated(G30, 40, p[0], p[3], p[4]) + p[2]

    truths = [[tau, 250, 2, random.uniform(3.4, 4.2), random.uniform(4.2, 4.8)] for tau in TAUS_NS[1:]]
    counts = [random.binomial(255, -np.expm1(-mean(truth) / 255)) for truth in truths]
    maps = flimctl.analyze(row_of(counts, G30, flimctl.GateResponse(), noise=flimctl.Binomial(255)), "lsq")
    slow = np.array(
        [reference.fit(y, mean, truth, 0, frames=255) for y, truth in zip(counts, truths, strict=True)]
    )
    assert (abs(maps.tau - slow[:, 0]) < 0.05 * maps.tau_sd).all()
    assert maps.width_ns.values == pytest.approx(slow[:, 3], abs=0.01)
    assert maps.t0_ns.values == pytest.approx(slow[:, 4], abs=0.01)


def test_analog_counts_have_honest_errors():
    photons = noisy(G30, GATE, 2.0, 3000, 1)
    counts = 100 + 2.5 * photons.counts + np.random.default_rng(0).normal(0, 8, photons.counts.shape)
    maps = flimctl.analyze(replace(photons, counts=counts, noise=flimctl.Analog(100, 2.5, 8)), "lsq")
    assert maps.tau.mean() == pytest.approx(2, abs=0.01)
    assert 0.64 < coverage(maps, 2) < 0.72
    assert maps.chi2.mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("analysis", ["lsq", "phasor"])
def test_exposure_may_vary_along_the_sweep(analysis):
    exposure_s = np.linspace(0.01, 0.1, 30)
    data = exact(G30, GATE, TAUS_NS)
    data = replace(data, counts=data.counts * exposure_s, exposure_s=xr.DataArray(exposure_s, dims="delay"))
    maps = flimctl.analyze(data, analysis)
    assert maps.get("tau", maps.get("tau_phase")).values == pytest.approx(TAUS_NS, rel=0.01)


@pytest.mark.parametrize("dead_time_ns", [6.0, 19.0])
def test_dead_time_is_undone(dead_time_ns):
    """Photon by photon, with a detector that sleeps after each one it counts."""
    random, pulses, curves = np.random.default_rng(3), 20_000, []
    for _ in range(40):
        pulse = np.repeat(np.arange(pulses), random.poisson(0.8, pulses))
        arrival_ns = np.sort(
            pulse * 12.5 + random.normal(1, 0.1, pulse.size) + random.exponential(2, pulse.size)
        )
        counted_ns = [-np.inf]
        for time_ns in arrival_ns.tolist():
            if time_ns > counted_ns[-1] + dead_time_ns:
                counted_ns.append(time_ns)
        curves.append(np.histogram(np.array(counted_ns[1:]) % 12.5, 256, (0, 12.5))[0])
    data = row_of(curves, T256, IRF, pulses=pulses)
    assert abs(flimctl.analyze(data, "lsq", background=0).tau.mean() - 2) > 0.04
    maps = flimctl.analyze(data, "lsq", dead_time_ns=dead_time_ns, background=0)
    assert maps.tau.mean() == pytest.approx(2, abs=0.02)
    assert 0.7 < rms(maps.tau - 2) / rms(maps.tau_sd) < 1.4
    with pytest.raises(flimctl.InputError, match="pulses="):
        flimctl.analyze(replace(data, pulses=None), "lsq", dead_time_ns=dead_time_ns)


def test_each_tcspc_pixel_may_have_its_own_response():
    centers_ns = np.linspace(0.5, 3, 300)
    curves = [
        1e4 * exact_curve(T256, flimctl.GaussianResponse(center, 0.1), 1.5) + 1 for center in centers_ns
    ]
    data = row_of(curves, T256, flimctl.GaussianResponse(xr.DataArray(centers_ns, dims="x"), 0.1))
    assert flimctl.analyze(data, "lsq").tau.values == pytest.approx(1.5, rel=0.003)
    assert flimctl.analyze(data, "phasor", background=1).tau_phase.values == pytest.approx(1.5, rel=0.003)


def test_a_processor_with_narrow_vectors_gets_the_same_answers(tmp_path):
    script = (
        "import flimctl, flimctl.api, scenes; assert flimctl.api.vector.LANES == 8\n"
        "data = scenes.noisy(scenes.G30, scenes.GATE, 2.0, 1200, 1, frames=255, shape=(3, 37))\n"
        "print(*flimctl.analyze(data, 'lsq').tau.values.ravel())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    here = flimctl.analyze(noisy(G30, GATE, 2.0, 1200, 1, frames=255, shape=(3, 37)), "lsq")
    assert np.array(done.stdout.split(), float) == pytest.approx(here.tau.values.ravel(), abs=0.005)
