import subprocess
import sys
import threading

import numpy as np
import pytest
from bench import SMALL, small_session, sweep
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import flimctl
from flimctl.api import GateResponse, Sweep, expected_counts
from flimctl.plans import gate_sweep
from flimctl.profile import load_profile
from flimctl_devices.sim.pileup import add_counts


def drawn(photons, frames, size):
    counts = np.zeros(size, np.uint16)
    add_counts(counts, np.full(size, photons, np.float32), frames, np.random.default_rng(5))
    return counts


@pytest.mark.parametrize("frames", [255, 510])
@pytest.mark.parametrize("photons", [0.0002, 0.03, 1.03, 17.3, 150.7, 900.9, 2500])
def test_noise_is_binomial(photons, frames):
    counts = drawn(photons, frames, 2_000_000)
    expected = counts.size * stats.binom.pmf(np.arange(frames + 1), frames, -np.expm1(-photons / frames))
    seen = np.bincount(counts, minlength=frames + 1)
    common = expected > 20
    assert stats.chi2.sf(((seen - expected)[common] ** 2 / expected[common]).sum(), common.sum()) > 1e-4
    assert seen[~common].sum() <= stats.poisson.isf(1e-5, expected[~common].sum())
    assert abs(np.corrcoef(counts[1:], counts[:-1])[0, 1]) < 0.004


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0, 1e9))
def test_counts_follow_pile_up_to_saturation(photons):
    counts = drawn(photons, 255, 2000)
    assert counts.max() <= 255
    assert counts.mean() == pytest.approx(-255 * np.expm1(-photons / 255), abs=0.8)


@settings(
    max_examples=50,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.floats(0, 5), st.floats(0.037, 0.7), st.integers(1, 50))
def test_no_gate_moves_by_more_than_half_a_step(devices, start_ns, step_ns, gates):
    asked_ns = start_ns + step_ns * np.arange(gates)
    camera = devices["camera"]
    taken = camera.achievable(Sweep(tuple(asked_ns), (0.01,) * gates))
    assert np.abs(taken.delays_ns - asked_ns).max() <= 0.018001
    assert camera.achievable(taken) == taken


def connected(folder, **camera):
    return load_profile("sim-widefield", {"camera": SMALL["camera"] | camera}).connect(folder)


def take(devices, asked=None):
    camera = devices["camera"]
    devices["laser"].emission.put(True)
    return camera.expose(asked or camera.sweep, threading.Event())


def test_the_full_sensor_has_the_figures_of_the_paper(tmp_path):
    with connected(tmp_path, shape=(500, 1024)) as devices:
        truth, counts = devices["camera"].truth(), take(devices)
    photons, hot = counts.sum(0), truth["hot"].values
    cells = (truth["brightness"] > 500).values
    assert 0.4 < cells.mean() < 0.8
    assert np.percentile(photons[cells & ~hot], 98) == pytest.approx(1200, rel=0.1)
    assert np.median(photons[~cells]) < 50 < np.median(photons[hot & ~cells]) / 10
    assert photons[:, :100][cells[:, :100]].mean() < 0.6 * photons[:, -100:][cells[:, -100:]].mean()
    assert (truth["width_ns"].mean(), truth["width_ns"].std()) == pytest.approx((3.8, 0.2), abs=0.04)
    assert 4.199 < truth["t0_ns"].min() < truth["t0_ns"].max() < 4.801
    assert 0.5 <= truth["tau"].min() < 0.7 < 4.5 < truth["tau"].max() <= 5


@pytest.mark.parametrize(("bits", "exposure_s", "frames"), [(8, 0.033, 255), (9, 0.033, 510), (8, 0.5, 1275)])
def test_counts_scatter_around_the_forward_model_of_the_truth(tmp_path, bits, exposure_s, frames):
    asked = Sweep(tuple(0.108 * np.arange(200)), (exposure_s,) * 200)
    with connected(tmp_path, bits=bits) as devices:
        truth, counts = devices["camera"].truth(), take(devices, asked)
        assert devices["camera"].frames(asked) == frames
    response = GateResponse(width_ns=truth["width_ns"], t0_ns=truth["t0_ns"])
    share = expected_counts(asked.delays_ns, period_ns=40, response=response, tau_ns=truth["tau"])
    chance = -np.expm1(-(share * truth["brightness"] + truth["dark"]).values * exposure_s / frames)
    scores = (counts - frames * chance) / np.sqrt(frames * chance * (1 - chance))
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.02)
    assert counts[:, ~truth["hot"].values].max() < frames
    assert exposure_s < 0.5 or np.median(counts.sum(0)) > 14_000


