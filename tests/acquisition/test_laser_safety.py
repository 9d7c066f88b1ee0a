import contextlib
import re
import signal
import threading

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import numpy as np
import pytest
import zarr
from bench import REAL_TIME, SMALL, in_thread, paused_before, small_session, sweep, wait_until
from bluesky.suspenders import SuspendBoolHigh
from bluesky.utils import FailedStatus, Msg, RunEngineInterrupted
from ophyd import Signal

import flimctl
import flimctl.hardware.stream
from flimctl.plans import gate_sweep, raster_scan
from flimctl.profile import load_profile
from flimctl_devices.sim.laser import SimLaser


def events(engine):
    return [document for name, document in engine.documents if name == "event"]


def during_first_exposure(monkeypatch, camera, action):
    """Call `action` in the first sweep, which then lasts until it is cancelled."""
    expose = camera.expose

    def interrupted(sweep, cancelled):
        monkeypatch.setattr(camera, "expose", expose)
        assert camera.laser.emission.get()
        action()
        assert cancelled.wait(60)
        return expose(sweep, cancelled)

    monkeypatch.setattr(camera, "expose", interrupted)


def by_signal(camera, laser):
    yield from bps.mv(laser.emission, True)
    yield from bp.count([camera], 2)


def by_hand(camera, laser):
    laser.emission.put(True)
    return bp.count([camera], 2)


PLANS = {
    "gate_sweep": lambda camera, laser: gate_sweep(camera, laser, repeats=2),
    "count": lambda camera, laser: bp.count([camera, laser], 2),
    "signal": by_signal,
    "by hand": by_hand,
}


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("ending", ["resume", "stop", "abort", "halt"])
def test_dark_in_a_pause_and_after_any_ending(devices, engine, monkeypatch, plan, ending):
    camera, laser = devices["camera"], devices["laser"]
    during_first_exposure(monkeypatch, camera, in_thread(engine.request_pause))
    with pytest.raises(RunEngineInterrupted):
        engine(PLANS[plan](camera, laser))
    assert not laser.emission.get()
    lit = []
    expose = camera.expose
    monkeypatch.setattr(camera, "expose", lambda *args: lit.append(laser.emission.get()) or expose(*args))
    getattr(engine, ending)()
    assert not laser.emission.get()
    assert lit == [True, True] * (ending == "resume")
    assert len(events(engine)) == len(lit)
    engine(gate_sweep(camera, laser))
    assert engine.documents[-1][1]["exit_status"] == "success"
    assert not laser.emission.get()


@pytest.mark.parametrize("ending", ["abort", "halt"])
def test_dark_after_a_running_plan_is_ended(devices, engine, monkeypatch, ending):
    camera, laser = devices["camera"], devices["laser"]
    during_first_exposure(monkeypatch, camera, in_thread(getattr(engine, ending)))
    with pytest.raises(RunEngineInterrupted):
        engine(gate_sweep(camera, laser, repeats=2))
    assert not laser.emission.get()


def test_a_suspender_darkens_and_the_sweep_is_retaken(devices, engine, monkeypatch):
    camera, laser = devices["camera"], devices["laser"]
    door, lit_while_open = Signal(name="door", value=0), []

    def close_door():
        lit_while_open.append(laser.emission.get())
        door.put(0)
        yield from bps.null()

    engine.install_suspender(SuspendBoolHigh(door, pre_plan=close_door))
    during_first_exposure(monkeypatch, camera, in_thread(lambda: door.put(1)))
    engine(gate_sweep(camera, laser, repeats=2))
    assert lit_while_open == [False]
    assert [event["seq_num"] for event in events(engine)] == [1, 2]
    assert not laser.emission.get()


@pytest.mark.parametrize("channels", [None, ["green", "red"]])
def test_a_pause_at_any_message_neither_loses_nor_repeats_a_sweep(devices, engine, channels):
    camera, laser = devices["camera"], devices["laser"]

    def plan():
        return gate_sweep(camera, laser, gates=3, repeats=2, channels=channels)

    for place in range(len(list(plan()))):
        engine.documents.clear()
        with pytest.raises(RunEngineInterrupted):
            engine(paused_before(plan(), place))
        assert not laser.emission.get()
        engine.resume()
        filters = (channels or ["green"]) * 2
        assert [event["data"]["camera_filter"] for event in events(engine)] == filters
        rows = [document["indices"]["start"] for name, document in engine.documents if name == "stream_datum"]
        assert rows == list(range(len(filters)))


