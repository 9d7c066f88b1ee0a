import asyncio
import os
import threading

import bluesky.plans as bp
import numpy as np
import pytest
from bench import in_thread, paused_before, start_script, wait_until
from bluesky.utils import FailedStatus, RunEngineInterrupted
from confocal import FAST, PULSES_PER_S, SLOW, at_read, at_rest, plan_for, scan

import flimctl
from flimctl.api import Raster
from flimctl.plans import gate_sweep

FRAME_PULSES = 0.01 * PULSES_PER_S


def interrupt(devices, action):
    """Call `action` as another thread would, and hold the scan until the light has gone."""

    def interrupting():
        assert devices["laser"].emission.get()
        in_thread(action)()
        wait_until(lambda: not devices["laser"].emission.get())

    return interrupting


@pytest.mark.parametrize("plan", ["raster_scan", "count"])
@pytest.mark.parametrize("ending", ["resume", "stop", "abort", "halt"])
def test_dark_in_a_pause_and_after_any_ending(confocal, engine, monkeypatch, caplog, plan, ending):
    tcspc, laser = confocal["tcspc"], confocal["laser"]
    laser.power_percent.put(1)
    tcspc.configure(Raster(**SLOW, frames=2))
    at_read(monkeypatch, tcspc, 6, interrupt(confocal, engine.request_pause))
    with pytest.raises(RunEngineInterrupted):
        engine(bp.count([tcspc, laser]) if plan == "count" else plan_for(confocal, **SLOW, frames=2))
    assert at_rest(confocal)
    getattr(engine, ending)()
    assert at_rest(confocal)
    if ending == "resume":
        assert sum(doc["data"]["tcspc_lines"] for name, doc in engine.documents if name == "event") == 8
    engine(plan_for(confocal, **FAST))
    assert engine.documents[-1][1]["exit_status"] == "success"
    assert at_rest(confocal)
    assert "Failed to" not in caplog.text


@pytest.mark.parametrize("device", ["tcspc", "laser"])
def test_a_pause_that_cuts_a_reading_short_loses_no_event(confocal, engine, monkeypatch, device):
    async def slow_read():
        monkeypatch.undo()
        in_thread(engine.request_pause)()
        await asyncio.sleep(60)

    monkeypatch.setattr(getattr(confocal[device], "progress", confocal[device]), "read", slow_read)
    with pytest.raises(RunEngineInterrupted):
        engine(plan_for(confocal, **FAST, repeats=2))
    engine.resume()
    events = [doc["data"] for name, doc in engine.documents if name == "event"]
    assert [(event["tcspc_lines"], event["laser_power_percent"]) for event in events] == [(6, 100)] * 2


@pytest.mark.parametrize("ending", ["abort", "halt"])
def test_dark_after_a_running_scan_is_ended(confocal, engine, monkeypatch, ending):
    at_read(monkeypatch, confocal["tcspc"], 0, interrupt(confocal, getattr(engine, ending)))
    with pytest.raises(RunEngineInterrupted):
        engine(plan_for(confocal, **FAST))
    assert at_rest(confocal)
    engine(plan_for(confocal, **FAST))
    assert engine.documents[-1][1]["exit_status"] == "success"


def test_dark_while_waiting_or_moving(confocal, engine):
    laser, lit = confocal["laser"], []
    engine.msg_hook = lambda message: message.command in ("sleep", "set") and lit.append(laser.emission.get())
    stack = {"z_um": [0, 1], "focus": confocal["stage"].z, "channels": ["green", "red"]}
    engine(plan_for(confocal, **FAST, **stack, repeats=2, interval_s=0.5))
    assert set(lit) == {False}


