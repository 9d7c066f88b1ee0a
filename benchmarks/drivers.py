"""The real drivers against their emulators: their cost, the MultiHarp's rate, and random interruptions."""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import flimctl
from flimctl.api import Raster
from flimctl.plans import gate_sweep, raster_scan
from tests.drivers.emulators.rigs import RIGS, Rig
from tests.drivers.trials import random_trial

SWEEPS, GATES, EXPOSURE_S = 12, 30, 0.0333
RASTER = Raster((512, 512), 1e-6)
# An overflow record, so that time does not run back where a frame meets its repeat.
_NEXT_WRAP = np.uint32(0xFE000001)


@contextlib.contextmanager
def opened(name: str, **overrides: dict[str, Any]) -> Iterator[tuple[Rig, flimctl.Session]]:
    with tempfile.TemporaryDirectory() as folder, RIGS[name](Path(folder)) as rig:
        merged = {
            key: rig.overrides.get(key, {}) | overrides.get(key, {}) for key in rig.overrides | overrides
        }
        with flimctl.Session(rig.profile, Path(folder, "runs"), overrides=merged) as session:
            yield rig, session


def cost() -> None:
    """The emulators send a fixed image on time, so all beyond the exposures is the driver's."""
    print(f"Time beyond the exposures of {GATES} gates of 33.3 ms, while storing. The target is under 5 %.\n")
    print("| Set-up | Median | Worst | A lone sweep, with switching |\n|---|---|---|---|")
    noise = np.random.default_rng(0).poisson(20, (512, 512))
    for name, part, dtype in (
        ("spad512_taiko", "spad", np.uint8),
        ("spad512_manual", "spad", np.uint8),
        ("gated_intensifier", "bench", np.uint16),
    ):
        with opened(name, **{"shutter": {"opening_s": 0}} if "manual" in name else {}) as (rig, session):
            rig.parts[part].canned = noise.astype(dtype)
            camera, laser = session.devices["camera"], session.devices["laser"]
            (uid,) = session.RE(gate_sweep(camera, laser, gates=GATES, exposure_s=EXPOSURE_S, repeats=SWEEPS))
            periods_s = np.diff(session.db[uid].primary.read(["camera_started"])["camera_started"].values)
            lone_s = []
            for _ in range(3):
                for device in (camera, laser):
                    device.stage()
                began = time.time()
                camera.trigger().wait()
                lone_s.append(camera.ended.get() - began)
                for device in (camera, laser):
                    device.unstage()
        shares = np.array([np.median(periods_s), periods_s.max(), np.median(lone_s)]) / GATES / EXPOSURE_S - 1
        print(f"| {rig.profile} | {' | '.join(f'{100 * share:.1f} %' for share in shares)} |")


def rate(seconds: float) -> None:
    """The fake library repeats one frame, and its FIFO of 2²⁴ records overflows if it is read too slowly."""
    with opened("multiharp_galvo", tcspc={"max_counts_per_s": 1e9}) as (rig, session):
        scanner, tcspc, laser = session.devices.values()
        board, raster = rig.parts["board"], scanner.achievable(RASTER)
        board.silent, board.per_pulse, board.light = True, 0.9, lambda: 1.0
        scanner.start(raster)
        analog, digital = board.tasks
        pieces = np.array_split(np.arange(analog.data.shape[1]), 40)
        frame = np.append(
            np.concatenate([board.records(analog, digital, piece) for piece in pieces]), _NEXT_WRAP
        )
        scanner.park()
        for per_s in (40e6, 0):
            rig.parts["counter"].repeat(frame, per_s)
            frames = round(seconds * 40e6 / frame.size)
            began = time.time()
            (uid,) = session.RE(
                raster_scan(scanner, tcspc, laser, shape=raster.shape, dwell_s=1e-6, frames=frames)
            )
            whole_s, names = time.time() - began, ["started", "ended", "records", "photons"]
            events = session.db[uid].primary.read([f"tcspc_{name}" for name in names])
            started, ended, records, photons = (events[f"tcspc_{name}"].values for name in names)
            millions = records.sum() / 1e6
            print(f"{frames} frames, {millions:.0f} million records, {'paced at 40' if per_s else 'unpaced'}")
            print(f"  rate    {millions / (ended[-1] - started[0]):.1f} million a second (target 40)")
            print(f"  synced  {millions / whole_s:.1f} million a second over the whole plan")
            print(f"  kept    {photons.min():,} to {photons.max():,} photons in each identical frame")


def interruptions(count: int, first_seed: int) -> None:
    """A trial that leaves light on or loses data raises, and names its seed."""
    outcomes = []
    for number, name in enumerate(RIGS):
        with opened(name) as (rig, session):
            for seed in range(first_seed + number, first_seed + count, len(RIGS)):
                try:
                    with contextlib.redirect_stdout(io.StringIO()):
                        outcomes.append(random_trial(rig, session, np.random.default_rng(seed)))
                except Exception as error:
                    error.add_note(f"Seed {seed}, on {name}")
                    raise
    print(f"{len(outcomes)} interruptions and faults of {len({o.kind for o in outcomes})} kinds all passed")
    print(f"  struck in the light      {sum(o.struck_lit for o in outcomes)}")
    print(f"  on while out of reach    {sum(o.stayed_lit for o in outcomes)}, each with an alarm")
    print(f"  events checked           {sum(o.announced for o in outcomes)}")
    print(f"  sweeps kept beyond those {sum(o.unannounced for o in outcomes)}")


def main(argv: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["cost", "rate", "interruptions"])
    parser.add_argument(
        "--seconds", type=float, default=30, help="of a scan; it writes up to 160 MB a second"
    )
    parser.add_argument("--count", type=int, default=500, help="of interruptions")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args(argv)
    # Every abort would print its traceback.
    logging.root.addHandler(logging.NullHandler())
    if args.only in (None, "cost"):
        cost()
    if args.only in (None, "rate"):
        rate(args.seconds)
    if args.only in (None, "interruptions"):
        interruptions(args.count, args.first_seed)


if __name__ == "__main__":
    main(sys.argv[1:])
