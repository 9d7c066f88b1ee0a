"""Software autofocus: quick images at a few heights, and the height at which they are sharpest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator
from numpy.typing import NDArray

from flimctl.model.devices import Settable
from flimctl.model.peaks import summit
from flimctl.plans.events import awaited

PLANES = 7
# Over a specimen, the sharpest image stands this far above the dullest, and this far above noise.
_CONTRAST, _BEYOND_NOISE_SD = 0.1, 8.0


class Focusing:
    """Looks `reach_um` above and below each site, and follows what the last one needed.

    Attributes
    ----------
    lift_um
        How far above its expected height the latest site was sharpest.
    """

    def __init__(self, detector: Any, focus: Settable, reach_um: float | None) -> None:
        self._detector, self._focus, self._reach_um = detector, focus, reach_um or 0.0
        self.lift_um = 0.0

    def check_travel(self, heights_um: Sequence[float], planes_um: Sequence[float]) -> None:
        """Refuse sites whose search or stack could go beyond the travel."""
        self._focus.check_value(float(min(heights_um) - 2 * self._reach_um + min(planes_um)))
        self._focus.check_value(float(max(heights_um) + 2 * self._reach_um + max(planes_um)))

    def search(self, height_um: float) -> MsgGenerator[None]:
        """Find `lift_um` for a site that is expected at this height."""
        if reach_um := self._reach_um:
            middle_um = height_um + min(max(self.lift_um, -reach_um), reach_um)
            if (
                sharpest_um := (yield from _sharpest(self._detector, self._focus, middle_um, reach_um))
            ) is not None:
                self.lift_um = sharpest_um - height_um


def _sharpest(
    detector: Any, focus: Settable, middle_um: float, reach_um: float
) -> MsgGenerator[float | None]:
    """Return the sharpest height within `reach_um` of `middle_um`, or None if the field shows nothing."""
    heights_um, images = np.linspace(middle_um - reach_um, middle_um + reach_um, PLANES), []
    for z_um in heights_um.tolist():
        yield from bps.checkpoint()
        yield from bps.mv(focus, z_um)
        yield from awaited(bps.trigger, detector.snapshot)
        images.append(detector.snapshot.image)
    yield from bps.checkpoint()
    # A plan that is only being inspected gets no images.
    if any(image is None for image in images):
        return None
    scores = [sharpness(image) for image in images]
    sharpest = images[np.argmax(scores)]
    stands_out = max(scores) > min(scores) * (1 + _CONTRAST + _BEYOND_NOISE_SD / sharpest.size**0.5)
    return _peak(heights_um, scores) if stands_out and _has_structure(sharpest) else None


def _has_structure(image: NDArray[Any]) -> bool:
    """Return whether neighbouring pixels agree more than those of noise do."""
    above = np.where(image > np.median(image), 1.0, 0.0)
    above -= above.mean()
    return bool((above[:, 1:] * above[:, :-1]).sum() > _BEYOND_NOISE_SD * above.var() * above.size**0.5)


def sharpness(image: NDArray[Any]) -> float:
    """Return the mean squared slope of an image."""
    from scipy import ndimage

    # The median takes out hot pixels, and the Gaussian most of the shot noise.
    smooth = ndimage.gaussian_filter(ndimage.median_filter(image.astype(np.float32), 3), 1.0)
    return float(sum(np.sum(np.diff(smooth, axis=axis) ** 2, dtype=float) for axis in (0, 1)) / image.size)


def _peak(heights_um: NDArray[np.float64], scores: Sequence[float]) -> float:
    best = int(np.argmax(scores))
    # Sharpness falls like a Lorentzian, whose inverse is a parabola.
    return float(
        heights_um[best] + np.diff(heights_um)[0] * summit(-max(scores) / (np.array(scores) + 1e-30), best)
    )