def test_noise_is_fresh_for_each_sweep_and_fixed_by_the_seed(tmp_path):
    with connected(tmp_path) as one, connected(tmp_path) as other:
        first = take(one)
        np.testing.assert_array_equal(first, take(other))
        assert (first != take(one)).mean() > 0.5


def test_the_specimen_moves_with_the_stage_and_changes_with_the_filter(tmp_path):
    with connected(tmp_path, shape=(90, 140), pixel_um=0.5) as devices:
        camera, _, stage = devices.values()
        before = camera.truth()["tau"]
        stage.x.put(20)
        stage.y.put(-10)
        after = camera.truth()["tau"]
        camera.filter.put("red")
        assert abs(camera.truth()["tau"] - after).mean() > 0.3
    np.testing.assert_allclose(after[20:, :-40], before[:-20, 40:], atol=1e-3)


def test_gates_after_the_light_goes_off_are_dark(tmp_path, monkeypatch):
    with connected(tmp_path, real_time=True) as devices:
        laser, asked = devices["laser"], iter([True] * 3)
        with monkeypatch.context() as patch:
            patch.setattr(laser, "is_emitting", lambda: next(asked, False))
            counts = devices["camera"].expose(Sweep((5.04,) * 4, (0.02,) * 4), threading.Event())
    assert (np.median(counts, axis=(1, 2)) > 10).tolist() == [True, True, False, False]


def test_lsq_recovers_the_specimen_live_and_a_later_session_reuses_it(tmp_path):
    with small_session(tmp_path / "runs") as session:
        session.subscribe("lsq")
        uid = sweep(session, gates=200, step_ns=0.108, exposure_s=0.1)
        maps, truth = session.results(uid, "lsq"), session.devices["camera"].truth()
    scores = ((maps["tau"] - truth["tau"]) / maps["tau_sd"]).values
    assert np.isfinite(scores).mean() > 0.95
    assert (np.nanmean(scores), np.nanstd(scores)) == pytest.approx((0, 1), abs=0.25)
    with small_session(tmp_path / "runs") as later:
        assert later.results(uid, "lsq").identical(maps)
        assert later.results(uid, "lsq", binning=2)["tau"].shape == (6, 8)
        assert later.results(uid, "lsq", binning=2)["tau"].shape == (6, 8)
        assert later.results(uid, "lsq", binning=1).identical(maps)
        assert len(later.db.results) == 2


def test_the_replay_camera_serves_a_stored_run_in_a_loop(tmp_path):
    with small_session(tmp_path / "recorded") as session:
        recorded = flimctl.read(session.db[sweep(session, gates=10, step_ns=0.5, repeats=2)])
    profile = tmp_path / "replay.toml"
    profile.write_text(
        '[devices]\nlaser = {driver = "sim-laser", repetition_mhz = 80}\n'
        'camera = {driver = "replay-camera", laser = "laser", store = "recorded", real_time = false}\n'
    )
    with flimctl.Session(profile, store=tmp_path / "runs") as session:
        replayed = flimctl.read(session.db[sweep(session, gates=10, step_ns=0.5, repeats=3)])
        with pytest.raises(flimctl.InputError, match="replays 10 gates"):
            session.RE(gate_sweep(session.devices["camera"], session.devices["laser"]))
    np.testing.assert_array_equal(replayed.counts, recorded.counts[[0, 1, 0]])
    np.testing.assert_array_equal(replayed.delay_ns, recorded.delay_ns)
    assert (replayed.period_ns, replayed.pixel_um, replayed.noise) == (40, 0.33, recorded.noise)
    with pytest.raises(flimctl.InputError, match="run = 7 is not in"):
        flimctl.Session(profile, store=tmp_path / "runs", overrides={"camera": {"run": 7}})


def test_extensions_and_workers_load_no_acquisition_library():
    code = (
        "import sys, flimctl.api, flimctl.analysis.worker, flimctl.analysis.blocks;"
        "print({'bluesky', 'ophyd', 'tiled'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
