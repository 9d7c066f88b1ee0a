"""Each example profile, wired to emulators."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from flimctl.plans import gate_sweep, raster_scan

from .daq import Board
from .libraries import FakeMultiHarp, FakeTaiko
from .micro_manager import Bench
from .spad512 import Spad512Emulator
from .superk import SuperKEmulator


class Fault(NamedTuple):
    """`cause` is a pattern for the error. The light may last until healing if the fault `holds_light`."""

    device: str
    strike: Callable[[], Any]
    cause: str
    holds_light: bool = False


@dataclass
class Rig:
    """`lit` asks the emulated hardware, never a driver. `parts` are the emulators."""

    profile: str
    overrides: dict
    lit: Callable[[], bool]
    parts: dict
    faults: dict

    def heal(self):
        for part in self.parts.values():
            part.heal()

    def reconnect(self, devices):
        """Do what the user must after a fault: only Micro-Manager does not reconnect by itself."""
        if "scope" in devices:
            devices["scope"].reconnect()

    def plan(self, devices, **arguments):
        """Return a short acquisition."""
        if "camera" in devices:
            short = {"gates": 3, "start_ns": 4.5, "step_ns": 0.9, "exposure_s": 0.005}
            return gate_sweep(devices["camera"], devices["laser"], **short | arguments)
        short = {"shape": (8, 6), "dwell_s": 5e-4}
        return raster_scan(devices["scanner"], devices["tcspc"], devices["laser"], **short | arguments)


def _taiko_faults(taiko):
    return {
        "laser drop": Fault("laser", partial(taiko.fail, -22), "USB transfer failed", True),
        "laser stall": Fault("laser", taiko.stall, "not answer", True),
        "laser error": Fault("laser", partial(taiko.fail, -17, "PDLM_GetLocked"), "it is busy"),
        "laser interlock": Fault("laser", partial(taiko.trip, taiko.INTERLOCK), "open interlock"),
        "laser overheats": Fault("laser", partial(taiko.trip, taiko.OVERHEATING), "overheating"),
    }


def _faults(device, setter, causes, holds_light=()):
    return {
        f"{device} {kind}": Fault(device, partial(setter, kind), cause, kind in holds_light)
        for kind, cause in causes.items()
    }


def _bench_faults(bench, device, label, holds_light=(), **more):
    causes = {"drop": "not connected", "stall": "not answer", "error": "reports an error"} | more
    return _faults(device, lambda kind: bench.faults.update({label: kind}), causes, holds_light)


@contextlib.contextmanager
def spad512_taiko(folder):
    taiko = FakeTaiko(folder)
    with contextlib.closing(Spad512Emulator(taiko.light)) as spad:
        causes = {
            "drop": "closed the connection",
            "stall": "stalled after",
            "short": "ended early",
            "error": "Readout failed ERROR",
            "overflow": "sent more than",
        }
        yield Rig(
            "spad512-taiko",
            {"camera": {"port": spad.port, "reply_gap_s": 0.03}, "laser": {"library": taiko.path}},
            taiko.lit,
            {"spad": spad, "taiko": taiko},
            _faults("camera", partial(setattr, spad, "fault"), causes) | _taiko_faults(taiko),
        )


@contextlib.contextmanager
def spad512_manual(folder):
    bench = Bench(folder, None, None)
    with contextlib.closing(Spad512Emulator(lambda: 0.2 * bench.shutter_open)) as spad:
        yield Rig(
            "spad512-manual",
            {
                "camera": {"port": spad.port, "reply_gap_s": 0.03},
                "scope": {"config": str(bench.config), "python_devices": True},
            },
            lambda: bench.shutter_open,
            {"spad": spad, "bench": bench},
            _bench_faults(bench, "shutter", "Shutter", ("drop", "stall", "error"))
            | {
                "shutter stuck": Fault("laser", lambda: bench.faults.update(Shutter="stuck"), "ignored", True)
            },
        )


@contextlib.contextmanager
def multiharp_galvo(folder):
    taiko, counter = FakeTaiko(folder), FakeMultiHarp(folder)
    counter["sync_hz"] = 80_000_000
    board = Board(counter, taiko.light)
    faults = {
        "tcspc drop": Fault("tcspc", partial(counter.fail, -37), "USB transfer failed"),
        "tcspc stall": Fault("tcspc", counter.stall, "not answer"),
        "tcspc short": Fault("tcspc", partial(setattr, counter, "loses_markers", True), "marker was lost"),
        "tcspc error": Fault("tcspc", partial(counter.fail, -18, "MH_ReadFiFo"), "MH_ReadFiFo failed.*-18"),
        "tcspc overflow": Fault("tcspc", partial(counter.flag, counter.FIFO_FULL), "FIFO overflowed"),
        "tcspc sync": Fault("tcspc", partial(counter.flag, counter.SYNC_LOST), "sync pulses stopped"),
        "scanner drop": Fault("scanner", partial(board.fail, -200220), "no such board"),
        "scanner stall": Fault("scanner", partial(setattr, board, "stalled", True), "not answer"),
        "scanner short": Fault("scanner", partial(setattr, board, "stops_early", True), "middle of a scan"),
        "scanner error": Fault("scanner", partial(board.fail, -50103, "start"), "another program"),
        "scanner underflow": Fault("scanner", partial(board.fail, -200621, "is_task_done"), "underflow"),
        "laser drop": _taiko_faults(taiko)["laser drop"],
        "laser interlock": _taiko_faults(taiko)["laser interlock"],
    }
    with patch("nidaqmx.Task", board.Task):
        yield Rig(
            "multiharp-galvo",
            {
                # The name keeps it apart from the board of a test in another process.
                "scanner": {"board": f"Dev{abs(hash(folder))}"},
                "tcspc": {"library": counter.path},
                "laser": {"library": taiko.path},
            },
            taiko.lit,
            {"board": board, "counter": counter, "taiko": taiko},
            faults,
        )


@contextlib.contextmanager
def gated_intensifier(folder):
    with contextlib.closing(SuperKEmulator()) as superk:
        bench = Bench(folder, superk.light, 1000 / 39)
        causes = {
            "silence": "not answer",
            "short": "cut short",
            "garbled": "garbled",
            "busy": "busy",
            "flood": "cut short",
        }
        yield Rig(
            "gated-intensifier",
            {"scope": {"config": str(bench.config), "python_devices": True}, "laser": {"port": superk.port}},
            lambda: superk.lit() or bench.inhibit == "Running",
            {"bench": bench, "superk": superk},
            _bench_faults(bench, "camera", "Camera", short=r"sent uint16 \(47, 48\)", overflow="overflows")
            | {"delay error": _bench_faults(bench, "camera", "HDG800")["camera error"]}
            | _faults("laser", partial(setattr, superk, "fault"), causes, ("silence", "busy")),
        )


RIGS = {rig.__name__: rig for rig in (spad512_taiko, spad512_manual, multiharp_galvo, gated_intensifier)}
