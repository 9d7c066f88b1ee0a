from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scenes import G30, G200, GATE, IRF, T256, exact, exact_curve, noisy, rms, row_of, skewed_gates, uniform

import flimctl
from flimctl import Status

TAUS_NS = np.array([0.5, 1.0, 2.0, 3.3, 5.0])


def phasor_of(tau_ns, period_ns, harmonic=1):
    return 1 / (1 - 2j * np.pi * harmonic * tau_ns / period_ns)


@pytest.mark.parametrize("background", [0.0, 300.0])
@pytest.mark.parametrize(
    ("delay_ns", "response", "period_ns", "known"),
    [
        (G30, GATE, 40.0, True),
        (G30, GATE, 40.0, False),
        (G200, GATE, 40.0, True),
        (G200, flimctl.GateResponse(6.0, 6, 3.0), 40.0, True),
        (np.arange(100) * 0.125, flimctl.GateResponse(3.0, 4, 11.0), 12.5, True),
        (np.array([0, 1, 2, 3, 4, 5, 6, 7.5, 9, 12, 15]), GATE, 40.0, True),
        (T256, IRF, 12.5, True),
        (T256, IRF, 12.42, True),
        (T256[:200], IRF, 12.5, True),
    ],
)
def test_exact_for_single_exponentials(delay_ns, response, period_ns, known, background):
    data = exact(delay_ns, response, TAUS_NS, background, period_ns)
    maps = flimctl.analyze(data if known else replace(data, response=None), "phasor")
    assert (maps.g + 1j * maps.s).values == pytest.approx(phasor_of(TAUS_NS, period_ns), abs=2e-3)
    assert maps.tau_phase.values == pytest.approx(TAUS_NS, rel=0.003)
    assert maps.tau_modulation.values == pytest.approx(TAUS_NS, abs=0.02)


@pytest.mark.parametrize(
    ("delay_ns", "response", "period_ns"), [(T256, IRF, 12.5), (G200, GATE, 40.0), (G30, GATE, 40.0)]
)
def test_mixtures_lie_on_their_chord_and_unmix(delay_ns, response, period_ns):
    share = np.linspace(0, 1, 5)
    curves = [
        1e5 * (a * exact_curve(delay_ns, response, 0.5) + (1 - a) * exact_curve(delay_ns, response, 3.0)) + 20
        for a in share
    ]
    maps = flimctl.analyze(row_of(curves, delay_ns, response), "phasor")
    wanted = share * phasor_of(0.5, period_ns) + (1 - share) * phasor_of(3.0, period_ns)
    assert (maps.g + 1j * maps.s).values == pytest.approx(wanted, abs=0.006)
    assert flimctl.unmix(maps, [0.5, 3.0])[0].values == pytest.approx(share, abs=0.015)


def test_three_components_unmix():
    shares, taus_ns = np.array([[0.2, 0.3, 0.5], [0.6, 0.4, 0.0]]), [0.4, 1.5, 4.0]
    curves = 1e5 * shares @ [exact_curve(T256, IRF, tau) for tau in taus_ns]
    maps = flimctl.analyze(row_of(curves, T256, IRF), "phasor", background=0)
    last = phasor_of(4.0, 12.5)
    assert (
        pytest.approx(shares, abs=0.003) == flimctl.unmix(maps, [0.4, 1.5, (last.real, last.imag)]).values.T
    )
    with pytest.raises(flimctl.InputError, match="coincide"):
        flimctl.unmix(maps, [2.0, 2.0])


def test_a_long_tail_is_flagged_but_keeps_its_value():
    maps = flimctl.analyze(exact(G30, GATE, [2.0, 5.0]), "phasor")
    assert maps.status.values.tolist() == [Status.GOOD, Status.EXTRAPOLATED]
    assert maps.tau_phase[1] == pytest.approx(5, rel=0.003)


def test_corrects_each_pixels_gate_and_pile_up():
    tau_ns = uniform(0.5, 4)
    data = noisy(G30, skewed_gates(), tau_ns, 1500, 1, frames=255)
    error_ns = flimctl.analyze(data, "phasor").tau_phase - tau_ns
    assert abs(error_ns.mean()) < 0.02
    assert rms(error_ns) < 0.7 * rms(
        flimctl.analyze(replace(data, response=GATE), "phasor").tau_phase - tau_ns
    )
    assert (flimctl.analyze(replace(data, noise=flimctl.Poisson()), "phasor").tau_phase - tau_ns).mean() > 0.1


def test_harmonics():
    maps = flimctl.analyze(exact(G200, GATE, TAUS_NS), "phasor", harmonic=[1, 3])
    for harmonic in (1, 3):
        one = maps.sel(harmonic=harmonic)
        assert (one.g + 1j * one.s).values == pytest.approx(phasor_of(TAUS_NS, 40, harmonic), abs=2e-3)
    with pytest.raises(flimctl.InputError, match="too broad"):
        flimctl.analyze(exact(G200, GATE, TAUS_NS), "phasor", harmonic=11)


@pytest.mark.parametrize(("delay_ns", "response"), [(G200, skewed_gates()), (T256, IRF)])
def test_a_reference_dye_replaces_the_response(delay_ns, response):
    data, dye = (replace(noisy(delay_ns, response, tau, 1e5, 2), response=None) for tau in (1.2, 4.0))
    maps = flimctl.analyze(data, "phasor", reference=dye, reference_tau_ns=4.0)
    assert rms(maps.tau_phase - 1.2) < 0.025
    assert maps.tau_modulation.median() == pytest.approx(1.2, abs=0.02)
    assert "reference" in maps.attrs["response"]


def test_the_median_filter_calms_noise_and_keeps_edges_and_holes():
    tau_ns = xr.DataArray(np.where(np.indices((40, 100))[1] < 50, 1.0, 3.0), dims=("y", "x"))
    data = noisy(T256, IRF, tau_ns, 300, 0.01)
    data.counts[{"y": 10, "x": 10}] = 0
    raw, filtered = (flimctl.analyze(data, "phasor", median_size=size) for size in (1, 3))
    assert rms(filtered.tau_phase - tau_ns) < 0.55 * rms(raw.tau_phase - tau_ns)
    assert filtered.g[5, 5] == np.median(raw.g[4:7, 4:7])
    assert (filtered.g.isnull() == raw.g.isnull()).all()
    assert raw.g.isnull().sum() == 1


def test_a_large_image_with_unknown_gates_keeps_each_pixel_in_its_place():
    tau_ns = uniform(0.5, 3, (70, 1000))
    data = noisy(G30, skewed_gates((70, 1000)), tau_ns, 50_000, 1, shape=(70, 1000))
    maps = flimctl.analyze(replace(data, response=None, kind="gated"), "phasor")
    assert (maps.photons == data.counts.sum("delay")).all()
    assert abs(maps.tau_phase - tau_ns).max(skipna=False) < 0.2