def test_a_pause_at_any_message_of_a_scan_neither_loses_nor_repeats_a_frame(confocal, engine):
    confocal["laser"].power_percent.put(0)

    def plan():
        return plan_for(confocal, shape=(1, 2), dwell_s=0.1, frames=2, z_um=[1, 2], focus=confocal["stage"].z)

    messages = []
    engine.msg_hook = messages.append
    engine(plan())
    engine.msg_hook = None
    commands = [message.command for message in messages]
    # The first plane's messages come again in the second.
    for place in [*range(commands.index("checkpoint")), *range(commands.index("complete"), len(commands))]:
        engine.documents.clear()
        with pytest.raises(RunEngineInterrupted):
            engine(paused_before(plan(), place))
        assert at_rest(confocal)
        engine.resume()
        assert [doc["data"]["tcspc_frames"] for name, doc in engine.documents if name == "event"] == [
            1,
            2,
        ] * 2
        assert engine.documents[-1][1]["num_events"] == {"primary": 4, "records": 4}


def test_a_frame_that_a_pause_cut_in_two_is_taken_again_and_counted_once(scope, monkeypatch):
    scope.devices["laser"].power_percent.put(1)
    # Each line is one read, and each frame is stored as three lines and two.
    at_read(monkeypatch, scope.devices["tcspc"], 9, interrupt(scope.devices, scope.RE.request_pause))
    with pytest.raises(RunEngineInterrupted):
        scan(scope, shape=(5, 50), dwell_s=0.01, frames=2)
    (uid,) = scope.RE.resume()
    events = scope.db[uid].primary.read()
    assert events["tcspc_lines"].values.tolist() == [3, 2, 3, 3, 2]
    photons = flimctl.read(scope.db[uid], photons=True)
    np.testing.assert_allclose(photons.pulses, 2 * FRAME_PULSES)
    kept = events["tcspc_intensity"].values[[0, 1, 3, 4]]
    np.testing.assert_array_equal(flimctl.read(scope.db[uid]).counts.sum("delay"), kept.sum(0))
    assert np.bincount(photons.events["frame"]).tolist() == [kept[:2].sum(), kept[2:].sum()]


@pytest.mark.parametrize(("overflow_at_s", "visits"), [(0.13, [1, 1, 0, 0]), (0.43, [2, 2, 2, 1])])
def test_an_overflow_fails_the_run_and_every_finished_line_opens(scope, monkeypatch, overflow_at_s, visits):
    scope.devices["laser"].power_percent.put(5)
    monkeypatch.setattr(scope.devices["tcspc"], "overflow_at_s", overflow_at_s)
    with pytest.raises(FailedStatus, match="FIFO overflowed"):
        scan(scope, **SLOW, frames=3)
    assert at_rest(scope.devices)
    run = scope.db[-1]
    assert run.stop["exit_status"] == "fail"
    assert "FIFO overflowed" in run.stop["reason"]
    data = flimctl.read(run)
    np.testing.assert_allclose(data.pulses[:, 0] / FRAME_PULSES, visits)
    assert ((data.counts.sum(["channel", "delay"]) > 0) == (data.pulses > 0)).all()
    assert len(flimctl.read(run, photons=True)) == data.counts.sum()
    assert run["records"]["tcspc_t3"].shape[0] == max(visits)


