"""Faults and interruptions, each judged by the emulated hardware and by what the store holds."""

import contextlib
import logging
import re
import signal
import threading
import time
import zlib
from typing import NamedTuple
from unittest.mock import patch

import bluesky.plan_stubs as bps
import zarr
from bluesky.suspenders import SuspendBoolHigh
from bluesky.utils import FailedStatus, RunEngineInterrupted
from ophyd import Signal

import flimctl

FAILURES = (FailedStatus, flimctl.DeviceError)
INTERRUPTIONS = [
    "resume",
    "stop",
    "abort",
    "halt",
    "running abort",
    "running halt",
    "ctrl-c",
    "suspend",
    "subscriber",
]
REPEATS = 3


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def settings(device, **changed):
    with patch.object(device, "settings", device.settings.model_copy(update=changed)):
        yield


@contextlib.contextmanager
def _impatient(device):
    """Let a stall cost one second."""
    try:
        with settings(device, timeout_s=1.0):
            device.reconnect()
            yield
    finally:
        device.distrust()


@contextlib.contextmanager
def _alarms():
    records, handler = [], logging.Handler(logging.CRITICAL)
    handler.emit = records.append
    with patch.object(logging.getLogger("flimctl"), "handlers", [handler]):
        yield records


@contextlib.contextmanager
def _subscribed(source, callback, *args, **kwargs):
    token = source.subscribe(callback, *args, **kwargs)
    try:
        yield
    finally:
        source.unsubscribe(token)


def _recover(rig, session, fault, alarms):
    """Require darkness or else an alarm, and then darkness once the hardware is back."""
    assert not rig.lit() or (fault.holds_light and "MAY STILL BE EMITTING" in alarms[0].getMessage())
    rig.heal()
    wait_until(lambda: succeeds(rig.reconnect, session.devices))
    wait_until(lambda: not rig.lit())
    wait_until(lambda: succeeds(session.devices[fault.device].open))


def succeeds(action, *arguments):
    with contextlib.suppress(flimctl.DeviceError):
        action(*arguments)
        return True


def check_fault(rig, session, name):
    """Strike in the second of three acquisitions."""
    fault, devices, lights = rig.faults[name], session.devices, iter(range(10))

    def strike(value, **others):
        if value and next(lights) == 1:
            fault.strike()

    patience = (
        _impatient(devices[fault.device])
        if re.search("stall|silence|laser short", name)
        else contextlib.nullcontext()
    )
    with patience, _alarms() as alarms, _subscribed(devices["laser"].emission, strike, run=False):
        _succeeds_or_fails(session, rig.plan(devices, repeats=3, interval_s=0.001))
        run = session.db[-1]
        _recover(rig, session, fault, alarms)
    assert run.stop["exit_status"] == "fail"
    assert re.search(f"{fault.device}.*({fault.cause})", run.stop["reason"]), run.stop["reason"]
    counts = flimctl.read(run).counts
    assert counts.isel(time=0, missing_dims="ignore").sum() > 1000
    (uid,) = session.RE(rig.plan(devices))
    assert flimctl.read(session.db[uid]).counts.sum() > 1000
    assert not rig.lit()


def _succeeds_or_fails(session, plan):
    with contextlib.suppress(*FAILURES):
        session.RE(plan)


class Outcome(NamedTuple):
    """`unannounced` counts sweeps that are on disk, but had no event yet when the run ended."""

    kind: str
    struck_lit: bool
    announced: int
    unannounced: int
    stayed_lit: bool


