"""The report of a stored sweep of half a megapixel: its time, its size, and its speed in Chromium."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import flimctl
from benchmarks.timing import best_seconds
from flimctl.plans import gate_sweep
from tests.browser import Page, chromium

# From the event's own time to the end of the first frame that follows it.
_STOPWATCH = """window.answers = [];
addEventListener(arguments[0], (event) => requestAnimationFrame(() => setTimeout(() =>
    answers.push((performance.now() - event.timeStamp) / 1000))))"""


def answers_s(page: Page, path: Path, canvas: str, event: str) -> list[float]:
    page.open(path).driver.execute_script(_STOPWATCH, event)
    for down, across in np.random.default_rng(0).uniform(0.25, 0.75, (15, 2)):
        page.click(canvas, down, across)
        time.sleep(0.2)
    return page.driver.execute_script("return answers")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store, path = Path(folder, "runs"), Path(folder, "run.html")
        with flimctl.Session(store=store) as session:
            session.RE(gate_sweep(session.devices["camera"], session.devices["laser"], gates=30))
            session.results(-1)
            first_s, _ = best_seconds(lambda: flimctl.report(session.db[-1], path), 1)
            later_s, _ = best_seconds(lambda: flimctl.report(session.db[-1], path, overwrite=True), 3)
        command = [Path(sys.executable).with_name("flimctl"), "report", "-1", "--overwrite"]
        command_s, _ = best_seconds(
            lambda: subprocess.run(
                [*command, "--store", store, "--out", path], check=True, capture_output=True
            ),
            2,
        )
        print(f"Written in {later_s:.2f} s, and {first_s:.2f} s the first time (target about 3 s)")
        print(f"The whole command: {command_s:.2f} s")
        print(f"Size: {path.stat().st_size / 1e6:.1f} MB (target under 15)")
        with chromium() as page:
            print(f"Opens in {best_seconds(lambda: page.open(path), 2)[0]:.2f} s")
            for canvas, event in ("map", "pointerup"), ("phasor", "pointerdown"):
                times_s = answers_s(page, path, canvas, event)
                print(
                    f"A click on the {canvas}: median {np.median(times_s):.3f} s, "
                    f"worst {max(times_s):.3f} s of {len(times_s)} (target 0.1)"
                )


if __name__ == "__main__":
    main()
