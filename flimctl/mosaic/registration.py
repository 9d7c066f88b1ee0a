"""How two neighbouring tiles lie to one another, by the normalised cross-correlation of their overlap."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.feature import match_template

from flimctl.model.peaks import summit

type Image = NDArray[np.float32]
type Pair = NDArray[Any]

THINNEST_PX = 4
_FINE_REACH_PX, _FINE_STEPS = 2, 4
# Smoothing leaves about one independent value in this many pixels.
_GRAIN_PX = 25
_LEAST_CORRELATION, _LEAST_SCORE, _CERTAIN_CORRELATION = 0.25, 4.5, 0.8


class Match(NamedTuple):
    """Where the second tile's first pixel lies in the first tile, and how well they then agree."""

    offset_px: Pair
    correlation: float
    pixels: int

    @property
    def score(self) -> float:
        """The correlation in deviations of that of noise."""
        return self.correlation * math.sqrt(self.pixels / _GRAIN_PX)


def register(first: Image, second: Image, expected_px: Pair, reach_px: int) -> Match | None:
    """Return the match within `reach_px` of the expected offset, or None if the overlap shows nothing."""
    size, expected = np.array(first.shape), np.rint(expected_px).astype(int)
    starts = (expected - reach_px).clip(min=0), (-expected - reach_px).clip(min=0)
    first = _texture(_part(first, starts[0], size + expected + reach_px))
    second = _texture(_part(second, starts[1], size - expected + reach_px))
    cropped_by, best = starts[0] - starts[1], None
    # A thick template is surer, but only a thin one fits if the tiles overlap less than expected.
    for thickness_px in ((size - abs(expected)) // 2, np.full(2, THINNEST_PX)):
        rough = _search(first, second, expected - cropped_by, reach_px, thickness_px)
        match = rough and _refined(first, second, rough)
        if match and match.score > (best.score if best else _LEAST_SCORE):
            best = match
        if best and best.correlation > _CERTAIN_CORRELATION:
            break
    if best is None or best.correlation < _LEAST_CORRELATION:
        return None
    return best._replace(offset_px=best.offset_px + cropped_by)


def _part(image: Image, start: Pair, stop: Pair) -> Image:
    return image[start[0] : stop[0], start[1] : stop[1]]


def _texture(image: Image) -> Image:
    """Return an image without its hot pixels, most of its noise, and its shading."""
    known = np.isfinite(image)
    image = np.where(known, image, np.median(image[known]) if known.any() else np.float32(0))
    even_noise = np.sqrt(ndimage.median_filter(image, 3).clip(min=0))
    return ndimage.gaussian_filter(even_noise, 1.0) - ndimage.uniform_filter(even_noise, 15)


def _refined(first: Image, second: Image, rough: Match) -> Match | None:
    """Climb to the best match of the whole overlap."""
    offset_px = rough.offset_px
    for _ in range(_FINE_STEPS):
        start = np.rint(offset_px).astype(int)
        match = _search(first, second, start, _FINE_REACH_PX, np.full(2, 2))
        if match is None or (abs(match.offset_px - start) < _FINE_REACH_PX - 0.5).all():
            return match
        offset_px = match.offset_px
    return None


def _search(first: Image, second: Image, around: Pair, reach_px: int, thickness_px: Pair) -> Match | None:
    """Slide the part of `second` that stays within `first`, or else its edge of this thickness."""
    low = (reach_px - around).clip(min=0)
    high = np.minimum(second.shape, first.shape - around - reach_px)
    too_thin, edge = (
        high - low < thickness_px,
        np.where(around > 0, 0, second.shape - thickness_px).clip(min=0),
    )
    low, high = np.where(too_thin, edge, low), np.where(too_thin, edge + thickness_px, high)
    corner = (low + around - reach_px).clip(min=0)
    template, window = _part(second, low, high), _part(first, corner, (high + around + reach_px).clip(min=0))
    if not (template.size and np.less_equal(template.shape, window.shape).all() and np.ptp(template) > 0):
        return None
    correlation = match_template(window.astype(float), template.astype(float))
    peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
    fraction = [summit(correlation[:, peak[1]], peak[0]), summit(correlation[peak[0]], peak[1])]
    return Match(corner + peak - low + fraction, float(correlation.max()), template.size)
