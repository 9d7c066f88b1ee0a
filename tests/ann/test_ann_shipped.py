"""The shipped models: their precision, their error bars, and what they refuse to answer."""

import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scenes
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scenes import G30, G200, GATE, coverage, noisy, rms, skewed_gates, uniform

import flimctl
from flimctl import FlimctlWarning, GateResponse, Status
from flimctl.api import lifetime_bound_ns
from flimctl.plans import gate_sweep
from flimctl_ann import Ann

SHAPE = (100, 100)


def unknown_gates(data):
    return replace(data, response=GateResponse())


def quietly(data, **settings):
    """The maps, with any warning left in their attributes."""
    return Ann(**settings).analyze(data)


@pytest.mark.parametrize("fits_gate", [True, False])
@pytest.mark.parametrize(
    ("delay_ns", "photons", "background", "frames"), [(G200, 14_000, 2, None), (G30, 1_200, 1, 255)]
)
def test_errors_are_near_the_bound_and_honest(delay_ns, photons, background, frames, fits_gate):
    tau_ns, gates = uniform(0.5, 5, SHAPE), skewed_gates(SHAPE)
    data = noisy(delay_ns, gates, tau_ns, photons, background, frames=frames, shape=SHAPE)
    maps = flimctl.analyze(unknown_gates(data) if fits_gate else data, "ann")
    bound_ns = lifetime_bound_ns(
        delay_ns,
        period_ns=40.0,
        response=gates,
        tau_ns=tau_ns,
        photons=photons,
        background=background,
        noise=data.noise,
        fits_gate=fits_gate,
    )
    assert rms(maps.tau - tau_ns) < 1.15 * rms(bound_ns)
    assert 0.63 < coverage(maps, tau_ns) < 0.73
    assert (maps.status != 0).mean() < 0.01
    assert (maps.photons == data.counts.sum("delay")).all()
    assert all("units" in variable.attrs for variable in maps.data_vars.values())


@pytest.mark.parametrize("preset", [None, "paper"])
def test_the_papers_case(preset):
    tau_ns, gates = uniform(0.5, 5), GateResponse(uniform(3.6, 6), 6, uniform(4, 5.99))
    maps = flimctl.analyze(unknown_gates(noisy(G200, gates, tau_ns, 14_000, 0)), "ann", preset=preset)
    assert rms(maps.tau - tau_ns) <= 0.070
    # The preset's deviation is calibrated on curves with background too, and is a little wide without any.
    assert 0.63 < coverage(maps, tau_ns) < (0.75 if preset else 0.73)
    assert (maps.status != 0).mean() < 0.01


@pytest.mark.parametrize("tau_ns", [*np.linspace(0.75, 4.75, 9), 5.0])
def test_no_bias_on_curves_from_the_independent_reference(tau_ns):
    curve = scenes.exact_curve(G200, GATE, tau_ns)
    counts = np.random.default_rng(0).poisson(14_000 * curve / curve.sum() + 2, (1500, 200))
    maps = flimctl.analyze(unknown_gates(scenes.row_of(counts, G200, GATE)), "ann")
    assert abs(maps.tau.mean() - tau_ns) < 0.02


@pytest.mark.parametrize(("delay_ns", "frames"), [(G200, None), (G200, 2550), (G30, None), (G30, 5100)])
def test_few_pixels_inside_the_ranges_are_flagged(delay_ns, frames):
    tau_ns, photons = uniform(0.2, 8), np.exp(uniform(np.log(100), np.log(50_000)))
    gates = GateResponse(uniform(3.4, 5.9), 6, uniform(3, 6))
    maps = quietly(unknown_gates(noisy(delay_ns, gates, tau_ns, photons, uniform(0, 2), frames=frames)))
    assert (maps.status != 0).mean() < 0.01
    assert 0.63 < coverage(maps, tau_ns) < 0.73


@pytest.mark.parametrize("delay_ns", [G30, G200], ids=["G30", "G200"])
@pytest.mark.parametrize(
    "change",
    [
        {"species": 0.08, "photons": 50_000, "background": 20},
        {"species": 15.0},
        {"species": 200.0},
        {"response": GateResponse(3.8, 6, 0.5)},
        {"response": GateResponse(3.8, 6, 7.5)},
        {"response": GateResponse(3.8, 6, 12.0)},
        {"response": GateResponse(1.5, 6, 4.5)},
        {"response": GateResponse(8.0, 6, 4.5)},
        {"response": GateResponse(3.8, 2, 4.5)},
        {"species": [(0.4, 6.0), (4.0, 1.0)]},
        {"photons": 300_000},
        {"photons": 0, "background": 100},
    ],
    ids=str,
)
def test_pixels_outside_the_ranges_get_no_number(delay_ns, change):
    scene = {"response": GATE, "species": 2.5, "photons": 20_000, "background": 2} | change
    maps = quietly(unknown_gates(noisy(delay_ns, **scene, shape=(4, 50))))
    assert (maps.status != 0).mean() > 0.97
    assert (maps.tau.isnull() == (maps.status != 0)).all()
    assert "warning" in maps.attrs


