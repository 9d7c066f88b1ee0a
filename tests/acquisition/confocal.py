"""What the tests of scans share."""

import numpy as np

import flimctl
from flimctl.plans import raster_scan

QUICK = {"tcspc": {"real_time": False, "seed": 1}}
# Frames of 0.2 s or more have an event each. The dim laser keeps them cheap.
SLOW = {"shape": (4, 6), "dwell_s": 0.01}
FAST = {"shape": (6, 8), "dwell_s": 2e-5}
PULSES_PER_S = 80e6


def confocal_session(store, **settings):
    return flimctl.Session("sim-confocal", store=store, overrides={"tcspc": QUICK["tcspc"] | settings})


def plan_for(devices, **arguments):
    return raster_scan(devices["scanner"], devices["tcspc"], devices["laser"], **arguments)


def scan(session, **arguments):
    """Run a scan, and return its run."""
    (uid,) = session.RE(plan_for(session.devices, **arguments))
    return session.db[uid]


def at_rest(devices):
    return not devices["laser"].emission.get() and devices["scanner"].running is None


def at_read(monkeypatch, tcspc, number, action):
    """Call `action` once, in the module's own thread, before it hands over one of its batches."""
    read, calls = tcspc.read_records, iter(range(10**9))

    def reading():
        if next(calls) == number:
            action()
        return read()

    monkeypatch.setattr(tcspc, "read_records", reading)


def assert_follows(counts, expected):
    """Require Poisson counts around `expected`, but for the few per cent that dead time takes."""
    error = np.abs(counts - expected)
    assert (error <= 5 * np.sqrt(expected) + 0.1 * expected + 3).all()
