"""From lifetimes and photons to colours."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray

type Limits = tuple[float, float]

# Perceptually uniform. Its darkest part is left out, because darkness stands for few photons.
COLOURS = ListedColormap(colormaps["plasma"](np.linspace(0.08, 1, 256)), "lifetime")
NO_ANSWER_GREY = 0.4
GAMMA = 0.55
_SAMPLE = 50_000


def _sample(values: NDArray[np.floating]) -> NDArray[np.floating]:
    # An odd stride does not fall into step with an image's columns.
    return values[:: values.size // _SAMPLE | 1]


def usual_limits(values: NDArray[np.floating], light: NDArray[np.floating]) -> Limits:
    """Return the range that holds all but a hundredth of the photons at each end."""
    known = np.isfinite(values)
    if not known.any():
        return 0.0, 1.0
    weights = np.nan_to_num(_sample(light[known]).astype(float)).clip(min=1e-9)
    low, high = np.quantile(_sample(values[known]), [0.01, 0.99], weights=weights, method="inverted_cdf")
    margin = 0.02 * max(abs(low), abs(high)) or 0.5
    return float(low - margin), float(high + margin)


def full_light(light: NDArray[np.floating]) -> float:
    """Return the photons at which a pixel is shown at full brightness."""
    lit = _sample(light[light > 0])
    return float(np.quantile(lit, 0.98)) if lit.size else 1.0


def shaded(values: NDArray[np.floating], light: NDArray[np.floating], limits: Limits) -> NDArray[np.uint8]:
    """Return an RGB image whose colour is `values` and whose brightness is `light`. NaN is grey."""
    position = (values - limits[0]) / (limits[1] - limits[0])
    colours = COLOURS.with_extremes(bad=str(NO_ANSWER_GREY))(position, bytes=True)[..., :3]
    brightness = (np.nan_to_num(light) / full_light(light)).clip(0, 1) ** GAMMA
    return np.asarray(colours * brightness[..., None], np.uint8)