@given(st.integers(0, 2**32), st.floats(0.1, 100), st.floats(-2, 14), st.floats(1, 9), st.floats(2, 4.7))
def test_no_single_exponential_gets_a_confident_wrong_number(seed, tau_ns, t0_ns, width_ns, log_photons):
    data = noisy(G30, GateResponse(width_ns, 6, t0_ns), tau_ns, 10**log_photons, 1, shape=(1, 50), seed=seed)
    maps = quietly(unknown_gates(data))
    confident = maps.tau_sd < 0.15 * maps.tau
    assert (confident & (abs(maps.tau - tau_ns) > 5 * maps.tau_sd)).mean() < 0.05


def test_two_components_are_flagged_unless_a_rough_mean_is_accepted():
    data = noisy(G200, GATE, [(0.5, 4.0), (3.0, 1.0)], 30_000, 2, shape=(4, 50))
    with pytest.warns(FlimctlWarning, match="not one exponential.*max_misfit"):
        assert (flimctl.analyze(data, "ann").status == Status.MISFIT).all()
    assert 1.0 < flimctl.analyze(data, "ann", max_misfit=100).tau.median() < 3.0


def test_each_unusable_pixel_says_why():
    good = noisy(G30, GATE, 2.0, 1_200, 1, frames=255, shape=(1, 1)).counts.values.ravel().astype(float)
    rows = {
        Status.GOOD: good,
        Status.MASKED: good,
        Status.TOO_DIM: 0 * good,
        Status.SATURATED: np.minimum(10 * good, 255),
        Status.INVALID: np.where(G30 > 9, np.nan, good),
        Status.NO_DECAY: np.full(30, 40.0),
    }
    data = scenes.row_of(list(rows.values()), G30, GATE, noise=flimctl.Binomial(255))
    maps = quietly(data, mask=np.arange(len(rows)) != 1)
    assert maps.status.values.tolist() == list(rows)
    assert maps.tau.notnull().values.tolist() == [True] + [False] * 5


def test_a_calibration_that_is_missing_or_wrong_gives_no_number():
    t0_ns = xr.DataArray([4.5, np.nan, 5.5, 9.0, 4.5], dims="x")
    data = replace(noisy(G200, GATE, 2.0, 14_000, 2, shape=(1, 5)), response=GateResponse(3.8, 6, t0_ns))
    expected = [Status.GOOD, Status.INVALID, Status.MISFIT, Status.OUT_OF_RANGE, Status.GOOD]
    assert quietly(data).status.values.ravel().tolist() == expected


def test_what_is_known_makes_the_answer_more_precise():
    gates = skewed_gates()
    data = noisy(G30, gates, 4.0, 1_200, 10)
    dye = noisy(G30, gates, 1.0, 60_000, 1, seed=2)
    free = rms(quietly(unknown_gates(data)).tau - 4)
    assert rms(quietly(unknown_gates(data), background=10).tau - 4) < 0.95 * free
    assert rms(quietly(replace(data, response=GateResponse(t0_ns=gates.t0_ns))).tau - 4) < 0.97 * free
    assert rms(quietly(unknown_gates(data), reference=dye, reference_tau_ns=1.0).tau - 4) < 0.9 * free


@given(
    st.integers(1, 9),
    st.integers(1, 70),
    st.permutations(["delay", "y", "x"]),
    st.sampled_from(["u1", "i4", "f8"]),
)
def test_a_pixels_answer_does_not_depend_on_how_the_image_is_stored(rows, columns, dims, dtype):
    data = noisy(G30, GATE, 2.0, 1_200, 1, frames=255, shape=(9, 70))
    part = data.isel(y=slice(rows), x=slice(columns))
    counts = part.counts.transpose(*dims)
    maps = quietly(replace(part, counts=counts.copy(data=np.ascontiguousarray(counts, dtype))))
    xr.testing.assert_equal(maps.tau.transpose("y", "x"), quietly(data).tau[:rows, :columns])


def test_it_agrees_with_lsq_and_the_truth_on_the_simulated_camera(tmp_path):
    overrides = {"camera": {"shape": (48, 64), "real_time": False, "seed": 0}}
    with flimctl.Session("sim-widefield", store=tmp_path / "runs", overrides=overrides) as session:
        camera = session.devices["camera"]
        session.RE(gate_sweep(camera, session.devices["laser"], gates=200, step_ns=0.108, exposure_s=0.5))
        data, truth = flimctl.read(session.db[-1]).load(), camera.truth()
    ann, lsq = quietly(data), flimctl.analyze(data, "lsq")
    bright = (ann.photons > 14_000) & ~truth.hot
    assert bright.sum() > 300
    assert (ann.status != 0).where(bright).mean() < 0.01
    assert abs(ann.tau - lsq.tau).where(bright).mean() < 0.05
    assert 0.62 < coverage(ann.where(bright), truth.tau) < 0.74


def test_it_makes_no_copy_of_the_counts():
    data = unknown_gates(noisy(G200, GATE, 2.0, 14_000, 2, shape=(1, 200)))
    data = replace(data, counts=data.counts.isel(y=[0] * 200).copy())
    quietly(data)
    tracemalloc.start()
    maps = quietly(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < data.counts.nbytes / 2 + maps.nbytes


def test_only_training_needs_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
import flimctl, flimctl.api
from flimctl_ann import Ann
Ann().warm_up()
data, _ = flimctl.api.example_decays()
try:
    flimctl.analyze(data, "ann")
except flimctl.FlimctlError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "pip install 'flimctl[train]'" in done.stdout
