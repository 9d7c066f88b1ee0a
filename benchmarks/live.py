"""The live path: 30 gates of 33 ms on half a megapixel, back to back, into the store and through `lsq`."""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil

import flimctl
from flimctl.plans import gate_sweep

SWEEP_S = 30 * 0.033


def resident_mb() -> float:
    """Return the memory of this process and its workers."""
    own = psutil.Process()
    return float(sum(process.memory_info().rss for process in (own, *own.children())) / 1e6)


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=300, help="length of the run; it writes 8 MB a second"
    )
    parser.add_argument("--view", action="store_true", help="with a live view, drawn into a file")
    args = parser.parse_args(argv)
    repeats = max(round(args.seconds / SWEEP_S), 8)
    mapped, memory_mb = [], []

    def on_maps(*_: object) -> None:
        mapped.append(time.time())
        memory_mb.append(resident_mb())

    with tempfile.TemporaryDirectory() as folder, flimctl.Session(store=Path(folder) / "runs") as session:
        session.subscribe("lsq", on_maps=on_maps, wait=True)
        view = session.view(file=Path(folder) / "live.png") if args.view else None
        camera, laser = session.devices["camera"], session.devices["laser"]
        (uid,) = session.RE(
            gate_sweep(camera, laser, gates=30, step_ns=0.504, exposure_s=0.033, repeats=repeats)
        )
        maps = session.results(uid, "lsq")
        events = session.db[uid].primary.read(["camera_started", "camera_ended"])
        totals = flimctl.read(session.db[uid]).counts.sum(["delay", "y", "x"]).values
        fitted = maps["tau"].notnull().mean(["y", "x"]).values

    started, ended = events["camera_started"].values, events["camera_ended"].values
    latency_s = np.array(mapped) - ended
    # The first quarter is left out: pools and caches fill during it.
    _, second, _, last = (np.median(part) for part in np.array_split(memory_mb, 4))
    print(f"Live, {repeats} sweeps of 30 gates × 33 ms, lsq subscribed")
    print(f"  rate      {repeats / (ended[-1] - started[0]):.3f} Hz (target 0.95)")
    if view:
        print(f"  view      {view.shown} sweeps shown, {view.dropped} dropped")
    print(
        f"  kept      {np.count_nonzero(totals)} sweeps and {np.count_nonzero(fitted)} maps of {repeats}; "
        f"{np.median(fitted):.0%} of pixels fitted"
    )
    print(
        f"  latency   median {np.median(latency_s):.2f} s, first {latency_s[0]:.2f} s, "
        f"worst {latency_s.max():.2f} s; {np.count_nonzero(latency_s > 0.5)} over the target of 0.5 s"
    )
    print(
        f"  memory    {second:.0f} MB in the second quarter, {last:.0f} MB in the last, "
        f"peak {max(memory_mb):.0f} MB"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
