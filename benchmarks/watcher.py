"""How soon a laser goes dark after its process is killed: an emulated SuperK, with a slow watchdog."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "drivers"))

from emulators.superk import SuperKEmulator

PROFILE = """
[devices.laser]
driver = "superk"
port = "{}"
repetition_mhz = 25
power_percent = 50
watchdog_s = 200
"""
SCRIPT = (
    "import flimctl, sys; s = flimctl.Session('laser.toml'); s.devices['laser'].emission.put(True); input()"
)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(SuperKEmulator()) as laser:
        Path(folder, "laser.toml").write_text(PROFILE.format(laser.port), "utf-8")
        for after_s in (0, 5):
            with subprocess.Popen(
                [sys.executable, "-c", SCRIPT], cwd=folder, stdin=subprocess.PIPE
            ) as process:
                while not laser.lit():
                    time.sleep(0.005)
                time.sleep(after_s)
                process.kill()
                killed = time.monotonic()
            while laser.lit():
                time.sleep(0.005)
            print(
                f"Killed {after_s} s after lighting: dark {time.monotonic() - killed:.2f} s later (target 2)"
            )
            time.sleep(1)


if __name__ == "__main__":
    main()
