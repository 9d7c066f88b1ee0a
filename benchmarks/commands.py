"""What a user waits for at the command line, with compiled kernels in the cache and without."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import ptufile

from benchmarks.cases import case
from benchmarks.timing import best_seconds

COMMANDS = ["--help", "analyze cells.ptu", "analyze cells.ptu --with phasor", "demo"]


def main() -> None:
    program = Path(sys.executable).with_name("flimctl")
    print("| Command | First time, s | Later, s |", "|---" * 3 + "|", sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        counts = case("T256", (64, 64)).data.counts.values
        ptufile.imwrite(Path(folder, "cells.ptu"), counts, 12.5e-9, 12.5e-9 / 256, 1e-3)
        for number, command in enumerate(COMMANDS):
            settings = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache{number}"}
            run = partial(
                subprocess.run,
                [program, *command.split()],
                cwd=folder,
                env=settings,
                check=True,
                capture_output=True,
            )
            print(f"| `flimctl {command}` | {best_seconds(run, 1)[0]:.2f} | {best_seconds(run, 2)[0]:.2f} |")


if __name__ == "__main__":
    main()
