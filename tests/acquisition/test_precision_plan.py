import numpy as np
import pytest
import xarray as xr
from bench import in_thread
from bluesky.utils import RunEngineInterrupted

import flimctl
from flimctl.plans import acquire_to_precision, calibrate

CAMERA = {"camera": {"shape": (40, 48), "real_time": False, "seed": 1}, "stage": {"speed_um_per_s": 1e9}}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with flimctl.Session(store=tmp_path_factory.mktemp("precision") / "runs", overrides=CAMERA) as session:
        session.RE(
            calibrate(*(session.devices[name] for name in ("camera", "laser", "stage")), **session.dyes)
        )
        yield session


def acquire(session, **arguments):
    pilot, uid = session.RE(
        acquire_to_precision(session.devices["camera"], session.devices["laser"], **arguments)
    )
    assert session.db[uid].start["pilot"] == pilot
    return uid, session.db[uid]["precision"].read().squeeze()


def test_the_promise_holds_against_the_truth_and_chosen_gates_save_light(bench):
    goal = {"tau_sd_ns": 0.1, "max_dose_s": 100, "foreground": np.ones((40, 48))}
    bench.subscribe("lsq")
    uid, outcome = acquire(bench, **goal)
    maps = bench.results(uid, "lsq").load()
    bench.unsubscribe("lsq")
    assert maps["tau"].equals(flimctl.analyze(bench.db[uid])["tau"])
    assert outcome["reached"]
    assert 0.09 < maps["tau_sd"].quantile(0.9) <= 0.1
    score = (maps["tau"] - bench.devices["camera"].truth()["tau"]) / maps["tau_sd"]
    assert float(score.std()) == pytest.approx(1, abs=0.07)
    assert abs(score.mean()) < 0.15
    _, even = acquire(bench, **goal, choose_gates=False)
    assert outcome["dose_s"] - 1 < 0.8 * (even["dose_s"] - 1)


def test_the_dose_is_never_passed_not_even_after_a_pause(bench, monkeypatch, caplog):
    camera, exposed_s = bench.devices["camera"], []
    expose = camera.expose

    def counted(sweep, cancelled):
        exposed_s.append(sweep.duration_s)
        if len(exposed_s) == 3:
            in_thread(bench.RE.request_pause)()
            cancelled.wait(60)
        return expose(sweep, cancelled)

    monkeypatch.setattr(camera, "expose", counted)
    with pytest.raises(RunEngineInterrupted):
        acquire(bench, tau_sd_ns=0.04, max_dose_s=3)
    _, uid = bench.RE.resume()
    outcome = bench.db[uid]["precision"].read().squeeze()
    assert 2.9 < sum(exposed_s) <= 3 + 1e-6
    assert outcome["dose_s"] == pytest.approx(sum(exposed_s))
    assert not outcome["reached"]
    assert "dose is used up" in caplog.text
    assert flimctl.read(bench.db[uid]).exposure_s * 30 == pytest.approx(sum(exposed_s[2:]))


def test_without_a_calibration_the_gates_stay_even(bench):
    bench.devices["camera"].gate_ns.put(4.0)
    uid, outcome = acquire(bench, tau_sd_ns=0.25, max_dose_s=100)
    bench.devices["camera"].gate_ns.put(3.8)
    assert outcome["reached"]
    assert np.diff(flimctl.read(bench.db[uid]).delay_ns) == pytest.approx(0.504)


def test_what_no_light_could_reach_is_refused(bench):
    with pytest.raises(flimctl.InputError, match="max_dose_s"):
        acquire(bench, tau_sd_ns=0.1, max_dose_s=0.5)
    with pytest.raises(flimctl.InputError, match="calibration's own errors"):
        acquire(bench, tau_sd_ns=0.005, max_dose_s=100)


@pytest.mark.parametrize(("tau_ns", "most_light"), [((0.5, 5), 0.8), ((1, 1), 0.5)])
def test_chosen_gates_need_less_light_in_real_fits(tau_ns, most_light):
    random = np.random.default_rng(0)
    tau_ns = xr.DataArray(random.uniform(*tau_ns, 4000), dims="x")
    decay = {"period_ns": 40.0, "response": flimctl.GateResponse(3.8, 6, 4.5)}

    def mean(delay_ns, tau_ns=tau_ns):
        return 160 * flimctl.expected_counts(delay_ns, tau_ns=tau_ns, **decay)

    def variance(delay_ns):
        counts = mean(delay_ns)
        data = flimctl.Decays(counts.copy(data=random.poisson(counts + 1)), **decay)
        return float(((flimctl.analyze(data)["tau"] - tau_ns) ** 2).mean(skipna=False))

    candidates_ns, few_ns = np.arange(400) * 0.1, tau_ns[:100]
    photons = mean(candidates_ns, few_ns).sum("delay")
    chosen_ns = flimctl.choose_gates(candidates_ns, 30, tau_ns=few_ns, photons=photons, background=1, **decay)
    assert variance(chosen_ns) < most_light * variance(np.arange(30) * 0.504)
