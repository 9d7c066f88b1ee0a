"""How every benchmark takes a time, and the memory."""

import resource
import time
from collections.abc import Callable
from unittest.mock import patch

import numba
import numpy as np


def best_seconds(work: Callable[[], object], repeats: int = 5) -> tuple[float, float]:
    """Return the least wall time and the least processor time of several calls."""
    times = []
    for _ in range(repeats):
        wall, processor = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    wall, processor = np.min(times, axis=0)
    return wall, processor


def one_thread_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """Return the least wall time with flimctl held to one thread."""
    with patch.object(numba.config, "NUMBA_NUM_THREADS", 1):
        return best_seconds(work, repeats)[0]


def peak_gb() -> float:
    """Return the most memory that this process has held, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
