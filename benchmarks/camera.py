"""The simulated camera's cost for one half-megapixel sweep, beside NumPy drawing the noise alone."""

import tempfile
import threading
import time
from collections.abc import Callable

import numpy as np

from flimctl.profile import load_profile


def cpu_s(work: Callable[[], object], repeats: int) -> float:
    """Return the median CPU time of `work`, over all threads."""
    times_s = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times_s.append(time.process_time() - began)
    return float(np.median(times_s))


def main() -> None:
    profile = load_profile("sim-widefield", {"camera": {"real_time": False}})
    with tempfile.TemporaryDirectory() as folder, profile.connect(folder) as devices:
        camera = devices["camera"]
        devices["laser"].emission.put(True)
        chance = camera.expose(camera.sweep, threading.Event()) / 255
        own_s = cpu_s(lambda: camera.expose(camera.sweep, threading.Event()), 7)
    numpy_s = cpu_s(lambda: np.random.default_rng(0).binomial(255, chance), 3)
    print("Simulated camera, 30 × 500 × 1024")
    print(f"  whole sweep       {own_s:.2f} CPU-s (target 0.3)")
    print(f"  NumPy's binomial  {numpy_s:.2f} CPU-s")


if __name__ == "__main__":
    main()
