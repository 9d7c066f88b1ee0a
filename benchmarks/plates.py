"""A 96-well plate through the command line: the dry run against the real one, and ten kills."""

import argparse
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import timedelta
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

import flimctl

PROGRAM = Path(sys.executable).with_name("flimctl")
DOSES_UM = (0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
PROTOCOL = """
profile: reader.toml
sequence:
  stage_positions: {{plate: 96-well, a1_center_xy: [-49500, 31500], selected_wells: "{wells}"}}
layout: layout.csv
settle_s: 0
acquire: {{exposure_s: {exposure_s}}}
exports: [nc]
"""


def prepare(
    folder: Path, shape: str, wells: str = "A1:H12", exposure_s: float = 0.033, speed: str = "5e4"
) -> None:
    profile = files("flimctl_profiles").joinpath("sim-plate.toml").read_text("utf-8")
    folder.mkdir()
    (folder / "reader.toml").write_text(profile.replace("256, 256", shape).replace("50000.0", speed), "utf-8")
    (folder / "plate.yaml").write_text(PROTOCOL.format(wells=wells, exposure_s=exposure_s), "utf-8")
    rows = (f"{row}{at},{dose}\n" for row in "ABCDEFGH" for at, dose in enumerate(DOSES_UM, 1))
    (folder / "layout.csv").write_text("well,dose_um\n" + "".join(rows), "utf-8")


def command(folder: Path, line: str) -> str:
    return subprocess.run(
        [PROGRAM, *line.split()], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def size_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def gaps(folder: Path) -> None:
    prepare(folder, "500, 1024", "A1:B8", speed="1e12")
    flimctl.run_protocol(folder / "plate.yaml", folder / "runs")
    with flimctl.open_store(folder / "runs") as db:
        events = db[-1].primary.read(["camera_started", "camera_ended"])
    gaps_s = events["camera_started"].values[1:] - events["camera_ended"].values[:-1]
    print(
        f"Between positions, half a megapixel, lsq subscribed, no travel: median {np.median(gaps_s):.3f} s,"
    )
    print(f"  worst {gaps_s.max():.3f} s (target 0.1)")


def dry_run(folder: Path) -> None:
    prepare(folder, "256, 256")
    said = command(folder, "run plate.yaml --dry-run")
    total, acquiring = (
        pd.Timedelta(clock) / timedelta(seconds=1) for clock in re.findall(r"\d+:\d\d:\d\d", said)
    )
    stored, exported = (float(size.replace(",", "")) for size in re.findall(r"([\d,.]+) MB", said))
    began = time.monotonic()
    command(folder, "run plate.yaml --out out")
    took_s = time.monotonic() - began
    with flimctl.open_store(folder / "runs") as db:
        run_s = db[-1].stop["time"] - db[-1].start["time"]
    for name, told, real in (
        ("whole command, s", total, took_s),
        ("acquiring, s", acquiring, run_s),
        ("store, MB", stored, size_mb(folder / "runs")),
        ("outputs, MB", exported, size_mb(folder / "out")),
    ):
        print(f"Dry run, {name}: {told:.0f} for a real {real:.0f}, {told / real - 1:+.1%} (target 10 %)")


def picture(folder: Path) -> None:
    """Draw the manual's heat map."""
    prepare(folder, "96, 96", speed="1e12")
    command(folder, "run plate.yaml --out out")
    shutil.copy(folder / "out" / "lsq-plate.png", Path(__file__).parents[1] / "docs" / "images" / "plate.png")


def kills(folder: Path) -> None:
    prepare(folder, "64, 64", exposure_s=0.01)
    rng, log = random.Random(1), folder / "out" / "log.txt"

    def logged() -> list[int]:
        return [*map(int, re.findall(r"Image (\d+) of", log.read_text("utf-8") if log.exists() else ""))]

    # After a random image, and a random time later. The last comes while the tables are written.
    for number, image in enumerate([*sorted(rng.sample(range(1, 90), 9)), 96]):
        line = ["resume"] if number else ["run", "plate.yaml", "--out", "out"]
        with subprocess.Popen([PROGRAM, *line], cwd=folder) as process:
            before = len(logged())
            while (len(logged()) == before or logged()[-1] < image) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.6))
            process.kill()
    command(folder, "resume")
    with flimctl.open_store(folder / "runs") as db:
        rows = [
            row
            for run in db.values()
            if "primary" in run
            for row in run.primary.read(["flimctl_row"])["flimctl_row"].values
        ]
        lit = int((flimctl.read(db[-1]).counts.sum(["y", "x", "delay"]) > 0).sum())
    wells = pd.read_csv(folder / "out" / "lsq-wells.csv")
    (free_ns, bound_ns, half_um), _ = curve_fit(
        lambda dose, free, bound, half: free + (bound - free) * dose / (dose + half),
        *(wells["dose_um"], wells["tau"], (3, 2, 1)),
    )
    print(f"Killed 10 times: {len(rows)} events for {len(set(rows))} positions, of which {lit} load;")
    print(f"  {len(logged()) - len(set(logged()))} finished positions were taken again.")
    print(f"  {free_ns:.3f} to {bound_ns:.3f} ns, half way at {half_um:.3f} µM (true: 3.0, 1.8, 0.3)")


def main(argv: Sequence[str] = ()) -> None:
    parts = {part.__name__: part for part in (gaps, dry_run, kills, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args(argv).parts or list(parts)[:-1]:
            parts[name](Path(folder, name))


if __name__ == "__main__":
    main(sys.argv[1:])
