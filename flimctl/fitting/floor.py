"""Removing a measured response's own background."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flimctl.model.response import MeasuredResponse


def without_floor(response: MeasuredResponse) -> MeasuredResponse:
    """Return the response with its floor subtracted, and zero wherever it shows nothing but that floor.

    Clipping the difference at zero everywhere would leave half of the floor's noise as a pedestal.
    """
    if isinstance(response.floor, int | float) and response.floor == 0:
        return response
    from scipy.ndimage import maximum_filter1d, uniform_filter1d

    counts = response.counts.transpose(..., "delay")
    values = counts.values.astype(np.float64)
    if response.floor is None:
        floor = _floor(values)
    else:
        floor = (0 * counts.isel(delay=[0]) + response.floor).transpose(*counts.dims).values
    reach = max(3, values.shape[-1] // 200) | 1
    excess = uniform_filter1d(values, reach, mode="wrap") - floor
    lit = maximum_filter1d(excess > 4.5 * np.sqrt(np.maximum(floor, 0) / reach), 2 * reach + 1, mode="wrap")
    return replace(response, counts=counts.copy(data=np.where(lit, values - floor, 0).clip(min=0)), floor=0.0)


def without_echoes(response: MeasuredResponse) -> MeasuredResponse:
    """Return a response that has lost its floor, with nothing but the stretch around its peak."""
    from scipy.ndimage import label

    counts = response.counts
    outline = counts.sum([dim for dim in counts.dims if dim != "delay"]).values
    stretch = label(outline > 0)[0]
    main = stretch == stretch[outline.argmax()]
    if main[0] or main[-1]:
        # The pulse wraps around the window.
        main |= (stretch > 0) & np.isin(stretch, stretch[[0, -1]])
    return replace(response, counts=counts.where(counts["delay"].copy(data=main), 0))


def _floor(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the level of the quiet stretches of each record, between its dead ends."""
    lit = np.flatnonzero(values.reshape(-1, values.shape[-1]).any(axis=0))
    inner = values[..., lit[0] : lit[-1] + 1]
    stretches = min(24, inner.shape[-1] // 2)
    # Light in a small part of the window only is a pulse with no floor at all.
    if inner.shape[-1] < 0.5 * values.shape[-1] or stretches < 4:
        return np.zeros((*values.shape[:-1], 1))
    length = inner.shape[-1] // stretches
    levels = inner[..., : stretches * length].reshape(*inner.shape[:-1], stretches, length).mean(axis=-1)
    # A wide gate can fill most of the record, so start from a low quantile.
    low = np.quantile(levels, 0.15, axis=-1, keepdims=True, method="lower")
    quiet = levels <= low + 4 * np.sqrt(np.maximum(low, 0) / length)
    return np.asarray(levels.mean(axis=-1, where=quiet, keepdims=True))
