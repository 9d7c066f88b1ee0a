import numpy as np
import pytest
import reference
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scenes import G30, G200, GATE, IRF, T256, exact_curve

import flimctl
from flimctl.api import expected_counts, lifetime_bound_ns


def worst_error(found, wanted):
    return np.abs(found - wanted).max() / wanted.max()


@given(
    tau_ns=st.floats(0.4, 30),
    width_ns=st.floats(1, 9),
    t0_ns=st.floats(-3, 8),
    order=st.sampled_from([2, 3.5, 6, 10]),
    period_ns=st.sampled_from([12.5, 40.0, 1000.0]),
    delay_ns=st.lists(st.floats(0, 14), min_size=1, max_size=12),
)
def test_gates_match_quadrature_at_any_positions(tau_ns, width_ns, t0_ns, order, period_ns, delay_ns):
    gate = flimctl.GateResponse(width_ns, order, t0_ns)
    delay_ns = np.round([*delay_ns, t0_ns + width_ns / 2], 3)
    found = expected_counts(delay_ns, period_ns=period_ns, response=gate, tau_ns=tau_ns).values
    assert worst_error(found, exact_curve(delay_ns, gate, tau_ns, period_ns)) < 1e-2


@given(
    tau_ns=st.floats(0.05, 20),
    center_ns=st.floats(0, 12),
    sigma_ns=st.floats(0.01, 0.5),
    bins=st.integers(12, 600),
    window_ns=st.floats(12, 14),
)
def test_tcspc_bins_hold_integrals(tau_ns, center_ns, sigma_ns, bins, window_ns):
    response = flimctl.GaussianResponse(center_ns, sigma_ns)
    delay_ns = np.arange(bins) * window_ns / bins
    found = expected_counts(delay_ns, period_ns=12.5, response=response, tau_ns=tau_ns).values
    assert worst_error(found, exact_curve(delay_ns, response, tau_ns)) < 3e-3


@pytest.mark.parametrize(
    ("delay_ns", "response", "limit"), [(G200, GATE, 1e-5), (G30, GATE, 1e-3), (T256, IRF, 1e-5)]
)
@pytest.mark.parametrize("tau_ns", [0.5, 5.0])
def test_accuracy_on_the_standard_axes(delay_ns, response, limit, tau_ns):
    period_ns = 12.5 if response is IRF else 40.0
    found = expected_counts(delay_ns, period_ns=period_ns, response=response, tau_ns=tau_ns).values
    assert worst_error(found, exact_curve(delay_ns, response, tau_ns)) < limit


def test_uneven_bins():
    delay_ns = np.concatenate([np.arange(40) * 0.05, 2 + np.arange(10) * 0.83])
    found = expected_counts(delay_ns, period_ns=12.5, response=IRF, tau_ns=0.7).values
    assert worst_error(found, exact_curve(delay_ns, IRF, 0.7)) < 1e-4


@pytest.mark.parametrize(("step_ns", "first_ns"), [(0.003, 0.0), (12.5 / 256, -0.7), (0.03, 0.4)])
def test_a_measured_response_on_any_grid_keeps_its_area_and_shape(step_ns, first_ns):
    own_ns = first_ns + np.arange(int(4 / step_ns)) * step_ns
    counts = xr.DataArray(777 * exact_curve(own_ns, IRF, 1e-3), coords={"delay": own_ns})
    response = flimctl.MeasuredResponse(counts, shift_ns=0.199, floor=0.0)
    found = expected_counts(T256, period_ns=12.5, response=response, tau_ns=1.5).values
    assert found.sum() == pytest.approx(1, abs=1e-4)
    assert worst_error(found, exact_curve(T256, flimctl.GaussianResponse(1.2, 0.1), 1.5)) < 1e-3


def test_maps_broadcast_by_name():
    response = flimctl.GaussianResponse(xr.DataArray([1.0, 2.0, 3.0], dims="x"), 0.1)
    found = expected_counts(
        T256, period_ns=12.5, response=response, tau_ns=xr.DataArray([1.0, 4.0], dims="y")
    )
    assert (
        worst_error(found.isel(y=1, x=2).values, exact_curve(T256, flimctl.GaussianResponse(3.0, 0.1), 4.0))
        < 1e-4
    )


@pytest.mark.parametrize("fits_gate", [False, True])
def test_the_bound_matches_finite_differences_of_the_reference(fits_gate):
    def mean(p):
        return p[1] * reference.gated(G30, 40, p[0], p[3], p[4]) + p[2]

    truth = np.array([2.0, 1200 / reference.gated(G30, 40, 2.0, 3.8, 4.5).sum(), 1.0, 3.8, 4.5])
    steps = 1e-5 * np.eye(5)[: 5 if fits_gate else 3]
    jacobian = np.array([(mean(truth + step) - mean(truth - step)) / 2e-5 for step in steps])
    fisher = jacobian / (255 * np.expm1(mean(truth) / 255)) @ jacobian.T
    found = lifetime_bound_ns(
        G30,
        period_ns=40,
        response=GATE,
        tau_ns=2.0,
        photons=1200,
        background=1,
        noise=flimctl.Binomial(255),
        fits_gate=fits_gate,
    )
    assert float(found) == pytest.approx(np.sqrt(np.linalg.inv(fisher)[0, 0]), rel=0.005)
