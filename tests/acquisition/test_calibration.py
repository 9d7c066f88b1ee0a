import logging
from dataclasses import replace

import numpy as np
import pytest
import scenes
from bench import sweep
from confocal import confocal_session, scan

import flimctl
from flimctl.cli import main
from flimctl.plans import calibrate
from flimctl.profile import installed_profiles

CAMERA = {"camera": {"shape": (24, 48), "real_time": False, "seed": 1}, "stage": {"speed_um_per_s": 1e9}}
THIRD_DYE = (36_000, 10_000)


def morning(session, **changes):
    camera, laser, stage = (session.devices[name] for name in ("camera", "laser", "stage"))
    (uid,) = session.RE(calibrate(camera, laser, stage, **session.dyes | changes))
    return uid


def source_of(session, uid):
    return flimctl.analyze(session.db[uid]).attrs["calibration_source"]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with flimctl.Session(store=tmp_path_factory.mktemp("morning") / "runs", overrides=CAMERA) as session:
        yield session


def test_the_routine_finds_the_sensors_flaws_and_later_runs_use_them(bench, caplog):
    camera, stage = bench.devices["camera"], bench.devices["stage"]
    bench.subscribe("lsq")
    before, uid = sweep(bench), morning(bench)
    assert bench.db[uid]["calibration"].read()["passed"].item()
    assert (stage.y.get(), stage.x.get()) == (0, 0)
    stage.y.put(THIRD_DYE[0])
    stage.x.put(THIRD_DYE[1])
    after, truth = sweep(bench, gates=50, step_ns=0.36, exposure_s=0.05), camera.truth()
    stage.y.put(0)
    stage.x.put(0)

    data = flimctl.read(bench.db[after])
    good = ~data.calibration.bad_pixels
    assert truth["hot"].any()
    assert (good == ~truth["hot"]).all()
    assert abs(data.response.width_ns - truth["width_ns"]).where(good).mean() < 0.03
    assert abs(data.response.t0_ns - truth["t0_ns"]).where(good).mean() < 0.015
    assert data.response.order == pytest.approx(6, abs=0.15)
    assert abs(data.calibration.dark_counts / (0.05 * truth["dark"]) - 1).mean() < 0.03

    maps = bench.results(after, "lsq").load()
    assert maps.attrs["calibration_source"] == f"run {uid}"
    assert "t0_ns" not in maps
    assert float(maps["tau"].mean()) == pytest.approx(2.5, abs=0.01)
    assert 0.63 < (abs(maps["tau"] - 2.5) < maps["tau_sd"]).sum() / maps["tau"].count() < 0.73
    left, right = (maps.isel(x=column).mean() for column in (0, -1))
    assert left["photons"] < 0.5 * right["photons"]
    assert left["intensity"] / right["intensity"] == pytest.approx(1.15, abs=0.15)

    assert bench.results(before, "lsq").attrs["calibration_source"] == "none"
    assert flimctl.read(bench.db[before], calibrated=uid[:8]).calibration.source == f"run {uid}"
    assert flimctl.read(bench.db[after], calibrated=False).calibration is None
    bench.unsubscribe("lsq")
    assert not [record for record in caplog.records if "dark" in record.message]


def test_a_calibration_in_another_state_is_never_applied(bench):
    uid, camera, laser = morning(bench), bench.devices["camera"], bench.devices["laser"]
    for change, name in [
        (lambda gate_ns=4.5: camera.gate_ns.put(gate_ns), "gate_ns"),
        (lambda: (camera.gate_ns.put(3.8), laser.period_ns.put(50.0, internal=True)), "period_ns"),
    ]:
        change()
        other = sweep(bench)
        assert source_of(bench, other) == "none"
        with pytest.raises(flimctl.InputError, match=f"{name} was"):
            flimctl.read(bench.db[other], calibrated=uid)
    laser.period_ns.put(40.0, internal=True)
    assert source_of(bench, sweep(bench)) == f"run {uid}"
    smaller = CAMERA | {"camera": CAMERA["camera"] | {"shape": (24, 40)}}
    with flimctl.Session(store=bench.db.store.folder.root, overrides=smaller) as cropped:
        assert source_of(cropped, sweep(cropped)) == "none"


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"reference": flimctl.Dye(tau_ns=1.0, at_um=THIRD_DYE)}, "worst part of the field"),
        ({"reference": flimctl.Dye(tau_ns=1.0, at_um=(36_000, 15_000))}, "photons a decay"),
        ({"valid_days": 1e-9}, None),
    ],
)
def test_one_that_failed_or_has_run_out_leaves_none_in_force(bench, caplog, changes, verdict):
    morning(bench)
    with caplog.at_level(logging.WARNING):
        morning(bench, **changes)
    assert source_of(bench, sweep(bench)) == "none"
    trend = flimctl.calibrations(bench.db.store.folder.root)
    assert trend["passed"].tolist()[-2:] == [True, verdict is None]
    assert (verdict or "") in caplog.text


