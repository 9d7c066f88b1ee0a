"""The summed decay of an image, which shows what no single pixel can, and the bins that recorded it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.model.decays import Decays
from flimctl.model.maps import flatten_map
from flimctl.physics.detection import Detector

# Pixels are added until the sum differs this much from flat, in χ²: about a million signal photons.
_ENOUGH_CONTRAST = 1e6
_FIRST_PIXELS = 2003
_BLOCK_VALUES = 1 << 17


def delay_first(data: Decays) -> NDArray[Any]:
    """Return a view of the counts with ``delay`` first, and the other dimensions in their order."""
    return np.moveaxis(data.counts.values, data.counts.dims.index("delay"), 0)


def bad_pixels(data: Decays) -> NDArray[np.bool_]:
    """Return the calibration's bad pixels as a flattened map."""
    bad = data.calibration.bad_pixels if data.calibration else None
    return flatten_map(False if bad is None else bad, data.pixel_sizes, bool)


def _sample_decays(data: Decays, detector: Detector, pixels: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return (delay, pixel) photons of those flattened `pixels` that are usable. Pile-up stays in."""
    bad = bad_pixels(data)
    pixels = pixels[~bad[np.minimum(pixels, bad.size - 1)]]
    counts = delay_first(data)
    counts = counts if counts.ndim > 1 else counts[:, None]
    with np.errstate(over="ignore"):
        photons = np.moveaxis(counts, 0, -1)[np.unravel_index(pixels, counts.shape[1:])].T.astype(np.float32)
    if detector.is_analog:
        photons = (
            photons - detector.offset[np.minimum(pixels, detector.offset.size - 1)]
        ) * detector.per_gain
    if counts.dtype.kind == "u":
        return photons
    return photons[:, (np.isfinite(photons) & ((photons >= 0) | detector.is_analog)).all(axis=0)]


class Pool(NamedTuple):
    """The summed decays of the dimmer and of the brighter pixels, and how many are in each."""

    sums: NDArray[np.float64]
    pixels: NDArray[np.int64]

    @property
    def total(self) -> NDArray[np.float64]:
        """The sum of both."""
        return np.asarray(self.sums.sum(axis=0))


def pool_pixels(data: Decays, detector: Detector) -> Pool:
    """Sum enough usable pixels, spread over the image, to show the decay's shape."""
    delays = data.delay_ns.size
    pixels = data.counts.size // delays
    # An odd stride does not fall into step with the image's columns.
    stride = pixels // max(min(_FIRST_PIXELS, _BLOCK_VALUES // delays), 1) | 1
    pool = Pool(np.zeros((2, delays)), np.zeros(2, np.int64))
    for first in range(stride):
        decays = _sample_decays(data, detector, np.arange(first, pixels, stride))
        photons = decays.sum(axis=0)
        bright = photons > (pool.total.sum() + photons.sum()) / max(int(pool.pixels.sum()) + photons.size, 1)
        for part, members in enumerate((~bright, bright)):
            pool.sums[part] += decays[:, members].sum(axis=1)
            pool.pixels[part] += members.sum()
        if pool.total.var() * delays > _ENOUGH_CONTRAST * max(pool.total.mean(), 1):
            break
    return pool


def live_bins(
    total: NDArray[np.float64], delay_ns: NDArray[np.float64], period_ns: float
) -> NDArray[np.bool_]:
    """Return the TCSPC bins that recorded properly, given their summed counts per unit width.

    Timing electronics leave the ends of the window empty, and the bins beside them part-filled or spiked.
    """
    live = np.ones(total.size, bool)
    if total.size < 24 or not (total > 0).any():
        return live
    first, last = np.flatnonzero(total > 0)[[0, -1]]
    start, stop = 0, total.size
    window_ns, width_ns = 2 * delay_ns[-1] - delay_ns[-2] - delay_ns[0], delay_ns[-1] - delay_ns[-2]
    if 0.02 * width_ns < window_ns - period_ns < width_ns:
        # The next pulse's trigger cuts the last bin short.
        stop -= 1
    if last - first > 16:
        reach = max(4, (last - first) // 32)
        darkest = np.convolve(total[first : last + 1], np.ones(reach) / reach, "valid").min()
        # Empty bins are dead if the darkest part of the decay would have filled them.
        start = first if darkest * first > 7 else start
        stop = min(stop, last + 1) if darkest * (total.size - 1 - last) > 7 else stop
        start, stop = start + _spoiled(total[start:stop]), stop - _spoiled(total[start:stop][::-1])
    live[:start] = live[stop:] = False
    return live


def _spoiled(total: NDArray[np.float64]) -> int:
    """Return how many of the first few bins stand apart from a level stretch that follows them."""
    edge = max(3, total.size // 200)
    near, far = total[edge : 2 * edge].mean(), total[2 * edge : 3 * edge].mean()
    if abs(near - far) > 4 * np.sqrt(max(near, 1)) + 0.1 * near:
        return 0
    apart = np.abs(total[:edge] - near) > 3.5 * np.sqrt(max(near, 1)) + 0.08 * near + 2 * abs(near - far)
    return int(np.flatnonzero(apart)[-1]) + 1 if apart.any() else 0
