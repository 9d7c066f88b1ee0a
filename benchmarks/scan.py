"""The live scan: a 512 × 512 PTU file of over 10 million photons a second, replayed into the store."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import ptufile

import flimctl
from benchmarks.live import resident_mb
from benchmarks.records import SIDE, write_scan
from flimctl.plans import raster_scan

DWELL_S = 1.5e-6
PROFILE = """
devices.scanner = { driver = "sim-galvo" }
devices.laser = { driver = "sim-laser" }
devices.tcspc = { driver = "replay-tcspc", scanner = "scanner", laser = "laser", file = "scan.ptu" }
"""


def measure(folder: Path, seconds: float, *, real_time: bool, analysis: str | None) -> None:
    memory_mb, mapped = [], []
    # A FIFO of less than a second, so that falling behind fails the run.
    overrides = {"tcspc": {"real_time": real_time, "fifo_records": 1 << 23}}
    with (
        tempfile.TemporaryDirectory(dir=folder) as store,
        flimctl.Session(folder / "replay.toml", store, overrides=overrides) as session,
    ):
        scanner, tcspc, laser = (session.devices[name] for name in ("scanner", "tcspc", "laser"))
        if analysis:
            session.subscribe(analysis, on_maps=lambda *_: mapped.append(time.time()), wait=True)
        session.RE.subscribe(lambda *_: memory_mb.append(resident_mb()), "event")
        frames = max(round(seconds / tcspc.recorded.frame_s), 8)
        (uid,) = session.RE(
            raster_scan(scanner, tcspc, laser, shape=(SIDE, SIDE), dwell_s=DWELL_S, frames=frames)
        )
        synced = time.time()
        events = session.db[uid].primary.read(["tcspc_started", "tcspc_ended"])
        stored = flimctl.read(session.db[uid]).counts.values

    started, ended = events["tcspc_started"].values[0], events["tcspc_ended"].values[-1]
    sent = flimctl.read(folder / "scan.ptu").counts.values.astype(np.int32) * frames
    # The first quarter is left out: pools and caches fill during it.
    _, second, _, last = (np.median(part) for part in np.array_split(memory_mb, 4))
    print(f"{frames} frames {'in real time' if real_time else 'unpaced'}, {analysis or 'nothing'} subscribed")
    print(
        f"  rate      {stored.sum() / 1e6 / (ended - started):.1f} million photons a second (target 10); "
        f"all synced {synced - ended:.2f} s after the last"
    )
    print(
        f"  kept      {stored.sum()} of {sent.sum()} photons; {np.count_nonzero(stored != sent)} bins differ"
    )
    print(
        f"  memory    {second:.0f} MB in the second quarter, {last:.0f} MB in the last, "
        f"peak {max(memory_mb):.0f} MB"
    )
    if len(mapped) > 1:
        print(f"  maps      every {np.median(np.diff(mapped)):.2f} s")


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="length of a run; it writes 40 MB a second")
    seconds = parser.parse_args(argv).seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_scan(folder / "scan.ptu", ptufile.PtuRecordType.GenericT3, 1, DWELL_S)
        (folder / "replay.toml").write_text(PROFILE, encoding="utf-8")
        measure(folder, seconds, real_time=True, analysis=None)
        measure(folder, seconds, real_time=True, analysis="lsq")
        measure(folder, seconds, real_time=False, analysis=None)


if __name__ == "__main__":
    main(sys.argv[1:])