def test_count_paused_between_read_and_save_stores_each_sweep_once(session):
    camera, laser = session.devices["camera"], session.devices["laser"]
    place = [message.command for message in bp.count([camera, laser], 2)].index("save")
    with pytest.raises(RunEngineInterrupted):
        session.RE(paused_before(bp.count([camera, laser], 2), place))
    (uid,) = session.RE.resume()
    counts = flimctl.read(session.db[uid]).counts
    assert counts.sizes["time"] == session.db[uid].primary["camera_counts"].shape[0] == 2
    assert (counts.sum(["delay", "y", "x"]) > 50_000).all()


@pytest.mark.parametrize("plan", ["interval", "channels", "grid"])
def test_dark_while_waiting_or_moving(devices, engine, plan):
    camera, laser, stage = devices.values()
    plans = {
        "interval": lambda: gate_sweep(camera, laser, repeats=2, interval_s=1),
        "channels": lambda: gate_sweep(camera, laser, repeats=2, channels=["green", "red"]),
        "grid": lambda: bp.grid_scan([camera, laser], stage.y, 0, 9, 2, stage.x, 0, 9, 2),
    }
    laser.emission.put(True)
    lit = []
    engine.msg_hook = lambda message: message.command in ("sleep", "set") and lit.append(laser.emission.get())
    engine(plans[plan]())
    assert set(lit) == {False}


def test_an_earlier_plans_light_does_not_return_with_a_resume(devices, engine):
    laser = devices["laser"]
    engine(bps.mv(laser.emission, True))
    assert not laser.emission.get()
    with pytest.raises(RunEngineInterrupted):
        engine([Msg("read", laser), Msg("pause")])
    engine.resume()
    assert not laser.emission.get()


def fail(*args):
    raise OSError("cable unplugged")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("error", "camera failed: cable unplugged"),
        ("stall", "camera did not finish within"),
        ("short", r"sent uint8 \(1, 12, 16\)"),
        ("interlock", "laser went dark"),
    ],
)
def test_a_fault_fails_the_run_by_name_and_the_next_plan_runs(tmp_path, engine, monkeypatch, fault, message):
    overrides = {"camera": SMALL["camera"] | {"timeout_s": 0.2 if fault == "stall" else 30}}
    with load_profile("sim-widefield", overrides).connect(tmp_path) as devices:
        camera, laser = devices["camera"], devices["laser"]
        frames = np.zeros((2, 12, 16), np.uint8)
        faults = {
            "error": fail,
            "stall": lambda sweep, cancelled: cancelled.wait(60),
            "short": lambda sweep, cancelled: frames[:1],
            "interlock": lambda sweep, cancelled: setattr(laser, "interlock_closed", False) or frames,
        }
        monkeypatch.setattr(camera, "expose", faults[fault])
        with pytest.raises(FailedStatus, match=message):
            engine(gate_sweep(camera, laser, gates=2, repeats=3))
        assert message.split()[-1].strip("\\)") in engine.documents[-1][1]["reason"]
        laser.interlock_closed = True
        assert not laser.emission.get()
        monkeypatch.undo()
        camera.settings = camera.settings.model_copy(update={"timeout_s": 30})
        engine(gate_sweep(camera, laser, gates=2))
        assert len(events(engine)) == 1


def test_an_open_interlock_is_named_and_closing_it_gives_no_light(devices, engine):
    laser = devices["laser"]
    laser.interlock_closed = False
    with pytest.raises(flimctl.DeviceError, match="stays dark"):
        engine(gate_sweep(devices["camera"], laser))
    laser.interlock_closed = True
    assert not laser.emission.get()


def test_dark_after_the_disk_fails_and_the_stored_sweeps_open(session, monkeypatch):
    write_row = flimctl.hardware.stream.write_row

    def fill_up(path, index, *arguments):
        if index == 2:
            raise OSError("No space left on device")
        write_row(path, index, *arguments)

    monkeypatch.setattr(flimctl.hardware.stream, "write_row", fill_up)
    with pytest.raises(FailedStatus, match="No space left"):
        sweep(session, repeats=50)
    assert not session.devices["laser"].emission.get()
    assert session.db[-1].stop["exit_status"] == "fail"
    assert flimctl.read(session.db[-1]).counts.sizes["time"] == 2