def fail(*args):
    raise OSError("cable unplugged")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("error", "tcspc failed: cable unplugged"),
        ("mirrors jam", "cable unplugged"),
        ("no markers", "No line ended"),
        ("lost marker", "marker was lost"),
        ("stall", "tcspc did not finish within"),
        ("interlock", "laser went dark"),
        ("small FIFO", "FIFO overflowed"),
        ("disk", "cable unplugged"),
    ],
)
def test_a_fault_fails_the_run_by_name_and_the_next_plan_runs(confocal, engine, monkeypatch, fault, message):
    tcspc, laser, scanner = confocal["tcspc"], confocal["laser"], confocal["scanner"]
    read = tcspc.read_records

    def without_a_line():
        records = read()
        return np.delete(records, np.flatnonzero(records >> 25 == 65)[2:3])

    def changed(**settings):
        return tcspc.settings.model_copy(update=settings)

    if fault in ("no markers", "stall"):
        monkeypatch.setattr(tcspc, "settings", changed(timeout_s=0.2))
    faults = {
        "error": (tcspc, "read_records", fail),
        "mirrors jam": (scanner, "start", fail),
        "no markers": (scanner, "start", lambda raster: None),
        "lost marker": (tcspc, "read_records", without_a_line),
        "stall": (tcspc, "read_records", lambda: wait_until(lambda: not laser.emission.get())),
        "interlock": (tcspc, "read_records", lambda: setattr(laser, "interlock_closed", False) or read()),
        "small FIFO": (tcspc, "settings", changed(fifo_records=100)),
        "disk": (os, "fsync", fail),
    }
    monkeypatch.setattr(*faults[fault])
    with pytest.raises((FailedStatus, flimctl.DeviceError), match=message):
        engine(plan_for(confocal, **FAST, frames=2))
    laser.interlock_closed = True
    assert at_rest(confocal)
    monkeypatch.undo()
    engine(plan_for(confocal, **FAST))
    assert engine.documents[-1][1]["exit_status"] == "success"


def test_a_stalled_subscriber_delays_neither_the_scan_nor_the_dark(confocal, engine):
    confocal["laser"].power_percent.put(1)
    engine.subscribe(lambda *args: wait_until(lambda: at_rest(confocal)), "event")
    engine(plan_for(confocal, **SLOW, frames=5))
    assert engine.documents[-1][1]["num_events"]["primary"] == 5


def test_an_event_follows_the_sync_of_its_files_but_the_scan_does_not_wait(confocal, engine, monkeypatch):
    synced, unsynced = set(), []

    def fsync(handle):
        wait_until(lambda: at_rest(confocal))
        synced.add(os.fstat(handle).st_ino)

    def check(name, event):
        files = confocal["tcspc"].data_dir.glob(f"*/c.{event['seq_num'] - 1}.*")
        unsynced.append([file.stat().st_ino not in synced for file in files])

    monkeypatch.setattr(os, "fsync", fsync)
    confocal["laser"].power_percent.put(1)
    engine.subscribe(check, "event")
    engine(plan_for(confocal, **SLOW, frames=3))
    assert unsynced == [[False, False]] * 3


def test_sweeps_are_synced_before_their_plan_ends_but_none_waits(devices, engine, monkeypatch):
    synced, stopped = set(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda handle: stopped.wait(60) and synced.add(os.fstat(handle).st_ino))
    engine.subscribe(lambda *args: stopped.set(), "stop")
    engine(gate_sweep(devices["camera"], devices["laser"], repeats=2))
    assert [file.stat().st_ino in synced for file in devices["camera"].data_dir.glob("*/*")] == [True] * 3


def test_a_scan_reads_while_it_grows_and_after_its_process_is_killed(tmp_path):
    body = f"""
        laser.power_percent.put(1)
        s.RE.subscribe(lambda name, event: event["seq_num"] == 1 and s.db[-1], "event")  # waits for the store
        s.RE.subscribe(lambda name, event: print(event["data"]["tcspc_frames"]), "event")
        s.RE(raster_scan(s.devices["scanner"], s.devices["tcspc"], laser, **{SLOW}, frames=100_000))
    """
    with start_script(tmp_path / "runs", body, "sim-confocal", {}) as writer:
        try:
            assert writer.stdout.readline()
            with flimctl.open_store(tmp_path / "runs") as db:
                early = flimctl.read(db[-1])
                wait_until(lambda: flimctl.read(db[-1]).pulses.min() > early.pulses.min())
        finally:
            writer.kill()
        announced = int(writer.stdout.read().split()[-1])
    with flimctl.open_store(tmp_path / "runs") as db:
        assert db[-1].stop["exit_status"] == "abort"
        data = flimctl.read(db[-1])
        assert data.counts.sum() == db[-1].primary.read()["tcspc_photons"].sum() > early.counts.sum() > 0
        assert round(float(data.pulses.min()) / FRAME_PULSES) - announced in (0, 1)
