import threading

import numpy as np
import pytest
from emulators import scene
from hypothesis import given
from hypothesis import strategies as st
from trials import FAILURES, check_fault, random_trial, settings, wait_until

import flimctl
from flimctl.api import Sweep
from flimctl.plans import gate_sweep
from flimctl.profile import load_profile
from flimctl.testing import check_device

RIG = "spad512_taiko"


@pytest.fixture
def spad(rig):
    yield rig.parts["spad"]
    vars(rig.parts["spad"]).update(canned=None, split=False, laser_hz=25e6, flavour="512")


def test_a_sweep_is_one_command_and_gives_the_specimens_lifetimes(session, spad):
    spad.split = True
    session.devices["camera"].reconnect()
    (uid,) = session.RE(
        gate_sweep(session.devices["camera"], session.devices["laser"], gates=30, step_ns=0.9)
    )
    assert spad.commands[-2:] == ["PU,0", "G,8,33,1,30,900,0,6,0,1,0,1,1"]
    middle = slice(230, 280)
    maps = flimctl.analyze(flimctl.read(session.db[uid]).isel(y=middle, x=middle), "lsq")
    truth_ns = scene.view(512).tau_ns[middle, middle]
    assert abs((maps["tau"] / truth_ns).median() - 1) < 0.02
    assert 0.85 < ((maps["tau"] - truth_ns) / maps["tau_sd"]).std() < 1.15
    assert 0.9 < maps["chi2"].median() < 1.1


@given(
    st.lists(st.tuples(st.floats(0, 39.9), st.sampled_from([1e-5, 2e-5])), min_size=1, max_size=5),
    st.booleans(),
)
def test_the_commands_cover_exactly_the_recorded_gates(instrument, gates, even):
    spad, camera = instrument[0].parts["spad"], instrument[1].devices["camera"]
    delays_ns, exposures_s = zip(*gates, strict=True)
    if even:
        delays_ns = tuple(np.linspace(min(delays_ns), max(delays_ns), len(gates)).tolist())
    try:
        sweep = camera.achievable(Sweep(delays_ns, exposures_s))
    except flimctl.InputError as error:
        assert "closer than" in str(error)  # noqa: PT017
        return
    assert camera.achievable(sweep) == sweep
    np.testing.assert_allclose(sweep.delays_ns, delays_ns, atol=0.018 * len(gates))
    spad.commands.clear()
    spad.canned = np.zeros((512, 512), np.uint8)
    camera.expose(sweep, threading.Event())
    spad.canned = None
    fields = [[float(field) for field in command.split(",")[1:]] for command in spad.commands[1::2]]
    sent = [((f[7] + gate * f[4]) / 1000, f[1] / 1000) for f in fields for gate in range(int(f[3]))]
    np.testing.assert_allclose(sent, np.transpose([sweep.delays_ns, sweep.exposures_s]), atol=1e-9)
    if even and len(set(exposures_s)) == 1 and len(set(delays_ns)) > 1:
        assert len(fields) == 1


@pytest.mark.parametrize(("word", "bits"), [(b"DONE", 8), (b"ERROR", 8), (b"\x01\x02\xff\x00", 10)])
def test_pixels_arrive_unchanged_whatever_they_spell(session, rig, spad, word, bits):
    dtype = np.dtype("<u2" if bits > 8 else "u1")
    spad.split, spad.canned = (
        True,
        np.frombuffer((word * 2**18)[-(2**18) * dtype.itemsize :], dtype).reshape(512, 512),
    )
    with settings(session.devices["camera"], bits=bits):
        (uid,) = session.RE(rig.plan(session.devices, gates=2, exposure_s=0.3))
    data = flimctl.read(session.db[uid])
    assert (data.counts.values == spad.canned).all()
    assert data.noise.frames == 2**bits - 1


@pytest.mark.parametrize(
    "fault",
    [f"camera {kind}" for kind in ("drop", "stall", "short", "error", "overflow")]
    + [f"laser {kind}" for kind in ("drop", "stall", "error", "interlock", "overheats")],
)
def test_a_fault_fails_the_run_by_name_and_the_next_plan_runs(rig, session, fault):
    check_fault(rig, session, fault)


def test_a_connection_that_broke_between_plans_is_made_again(rig, session, spad):
    spad.hang_up()
    spad.calibrating = True
    (uid,) = session.RE(rig.plan(session.devices))
    assert session.db[uid].stop["exit_status"] == "success"
    assert not spad.calibrating


def test_too_much_light_ends_the_run(rig, session):
    with settings(session.devices["camera"], max_counts_per_s=5e7):
        session.devices["laser"].power_percent.put(1)
        session.RE(rig.plan(session.devices))
        session.devices["laser"].power_percent.put(20)
        with pytest.raises(FAILURES, match="over its max_counts_per_s"):
            session.RE(rig.plan(session.devices, repeats=50))
    assert not rig.lit()


def test_the_other_sensor_is_refused(session, spad):
    spad.flavour = "1M"
    with pytest.raises(flimctl.InputError, match="1024-row sensor is unsupported"):
        session.devices["camera"].reconnect()


def test_the_taiko_undoes_its_front_knob_before_it_emits(rig, session):
    taiko, laser = rig.parts["taiko"], session.devices["laser"]
    taiko["PulsePowerPermille"], taiko["LaserMode"], taiko["Frequency"] = 1000, 0, 80_000_000
    laser.emission.put(True)
    assert (taiko.light(), taiko["Frequency"], taiko["TriggerMode"]) == (0.2, 25_000_000, 0)
    with pytest.raises(flimctl.InputError, match="at or below 80"):
        laser.power_percent.put(81)
    assert taiko.light() == 0.2
    laser.emission.put(False)
    assert taiko["overlaps"] == 0


def test_a_command_to_emit_that_hangs_is_followed_by_one_to_stop(rig, session, caplog):
    taiko, laser = rig.parts["taiko"], session.devices["laser"]
    taiko.fail(0, only="PDLM_SetSoftLock")
    taiko.stall()
    with settings(laser, timeout_s=0.2), pytest.raises(flimctl.DeviceError, match="MAY STILL BE EMITTING"):
        laser.emission.put(True)
    assert [record.levelname for record in caplog.records] == ["CRITICAL"]
    taiko.heal()
    wait_until(lambda: "answers again, and is off" in caplog.text)
    assert not taiko.lit()


def test_a_second_session_is_refused_and_leaves_the_laser_alone(rig, session, tmp_path):
    session.devices["laser"].emission.put(True)
    with pytest.raises(flimctl.DeviceError, match=r"(?s)Taiko 0.* is in use.*SPAD512.* is in use"):
        load_profile(rig.profile, rig.overrides).connect(tmp_path).__enter__()
    assert rig.lit()
    session.devices["laser"].emission.put(False)


def test_the_drivers_conform(rig, session):
    session.devices["camera"].configure(Sweep((4.5, 5.4), (0.005, 0.005)))
    assert [len(check_device(device, lit=rig.lit)) for device in session.devices.values()] == [11, 8]


@pytest.mark.parametrize("seed", range(3))
def test_random_interruptions(rig, session, seed):
    assert random_trial(rig, session, np.random.default_rng(seed)).announced <= 3
