"""What a user waits for at the command line, with compiled kernels in the cache and without."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import ptufile

from benchmarks.cases import case
from benchmarks.timing import best_seconds

COMMANDS = ["--help", "analyze cells.ptu", "analyze cells.ptu --with phasor", "demo"]


def run(command: str, folder: str, cache: Path) -> None:
    """Run as an installed program does, with its bytecode kept, and with no result there to skip."""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    arguments = [*command.split(), "--out", tempfile.mkdtemp(dir=folder)]
    program = Path(sys.executable).with_name("flimctl")
    subprocess.run([program, *arguments], cwd=folder, env=settings, check=True, capture_output=True)


def compiled(cache: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}


def main(*commands: str) -> None:
    print("| Command | First time, s | Later, s |", "|---" * 3 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        counts = np.random.default_rng(0).binomial(case("T256", (64, 64)).data.counts, 0.2)
        ptufile.imwrite(Path(folder, "cells.ptu"), counts.astype("u2", "C"), 12.5e-9, 12.5e-9 / 256, 1e-3)
        for number, command in enumerate(commands or COMMANDS):
            once = partial(run, command, folder, cache := Path(folder, f"cache{number}"))
            first_s, kernels = best_seconds(once, 1)[0], compiled(cache)
            print(f"| `flimctl {command}` | {first_s:.2f} | {best_seconds(once, 3)[0]:.2f} |", flush=True)
            assert compiled(cache) == kernels, "A later run compiled again."


if __name__ == "__main__":
    main(*sys.argv[1:])
