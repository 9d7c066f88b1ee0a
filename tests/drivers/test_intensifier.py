import time

import bluesky.plan_stubs as bps
import numpy as np
import pytest
from emulators import micro_manager, scene
from hypothesis import given
from hypothesis import strategies as st
from trials import FAILURES, check_fault, random_trial, settings

import flimctl
from flimctl.api import Sweep
from flimctl.plans import acquire_to_precision, calibrate, gate_sweep
from flimctl.profile import load_profile
from flimctl.testing import check_device
from flimctl_devices.nkt import interbus

RIG = "gated_intensifier"


def test_analog_counts_give_the_lifetimes_with_honest_uncertainties(session):
    (uid,) = session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], exposure_s=0.01))
    data = flimctl.read(session.db[uid])
    assert data.noise == flimctl.Analog(100, 8, 4)
    maps, truth_ns = flimctl.analyze(data, "lsq"), scene.view(micro_manager.SIDE).tau_ns
    assert (maps["status"] == 0).mean() > 0.95
    assert abs((maps["tau"] / truth_ns).median() - 1) < 0.01
    assert 0.9 < ((maps["tau"] - truth_ns) / maps["tau_sd"]).std() < 1.1
    assert 0.9 < maps["chi2"].median() < 1.1


@pytest.mark.slow
def test_calibrating_and_acquiring_to_a_precision_need_no_change(session):
    camera, laser, stage = (session.devices[name] for name in ("camera", "laser", "stage"))
    dyes = load_profile("sim-widefield").dyes
    # Another gain, so that this calibration is not in force for other tests.
    with settings(stage, y_limits_um=(-40_000, 40_000)), settings(camera, gain=8.0001):
        (uid,) = session.RE(calibrate(camera, laser, stage, **dyes, gates=40, step_ns=0.5, exposure_s=0.02))
        assert session.db[uid]["calibration"].read()["passed"].item()
        *_, uid = session.RE(
            acquire_to_precision(camera, laser, tau_sd_ns=0.1, max_dose_s=1, exposure_s=0.002)
        )
    maps = flimctl.analyze(flimctl.read(session.db[uid]), "lsq")
    assert session.db[uid]["precision"].read()["reached"].item()
    assert 0.8 < ((maps["tau"] - scene.view(micro_manager.SIDE).tau_ns) / maps["tau_sd"]).std() < 1.2


def test_the_run_records_what_the_devices_read_back(rig, session, monkeypatch):
    monkeypatch.setattr(session.devices["camera"], "delay_step_ns", 0.001)
    (uid,) = session.RE(rig.plan(session.devices, start_ns=1.01, step_ns=0.504, exposure_s=0.00123))
    data = flimctl.read(session.db[uid])
    assert (data.delay_ns.tolist(), data.exposure_s) == ([1.0, 1.525, 2.025], 0.0012)
    for arguments, message in (
        ({"step_ns": 0.005}, "rounds several"),
        ({"start_ns": 19}, "reaches 0 to 20 ns"),
    ):
        with pytest.raises(flimctl.InputError, match=message):
            session.RE(rig.plan(session.devices, **arguments))


@pytest.mark.parametrize(
    "fault",
    [f"camera {kind}" for kind in ("drop", "stall", "short", "error", "overflow")]
    + [f"laser {kind}" for kind in ("silence", "short", "garbled", "busy", "flood")]
    + ["delay error"],
)
def test_a_fault_fails_the_run_by_name_and_the_next_plan_runs(rig, session, fault):
    check_fault(rig, session, fault)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("drop", "not connected"),
        ("error", "reports an error"),
        ("stall", "not (answer|finish) within"),
        ("busy", "not finish within"),
        ("short", "stopped at 20 µm, short of 40"),
    ],
)
def test_a_stage_that_fails_is_named_and_moves_again(rig, session, fault, message):
    stage = session.devices["stage"]
    rig.parts["bench"].faults["XY"] = fault
    with settings(stage, timeout_s=0.5), pytest.raises(FAILURES, match=f"stage.*{message}"):
        session.RE(bps.mv(stage.x, 40))
    rig.heal()
    rig.reconnect(session.devices)
    session.RE(bps.mv(stage.x, 0))
    assert rig.parts["bench"].at_um == (0, 0)


def test_too_much_light_stops_the_sweep_at_that_gate(rig, session):
    with (
        settings(session.devices["camera"], max_counts_per_s=1e7),
        pytest.raises(FAILURES, match="max_counts_per_s"),
    ):
        session.RE(rig.plan(session.devices, start_ns=0, gates=12))
    assert 2000 < rig.parts["bench"].delay_ps < 5000
    assert not rig.lit()


def test_the_watchdog_is_fed_while_nothing_else_happens(rig, session):
    laser, superk = session.devices["laser"], rig.parts["superk"]
    with settings(laser, watchdog_s=1):
        laser.reconnect()
        laser.emission.put(True)
        time.sleep(1.5)
        assert superk.light() == 0.2
        laser.emission.put(False)
    assert bytes.fromhex("0D 0F 40 05 30 00 E5 00 0A") in superk.heard


@given(st.binary(min_size=4, max_size=12), st.integers(0, 95))
def test_a_telegram_survives_the_trip_but_not_a_flipped_bit(body, bit):
    telegram = interbus.encode(body)
    assert interbus.decode(telegram) == body
    assert not set(telegram[1:-1]) & set(b"\r\n")
    spoiled = bytearray(telegram)
    spoiled[1 + bit // 8 % (len(telegram) - 2)] ^= 1 << bit % 8
    with pytest.raises(ValueError, match="garbled"):
        interbus.decode(bytes(spoiled))


def test_the_drivers_conform(rig, session):
    session.devices["camera"].configure(Sweep((4.5, 5.4), (0.005, 0.005)))
    lit = {"camera": rig.parts["superk"].lit}
    passed = [check_device(device, lit=lit.get(name, rig.lit)) for name, device in session.devices.items()]
    assert list(map(len, passed)) == [5, 11, 7, 8, 6]


@pytest.mark.parametrize("seed", range(10, 13))
def test_random_interruptions(rig, session, seed):
    assert random_trial(rig, session, np.random.default_rng(seed)).announced <= 3
