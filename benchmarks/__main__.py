"""Run every benchmark, each in a process of its own. One alone is ``python -m benchmarks.NAME``."""

import subprocess
import sys

NAMES = [
    *("lsq", "phasor", "memory", "records", "published", "commands", "scaling", "everything"),
    *("camera", "live", "live --view", "report", "scan", "calibration", "mosaic", "drivers"),
    *("plates", "replay", "store", "watcher", "soak"),
    *("ann", "ann_limits", "bnp", "bnp_ranks", "extending"),
]

for name in NAMES:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", *f"benchmarks.{name}".split()], check=True)
