"""What the acquisition tests share: a small, fast instrument, scripts in other processes, and plugins."""

import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import xarray as xr
from bluesky.utils import Msg

import flimctl
from flimctl.api import Analysis
from flimctl.plans import gate_sweep

SMALL = {"camera": {"shape": (12, 16), "real_time": False, "seed": 1}}
REAL_TIME = {"camera": {"shape": (12, 16), "seed": 1}}

PRELUDE = """
import atexit, gc, os, sys, time, flimctl
gc.set_threshold(100_000)
atexit.register(gc.freeze)
from flimctl.plans import gate_sweep, raster_scan
s = flimctl.Session({profile!r}, store=sys.argv[1], overrides={overrides!r})
camera, laser = s.devices.get("camera"), s.devices["laser"]
"""


def small_session(store, **options):
    return flimctl.Session("sim-widefield", store=store, overrides=SMALL, **options)


def sweep(session, **arguments):
    (uid,) = session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], **arguments))
    return uid


def start_script(store, body, profile="sim-widefield", overrides=SMALL):
    """Run `body` as a script with no __main__ guard, in which `s` is a Session on `store`."""
    script = Path(store).with_name("script.py")
    script.write_text(
        PRELUDE.format(profile=profile, overrides=overrides) + textwrap.dedent(body), encoding="utf-8"
    )
    return subprocess.Popen([sys.executable, "-u", script, store], stdout=subprocess.PIPE, text=True)


def in_thread(action):
    return lambda: threading.Thread(target=action).start()


def paused_before(plan, place):
    """Insert a pause before one message of `plan`."""
    reply = None
    for number in itertools.count():
        try:
            message = plan.send(reply)
        except StopIteration:
            return
        if number == place:
            yield Msg("pause")
        reply = yield message


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Total(Analysis):
    scale: float = 1

    def analyze(self, data):
        return xr.Dataset({"photons": (data.counts.sum("delay") * self.scale).assign_attrs(units="1")})


class Faulty(Total):
    """Misbehaves on runs of three gates."""

    how: str

    def analyze(self, data):
        if data.counts.sizes["delay"] == 3:
            match self.how:
                case "raise":
                    raise ZeroDivisionError("no light")
                case "crash":
                    os._exit(7)
                case "exit":
                    sys.exit("giving up")
                case "hang":
                    time.sleep(600)
                case "nothing":
                    return xr.Dataset()
        os.write(1, b"chatter on standard output")
        return super().analyze(data)


class Held(Total):
    """Waits until a file exists."""

    until: Path

    def analyze(self, data):
        wait_until(self.until.exists)
        return super().analyze(data)
