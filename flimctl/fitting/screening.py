"""Reading a group of pixels: their photons, and whether they are fit to analyse."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.model.status import Status
from flimctl.physics.detection import Detector, dead_share, running_sum, without_pile_up
from flimctl.vector.compiling import in_threads, inline, kernel
from flimctl.vector.functions import maximum, minimum
from flimctl.vector.lanes import (
    LANES,
    Lanes,
    Rows,
    binary_exponent,
    count,
    magnitude,
    power_of_two,
    registers,
    rows_at,
    scratch,
    splat,
    where,
)
from flimctl.vector.loading import Cube, load_map, next_group, read_ahead, store_map, store_status, tile_rows

_FULL = 1 - 1e-6

# The rows of a tally.
_PER_FRAME, _OFFSET, _PHOTONS, _LEAST, _FULLEST, _PER_PULSE, _CORRECTED, _HIGHEST = range(8)


class Image(NamedTuple):
    """Raw counts as a kernel takes them. Maps are flattened, and hold one value if all pixels share it."""

    cube: Cube
    detector: Detector
    used: NDArray[np.int32]
    unused: NDArray[np.int32]
    skipped: NDArray[np.float32]
    """The status of a pixel that is not to be analysed, else 0."""
    min_photons: float


@inline
def open_tally(image: Image, pixel: int, counts: Rows, tally: Rows) -> None:
    """Start on the group of pixels from `pixel` on."""
    tally[_PER_FRAME] = load_map(image.detector.per_frame, pixel)
    tally[_OFFSET] = load_map(image.detector.offset, pixel)
    tally[_PHOTONS] = tally[_LEAST] = tally[_FULLEST] = tally[_CORRECTED] = tally[_PER_PULSE] = 0.0
    tally[_HIGHEST] = 0.0
    if image.detector.has_dead_time:
        tally[_PER_PULSE] = load_map(image.detector.per_pulse, pixel)
        running_sum(counts, image.cube.delays, counts + image.cube.delays)


@inline
def read_photons(image: Image, pixel: int, counts: Rows, delay: int, tally: Rows) -> Lanes:
    """Return the photons behind one used delay's record, without pile-up or dead time."""
    read_ahead(image.cube, pixel, delay)
    detector, recorded = image.detector, counts[delay]
    tally[_HIGHEST] = maximum(tally[_HIGHEST], recorded)
    if detector.is_analog:
        recorded = (recorded - tally[_OFFSET]) * detector.per_gain
    tally[_PHOTONS] += recorded
    tally[_LEAST] = minimum(tally[_LEAST], recorded)
    if detector.has_dead_time:
        dead = dead_share(detector, counts, counts + image.cube.delays, delay) * tally[_PER_PULSE]
        tally[_FULLEST] = maximum(tally[_FULLEST], dead)
        recorded /= maximum(1.0 - dead, 1e-3)
        tally[_CORRECTED] += recorded
    if not detector.piles_up:
        return recorded
    per_frame = tally[_PER_FRAME] * detector.frame_scale[delay]
    tally[_FULLEST] = maximum(tally[_FULLEST], recorded * per_frame)
    return without_pile_up(recorded, per_frame)


@inline
def live_share(image: Image, tally: Rows) -> Lanes:
    """Return the share of the photons that dead time did not take."""
    return tally[_PHOTONS] / tally[_CORRECTED] if image.detector.has_dead_time else splat(1.0)


@inline
def close_tally(image: Image, pixel: int, counts: Rows, tally: Rows, tolerated: float) -> tuple[Lanes, Lanes]:
    """Return the photons at all delays, and a status. The share `tolerated` of gates may be saturated."""
    detector = image.detector
    status = where(tally[_PHOTONS] < max(image.min_photons, 1e-9), Status.TOO_DIM.value, Status.GOOD.value)
    if count(tally[_FULLEST] > _FULL):
        saturated = splat(0.0)
        for k in range(image.used.size):
            delay = image.used[k]
            saturated += where(
                counts[delay] * tally[_PER_FRAME] * detector.frame_scale[delay] > _FULL, 1.0, 0.0
            )
        status = where(saturated > tolerated * image.used.size, Status.SATURATED.value, status)
    if not detector.piles_up:
        status = where(_clipped(image, counts, tally[_HIGHEST]) > 0.0, Status.SATURATED.value, status)
    invalid = ~(magnitude(tally[_PHOTONS]) < 1e30) | (tally[_FULLEST] > 1 / _FULL)
    if not detector.is_analog:
        invalid |= tally[_LEAST] < 0.0
    skipped = load_map(image.skipped, pixel)
    status = where(skipped > 0.0, skipped, where(invalid, Status.INVALID.value, status))
    photons = tally[_PHOTONS]
    for k in range(image.unused.size):
        photons += (counts[image.unused[k]] - tally[_OFFSET]) * detector.per_gain
    return photons, status


@inline
def _clipped(image: Image, counts: Rows, highest: Lanes) -> Lanes:
    """Return 1 where a decay's top is flat at 2ⁿ − 1, the ceiling of a counter or a camera of n ≥ 8 bits."""
    at_ceiling = (highest >= 255.0) & (power_of_two(binary_exponent(highest + 1.0)) - 1.0 == highest)
    ties = splat(0.0)
    if count(at_ceiling):
        for k in range(image.used.size):
            ties += where(at_ceiling & (counts[image.used[k]] == highest), 1.0, 0.0)
    # Small counts tie by chance more often.
    return where(ties >= where(highest < 4095.0, 4.0, 2.0), 1.0, 0.0)


def screen(image: Image, pixels: int, tolerated: float) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return flattened maps of what `close_tally` finds."""
    photons, statuses = np.empty(pixels, np.float32), np.empty(pixels, np.uint8)

    def work(start: int, stop: int) -> None:
        _screen(image, tolerated, start, stop, scratch(tile_rows(image.cube.delays)), photons, statuses)

    in_threads(work, pixels, 32768)
    return photons, statuses


@kernel
def _screen(
    image: Image,
    tolerated: float,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    photons: NDArray[np.float32],
    statuses: NDArray[np.uint8],
) -> None:
    tally = registers()
    for pixel in range(start, stop, LANES):
        counts = next_group(image.cube, pixel, start, stop, rows_at(memory.ctypes.data))
        open_tally(image, pixel, counts, tally)
        for k in range(image.used.size):
            read_photons(image, pixel, counts, image.used[k], tally)
        recorded, status = close_tally(image, pixel, counts, tally, tolerated)
        store_map(photons, pixel, recorded)
        store_status(statuses, pixel, status)
