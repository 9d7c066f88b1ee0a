"""The simulated camera's cost for one half-megapixel sweep, beside NumPy drawing the noise alone."""

import tempfile
import threading

import numpy as np

from benchmarks.timing import best_seconds
from flimctl.profile import load_profile


def main() -> None:
    profile = load_profile("sim-widefield", {"camera": {"real_time": False}})
    with tempfile.TemporaryDirectory() as folder, profile.connect(folder) as devices:
        camera = devices["camera"]
        devices["laser"].emission.put(True)
        chance = camera.expose(camera.sweep, threading.Event()) / 255
        _, own_s = best_seconds(lambda: camera.expose(camera.sweep, threading.Event()), 7)
    _, numpy_s = best_seconds(lambda: np.random.default_rng(0).binomial(255, chance), 3)
    print("Simulated camera, 30 × 500 × 1024")
    print(f"  whole sweep       {own_s:.2f} CPU-s (target 0.3)")
    print(f"  NumPy's binomial  {numpy_s:.2f} CPU-s")


if __name__ == "__main__":
    main()