def test_mistakes_are_refused_before_anything_moves(bench):
    runs = len(bench.db)
    for changes, message in [
        ({"check": 1.05}, "same lifetime"),
        ({"check": flimctl.Dye(tau_ns=4, at_um=(1e6, 0))}, "beyond its travel"),
        ({"exposure": 1}, "exposure_s"),
    ]:
        with pytest.raises(flimctl.InputError, match=message):
            morning(bench, **changes)
    assert len(bench.db) == runs


def test_gates_from_curves_of_the_independent_reference():
    delay_ns, gate = np.arange(80) * 0.25, flimctl.GateResponse(3.3, 4, 5.1)
    curve = scenes.exact_curve(delay_ns, gate, 3.0)
    counts = np.random.default_rng(0).poisson(40_000 * curve / curve.sum() + 3, (200, 80))
    counts[0] = 0
    dye = scenes.row_of(counts, delay_ns, flimctl.GateResponse())
    found = flimctl.calibrate_gates(dye, tau_ns=3.0)
    assert found.order == pytest.approx(4, abs=0.1)
    assert (float(found.width_ns.mean()), float(found.t0_ns.mean())) == pytest.approx((3.3, 5.1), abs=0.01)
    assert flimctl.analyze(replace(dye, response=found))["tau"].isnull().values.nonzero()[0].tolist() == [0]
    with pytest.raises(flimctl.InputError, match="tau_ns"):
        flimctl.calibrate_gates(dye, tau_ns=-1)


def test_a_tcspc_module_gets_each_detectors_response(tmp_path):
    with confocal_session(tmp_path / "runs", calibrated=False) as session:
        tcspc, laser, stage = (session.devices[name] for name in ("tcspc", "laser", "stage"))
        (uid,) = session.RE(calibrate(tcspc, laser, stage, **session.dyes, shape=(8, 8), dwell_s=0.04))
        found = session.db[uid]["calibration"].read()
        assert found["passed"].item(), found["verdict"].item()
        assert found["dark_per_s"].item() == pytest.approx(500, rel=0.15)
        data = flimctl.read(scan(session, shape=(8, 8), dwell_s=2e-3, channels=["red"]))
        maps = flimctl.analyze(data.sum())
    assert maps.attrs["calibration_source"] == f"run {uid}"
    assert maps["tau"].item() == pytest.approx(1.8, abs=0.03)
    assert maps["chi2"].item() < 3


def test_the_command_draws_the_outcome_and_fails_with_the_check(tmp_path, capsys):
    text = installed_profiles()["sim-widefield"].read_text()
    for old, new in {
        "[500, 1024]": "[12, 16]",
        "= true": "= false",
        '"sim-stage"': '"sim-stage"\nspeed_um_per_s = 1e9',
    }.items():
        text = text.replace(old, new)
    (profile := tmp_path / "small.toml").write_text(text)
    command = ["calibrate", str(profile), "--store", str(tmp_path / "runs"), "--out", str(tmp_path)]
    assert main(command) == 0
    assert "It passed" in capsys.readouterr().out
    assert main([*command, "--set", 'check={"tau_ns": 3.5, "at_um": [36000, 5000]}']) == 1
    assert "It failed" in capsys.readouterr().err
    assert len(list(tmp_path.glob("calibration-*.png"))) == 2
    assert main([*command, "--list"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 3
