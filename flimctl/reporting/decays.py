"""The decays of one image as the page holds them: in the finest squares of pixels that there is room for."""

import math
from typing import Any

import numpy as np

from flimctl.plots.curves import MOST_BINS, Curves, Fitted
from flimctl.plots.layers import factor_for
from flimctl.plots.measured import Measured
from flimctl.reporting.packing import pack, pack_model, pack_rounded, size_of

_USUAL_CHARACTERS_PER_COUNT = 2.0
_NUMBERS_PER_DECAY = 3
_BLOCK_VALUES = 1 << 22


def packed_decays(measured: Measured, characters: float) -> dict[str, Any]:
    """Return counts, fitted curves and what their residuals need, in about this much text at most."""
    values = min(measured.data.delay_ns.size, MOST_BINS) + _NUMBERS_PER_DECAY
    step = max(round(measured.step), 1)
    factor = factor_for(measured.shape, max(characters / _USUAL_CHARACTERS_PER_COUNT / values, 1))
    while True:
        binning = step * math.ceil(factor * min(measured.step, 1))
        fitted = measured.fitted(binning)
        packed = _packed(fitted) | {
            "binning": binning,
            "field": measured.data_shape,
            "own_fit": measured.has_own_fit,
        }
        if (excess := size_of(packed) / characters) <= 1 or fitted.setup.pixels == 1:
            return packed
        factor = math.ceil(factor * math.sqrt(excess))


def _packed(fitted: Fitted) -> dict[str, Any]:
    pixels, block = fitted.setup.pixels, max(_BLOCK_VALUES // fitted.setup.used.size, 1)
    curves = Curves.joined([fitted.curves(at, min(at + block, pixels)) for at in range(0, pixels, block)])
    model, model_step = pack_model(curves)
    return {
        "shape": fitted.shape,
        "delay_ns": pack(curves.delay_ns),
        "used": pack(curves.used),
        "counts": pack(curves.counts),
        "model": model,
        "model_step": model_step,
        "floor": pack(_one_if_even(curves.floor)),
        "gain": curves.gain,
        "per_frame": pack(_one_if_even(curves.per_frame)),
        "frame_scale": pack(curves.frame_scale),
        "numbers": {
            name: pack_rounded(values, 13 if name.startswith("tau") and "sd" not in name else 8)
            for name, values in fitted.numbers().items()
        },
    }


def _one_if_even(values: np.ndarray) -> np.ndarray:
    return values[:1] if (values == values[0]).all() else values
