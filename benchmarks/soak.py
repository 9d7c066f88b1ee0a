"""An hour of mixed plans with analyses subscribed: memory, threads and open files must stay flat."""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil

import flimctl
from flimctl.plans import calibrate, gate_sweep, raster_scan, tile_mosaic


def usage() -> tuple[float, ...]:
    """Return the MB of this process and of its workers, and the threads, files and processes of all."""
    own, *workers = family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return (
        own.memory_info().rss / 1e6,
        sum(worker.memory_info().rss for worker in workers) / 1e6,
        sum(process.num_threads() for process in family),
        sum(process.num_fds() for process in family),
        len(family),
    )


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    deadline = time.monotonic() + 60 * parser.parse_args(argv).minutes
    samples = []
    with (
        tempfile.TemporaryDirectory() as folder,
        flimctl.Session(
            "sim-dual", Path(folder, "runs"), overrides={"camera": {"shape": (64, 96)}}
        ) as session,
    ):
        camera, laser, scanner, tcspc, confocal_laser, stage = session.devices.values()
        session.RE(calibrate(camera, laser, stage, **session.dyes, exposure_s=0.1))
        for analysis in ("lsq", "phasor"):
            session.subscribe(analysis)
        plans = [
            lambda: gate_sweep(camera, laser, repeats=8),
            lambda: raster_scan(
                scanner, tcspc, confocal_laser, shape=(32, 32), dwell_s=1e-4, repeats=2, interval_s=6
            ),
            lambda: tile_mosaic(camera, laser, stage, grid=(2, 2), exposure_s=0.08),
            lambda: gate_sweep(camera, laser, gates=60, step_ns=0.252, repeats=2, interval_s=6),
        ]
        for plan in itertools.cycle(plans):
            (uid,) = session.RE(plan())
            session.results(uid, "lsq")["tau"].load()
            samples.append(usage())
            if len(samples) % 20 == 0:
                print(len(samples), *(f"{value:.0f}" for value in samples[-1]), file=sys.stderr, flush=True)
            if time.monotonic() > deadline:
                break
    print(f"| {len(samples)} runs, by quarter | MB | Workers' MB | Threads | Open files | Processes |")
    print("|---" * 6 + "|")
    for number, part in enumerate(np.array_split(samples, 4), 1):
        print(f"| {number} |", " | ".join(f"{value:.0f}" for value in np.median(part, axis=0)), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
