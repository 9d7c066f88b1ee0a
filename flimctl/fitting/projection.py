"""Weighted sums along the delay axis, read in place."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimctl.fitting.screening import Image, open_tally, read_photons
from flimctl.fitting.setup import Setup
from flimctl.vector.compiling import in_threads, kernel
from flimctl.vector.lanes import LANES, lowest, registers, rows_at, scratch, splat
from flimctl.vector.loading import next_group, store_map, tile_rows


def weighted_sum(setup: Setup, weights: ArrayLike) -> NDArray[np.float32]:
    """Return a flattened map of the sum of weight × photons, without pile-up, over the used delays."""
    image, sums = setup.image, np.empty(setup.pixels, np.float32)
    factors = np.full(image.used.size, weights, np.float32)

    def work(start: int, stop: int) -> None:
        _weighted_sum(image, factors, start, stop, scratch(tile_rows(image.cube.delays)), sums)

    in_threads(work, setup.pixels, 32768)
    return sums


def photons_by_delay(setup: Setup) -> NDArray[np.float32]:
    """Return the photons of a single decay at each used delay, without pile-up or dead time."""
    photons = np.empty(setup.image.used.size, np.float32)
    _photons_by_delay(setup.image, scratch(tile_rows(setup.image.cube.delays)), photons)
    return photons


@kernel
def _photons_by_delay(image: Image, memory: NDArray[np.float32], photons: NDArray[np.float32]) -> None:
    tally = registers()
    counts = next_group(image.cube, 0, 0, 1, rows_at(memory.ctypes.data))
    open_tally(image, 0, counts, tally)
    for k in range(photons.size):
        photons[k] = lowest(read_photons(image, 0, counts, image.used[k], tally))


@kernel
def _weighted_sum(
    image: Image,
    weights: NDArray[np.float32],
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    sums: NDArray[np.float32],
) -> None:
    tally = registers()
    for pixel in range(start, stop, LANES):
        counts = next_group(image.cube, pixel, start, stop, rows_at(memory.ctypes.data))
        open_tally(image, pixel, counts, tally)
        total = splat(0.0)
        for k in range(weights.size):
            total += weights[k] * read_photons(image, pixel, counts, image.used[k], tally)
        store_map(sums, pixel, total)
