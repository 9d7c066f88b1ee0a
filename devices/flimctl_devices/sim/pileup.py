"""Exact draws of Binomial(frames, 1 − exp(−μ/frames)), several times faster than NumPy's.

Photons that land on frames form a Poisson process, which can be split. The count for the tabulated
level just below μ comes from inverting its distribution. The little light that remains is then followed
photon by photon, and usually has none.
"""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# Level k stands for (k / _LEVELS_PER_ROOT)² photons, so the remainder is a fixed share of the noise.
_LEVELS_PER_ROOT = 64
_GUIDE_BITS = 8
_SPAN = 2.0**32


def add_counts(
    counts: NDArray[Any], photons: NDArray[np.float32], frames: int, rng: np.random.Generator
) -> None:
    """Add to contiguous `counts` what a SPAD records in `frames` frames when it expects `photons`."""
    _add_counts(
        counts.reshape(-1), photons.reshape(-1), frames, *_tables(frames), rng.integers(2**64, dtype="u8")
    )


@cache
def _tables(frames: int) -> tuple[NDArray[np.uint32], NDArray[np.uint16]]:
    """Return each level's cumulative distribution in 32 bits, and where to start searching it."""
    # Beyond 12 photons a frame hardly any frame is empty.
    levels = np.arange(1, int(_LEVELS_PER_ROOT * math.sqrt(12 * frames)))[:, None]
    per_frame = (levels / _LEVELS_PER_ROOT) ** 2 / frames
    hits = np.arange(frames + 1)
    log_ways = np.append(0, np.cumsum(np.log((frames - hits[:-1]) / hits[1:])))
    chance = np.exp(log_ways + hits * np.log(-np.expm1(-per_frame)) - (frames - hits) * per_frame)
    cumulative = np.vstack([np.ones(frames + 1), np.cumsum(chance, axis=1)])
    cumulative[:, -1] = 1
    limits = np.minimum(np.rint(cumulative * _SPAN), _SPAN - 1).astype(np.uint32)
    starts = np.arange(2**_GUIDE_BITS, dtype=np.uint32) << (32 - _GUIDE_BITS)
    return limits, np.array([np.searchsorted(row, starts, side="right") for row in limits], np.uint16)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _mixed(state: np.uint64) -> np.uint64:
    """Return 64 random bits from a counter: SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _add_counts(
    counts: NDArray[Any],
    photons: NDArray[np.float32],
    frames: int,
    limits: NDArray[np.uint32],
    guide: NDArray[np.uint16],
    state: np.uint64,
) -> None:
    step = np.uint64(0x9E3779B97F4A7C15)
    for at in range(counts.size):
        expected = max(np.float64(photons[at]), 0.0)
        level = np.uint64(min(math.sqrt(expected) * _LEVELS_PER_ROOT, len(limits) - 1.0))
        state += step
        bits = _mixed(state)
        draw = min(bits >> np.uint64(32), np.uint64(2**32 - 2))
        hits = np.uint64(guide[level, draw >> np.uint64(32 - _GUIDE_BITS)])
        while draw >= limits[level, hits]:
            hits += np.uint64(1)
        left = expected - (level / _LEVELS_PER_ROOT) ** 2
        uniform = np.int64(bits & np.uint64(2**32 - 1)) / _SPAN
        # The wait until an empty frame is hit is at least `uniform`, which saves most logarithms.
        while uniform < left and np.int64(hits) < frames:
            left += math.log1p(-uniform) * frames / (frames - np.int64(hits))
            if left <= 0:
                break
            hits += np.uint64(1)
            state += step
            uniform = np.int64(_mixed(state) >> np.uint64(32)) / _SPAN
        counts[at] += hits