def test_dark_after_a_subscriber_fails(devices, engine):
    engine.subscribe(fail, "event")
    with pytest.raises(OSError, match="unplugged"):
        engine(gate_sweep(devices["camera"], devices["laser"], repeats=50))
    assert not devices["laser"].emission.get()


def test_closing_a_session_aborts_its_plan_and_locks_the_laser(tmp_path):
    with flimctl.Session(store=tmp_path / "runs", overrides=REAL_TIME) as session:
        laser = session.devices["laser"]
        pause = lambda: wait_until(laser.emission.get) or session.RE.request_pause()  # noqa: E731
        in_thread(pause)()
        with pytest.raises(RunEngineInterrupted):
            sweep(session, exposure_s=10)
        laser.emission.put(True)
    assert not laser.emission.get()
    with pytest.raises(flimctl.DeviceError, match="closed"):
        laser.emission.put(True)
    with pytest.raises(flimctl.FlimctlError, match="closed"):
        session.RE([Msg("null")])
    with small_session(tmp_path / "runs") as later:
        assert later.db[-1].stop["exit_status"] == "abort"
        with pytest.raises(flimctl.InputError, match="no completed gate sweep"):
            flimctl.read(later.db[-1])


def test_ctrl_c_pauses_even_if_another_thread_receives_it(session, monkeypatch):
    def press():
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    during_first_exposure(monkeypatch, session.devices["camera"], press)
    with pytest.raises(RunEngineInterrupted):
        sweep(session)
    assert not session.devices["laser"].emission.get()
    (uid,) = session.RE.resume()
    assert session.db[uid].stop["num_events"] == {"primary": 1}


def test_a_sweep_is_kept_although_switching_off_after_it_fails(devices, engine, monkeypatch, caplog):
    camera, laser = devices["camera"], devices["laser"]
    monkeypatch.setattr(laser, "switch", lambda on: setattr(laser, "_on", on or laser._on))
    with pytest.raises(flimctl.DeviceError, match="MAY STILL BE EMITTING"):
        engine(gate_sweep(camera, laser, repeats=3, interval_s=0.001))
    assert len(events(engine)) == 1
    assert "CRITICAL" in [record.levelname for record in caplog.records]
    monkeypatch.undo()
    wait_until(lambda: not laser.emission.get())


def test_the_power_limit_holds_in_plans_and_in_presets(tmp_path, engine):
    limited = SMALL | {"laser": {"max_power_percent": 90}}
    with pytest.raises(flimctl.InputError, match=r"Channel 'green'.*at or below 90"):
        load_profile("sim-widefield", limited).connect(tmp_path).__enter__()
    with contextlib.closing(SimLaser(name="laser", max_power_percent=30)) as laser:
        with pytest.raises(flimctl.InputError, match="at or below 30"):
            engine(bps.mv(laser.power_percent, 31))
        assert laser.power_percent.get() == 30


def test_sweeps_that_an_abort_leaves_without_an_event_stay_on_disk(session, caplog):
    camera = session.devices["camera"]
    messages = [message.command for message in gate_sweep(camera, camera.laser, repeats=3)]
    second_event = [at for at, command in enumerate(messages) if command == "create"][1]
    with pytest.raises(RunEngineInterrupted):
        session.RE(paused_before(iter(gate_sweep(camera, camera.laser, repeats=3)), second_event))
    session.RE.abort()
    assert session.db[-1].primary["camera_counts"].read().shape[0] == 1
    assert "time" not in flimctl.read(session.db[-1]).counts.dims
    kept = zarr.open_array(re.search(r"They are the last of (.*)\.", caplog.text)[1])[:]
    assert len(kept) in (2, 3)
    assert (kept.sum((1, 2, 3)) > 50_000).all()


def test_a_scan_that_is_stopped_before_it_begins_ends_in_good_order(confocal, engine):
    plan = raster_scan(confocal["scanner"], confocal["tcspc"], confocal["laser"], shape=(2, 2), dwell_s=1e-4)
    with pytest.raises(RunEngineInterrupted):
        engine(
            bpp.msg_mutator(
                iter(plan), lambda message: Msg("pause") if message.command == "kickoff" else message
            )
        )
    engine.stop()
    assert (engine.documents[-1][1]["exit_status"], events(engine)) == ("success", [])