def random_trial(rig, session, rng):
    """Strike one acquisition at a random moment. Raise AssertionError if it ends badly."""
    engine, devices = session.RE, session.devices
    names = INTERRUPTIONS if rng.random() < 0.6 else sorted(rig.faults)
    kind, delay_s = names[rng.integers(len(names))], rng.uniform(0, 0.5)
    fault, door = rig.faults.get(kind), Signal(name="door", value=0)
    arguments = {"interval_s": 0.001 * rng.integers(2)}
    arguments |= {"exposure_s": 0.03} if "camera" in devices else {"frames": 4}
    documents, exposed, struck, struck_lit = [], [], threading.Event(), []

    def strike():
        struck_lit.append(rig.lit())
        struck.set()
        actions = {
            "running abort": engine.abort,
            "running halt": engine.halt,
            "ctrl-c": lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT),
            "suspend": lambda: door.put(1),
            "subscriber": lambda: None,
        }
        (fault.strike if fault else actions.get(kind, engine.request_pause))()

    def plan():
        timer.start()
        yield from rig.plan(devices, repeats=REPEATS, **arguments)
        # The plan is still there for a late strike to hit.
        while not (struck.is_set() and not timer.is_alive()):
            yield from bps.sleep(0.01)
        yield from bps.sleep(0.05)

    def watch(name, document):
        documents.append((name, document))
        if kind == "subscriber" and name == "event" and struck.is_set():
            raise flimctl.DeviceError("A subscriber failed.")

    def close_door():
        assert not rig.lit()
        door.put(0)
        yield from bps.null()

    arrays = set(devices["laser"].data_dir.glob("*.zarr"))
    timer = threading.Timer(delay_s, strike)
    with contextlib.ExitStack() as stack:
        if fault:
            stack.enter_context(_impatient(devices[fault.device]))
        if camera := devices.get("camera"):
            stack.enter_context(patch.object(camera, "expose", _logged(camera.expose, exposed)))
        alarms = stack.enter_context(_alarms())
        stack.enter_context(_subscribed(engine, watch))
        engine.install_suspender(SuspendBoolHigh(door, pre_plan=close_door))
        stack.callback(engine.clear_suspenders)
        failed = False
        try:
            engine(plan())
        except RunEngineInterrupted:
            assert not rig.lit()
            if engine.state == "paused":
                getattr(engine, "resume" if kind == "ctrl-c" else kind)()
        except FAILURES:
            failed = True
            assert fault or kind == "subscriber"
        finally:
            timer.join()
        stayed_lit = rig.lit()
        if fault:
            _recover(rig, session, fault, alarms)
    assert not rig.lit()
    events = [document["data"] for name, document in documents if name == "event"]
    images = _check_stored(session, documents, events, exposed)
    finishes = kind in ("resume", "ctrl-c", "suspend") or (fault and not failed)
    assert images == REPEATS or not finishes
    if camera and exposed and not finishes:
        (path,) = set(camera.data_dir.glob("*.zarr")) - arrays
        assert set(exposed) <= {zlib.crc32(sweep) for sweep in zarr.open_array(path)[:]}
    unannounced = 0 if finishes else len(exposed) - len(events) * bool(camera)
    return Outcome(kind, struck_lit[0], len(events), unannounced, stayed_lit)


def _logged(expose, checksums):
    def logging_expose(sweep, cancelled):
        counts = expose(sweep, cancelled)
        checksum = zlib.crc32(counts)
        if not cancelled.is_set():
            checksums.append(checksum)
        return counts

    return logging_expose


def _check_stored(session, documents, events, exposed):
    """Require the store to hold all that events announced, and return the number of whole images."""
    if not events:
        return 0
    counts = flimctl.read(session.db[documents[0][1]["uid"]]).counts.values
    if "camera" not in session.devices:
        assert counts.sum() == sum(event["tcspc_photons"] for event in events)
        return sum(event["tcspc_last"] for event in events)
    sweeps = counts.reshape(-1, *counts.shape[-3:])
    assert len(sweeps) == len(events)
    assert all(zlib.crc32(sweep) in exposed for sweep in sweeps)
    # A sweep that lost its light for a gate would be far dimmer than the rest.
    totals = sweeps.sum((2, 3))
    assert (totals > 0.9 * totals.max(0)).all()
    return len(sweeps)
