"""The threshold of the gated SPAD paper's recipe."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.api import Setup, flatten_map, weighted_sum

# The paper's sensor counts less towards its left edge.
_LEFT_PHOTONS, _RIGHT_PHOTONS = 50, 1300


def below_sliding_threshold(setup: Setup) -> NDArray[np.bool_]:
    """Return the pixels whose total is too low, after pile-up correction and background subtraction.

    The background is the mean of the gates before the response begins.
    """
    delay_ns, sizes = setup.data.delay_ns[setup.used], setup.data.pixel_sizes
    early = delay_ns <= max(setup.response_span_ns[0], delay_ns.min())
    signal = weighted_sum(setup, 1 - early * (early.size / early.sum()))
    threshold = xr.DataArray(np.linspace(_LEFT_PHOTONS, _RIGHT_PHOTONS, sizes.get("x", 1)), dims="x")
    return signal < flatten_map(threshold if "x" in sizes else _LEFT_PHOTONS, sizes)
