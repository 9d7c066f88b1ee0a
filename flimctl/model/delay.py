"""The ``delay`` axis: a TCSPC bin's left edge or a gate's position, in ns."""

from typing import Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError

type Kind = Literal["gated", "tcspc"]

MAX_DELAYS = 1 << 17


def check_delays(owner: str, counts: object) -> None:
    """Refuse anything but a DataArray of numbers with a usable ``delay`` coordinate."""
    if not isinstance(counts, xr.DataArray) or "delay" not in counts.dims or "delay" not in counts.coords:
        raise InputError(
            f"{owner} must be an xarray.DataArray with a 'delay' dimension and coordinate in ns, such as "
            "xarray.DataArray(array, dims=('y', 'x', 'delay'), coords={'delay': delays_ns})."
        )
    if counts.dtype.kind not in "uif" or counts.size == 0:
        raise InputError(f"{owner} must hold real numbers, but it has {counts.size} of type {counts.dtype}.")
    delay = counts.coords.variables["delay"]
    if delay.dtype.kind not in "uif" or not np.isfinite(delay.values).all():
        raise InputError(f"{owner} has a 'delay' coordinate that is not all finite numbers. Give it in ns.")
    if (unit := delay.attrs.get("units", "ns")) != "ns":
        raise InputError(f"{owner} has its 'delay' coordinate in {unit!r}. Convert it to ns.")
    if delay.size > MAX_DELAYS:
        raise InputError(
            f"{owner} has {delay.size} delays, over the limit of {MAX_DELAYS}. Sum adjacent bins."
        )


def bin_widths_ns(left_edges_ns: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the widths of TCSPC bins: each reaches to the next, and the last repeats the one before."""
    widths_ns = np.diff(left_edges_ns)
    if widths_ns.size == 0 or (widths_ns <= 0).any():
        raise InputError("TCSPC data needs two or more bins in rising order of delay. Use .sortby('delay').")
    return np.append(widths_ns, widths_ns[-1])
