"""A Gaussian or measured response as a function of delay, for every pixel that has its own."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.model.delay import bin_widths_ns
from flimctl.model.maps import Map, flatten_map
from flimctl.model.response import GaussianResponse, MeasuredResponse

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Profile:
    """What one laser pulse gives when the lifetime is zero."""

    at: Callable[[Floats, slice], Floats]
    """Values (pixels or 1, delays) for delays in ns and a slice of the pixels."""
    begin_ns: float
    end_ns: float
    pixels: int

    def transform(self, omega_per_ns: float) -> NDArray[np.complex64]:
        """Return the integral of the profile times exp(iω delay), for each pixel."""
        delay_ns, step_ns = np.linspace(
            self.begin_ns, self.end_ns, 2048 if self.pixels == 1 else 512, retstep=True
        )
        wave = np.exp(1j * omega_per_ns * delay_ns) * step_ns
        blocks = (self.at(delay_ns, slice(start, start + 256)) for start in range(0, self.pixels, 256))
        return np.concatenate([np.einsum("pk,k->p", block, wave) for block in blocks], dtype=np.complex64)

    def periodic(self, delay_ns: Floats, period_ns: float, pixels: slice) -> Floats:
        """Return the sum over all pulses."""
        values = np.zeros((len(range(self.pixels)[pixels]) if self.pixels > 1 else 1, delay_ns.size))
        first = int(np.ceil((delay_ns.min() - self.end_ns) / period_ns))
        for pulse in range(first, int((delay_ns.max() - self.begin_ns) // period_ns) + 1):
            own_ns = delay_ns - pulse * period_ns
            inside = (own_ns >= self.begin_ns) & (own_ns <= self.end_ns)
            values[:, inside] += self.at(own_ns[inside], pixels)
        return values


def known(name: str, value: Map | None) -> Map:
    """Return a response's parameter, or refuse one that is still to be fitted."""
    if value is None:
        raise InputError(f"The response's {name} is None. Give a value for it.")
    return value


def profile(
    response: GaussianResponse | MeasuredResponse,
    box_ns: float,
    period_ns: float,
    sizes: Mapping[Hashable, int],
) -> Profile:
    """Return the response as a TCSPC bin of `box_ns` sees it, or as a gate if that is 0."""
    if isinstance(response, GaussianResponse):
        return _gaussian(response, box_ns, sizes)
    return _measured(response, box_ns, period_ns, sizes)


def _column(values: Floats, pixels: slice) -> Floats:
    return (values[pixels] if values.size > 1 else values)[:, None]


def _gaussian(response: GaussianResponse, box_ns: float, sizes: Mapping[Hashable, int]) -> Profile:
    from scipy.special import ndtr

    center_ns = flatten_map(known("center_ns", response.center_ns), sizes, np.float64)
    sigma_ns = flatten_map(known("sigma_ns", response.sigma_ns), sizes, np.float64)

    def at(delay_ns: Floats, pixels: slice) -> Floats:
        offset_ns, spread_ns = delay_ns - _column(center_ns, pixels), _column(sigma_ns, pixels)
        return np.asarray(ndtr((offset_ns + box_ns) / spread_ns) - ndtr(offset_ns / spread_ns))

    begin_ns, end_ns = np.nanmin(center_ns - 6 * sigma_ns) - box_ns, np.nanmax(center_ns + 6 * sigma_ns)
    return Profile(at, begin_ns, end_ns, max(center_ns.size, sigma_ns.size))


def _measured(
    response: MeasuredResponse, box_ns: float, period_ns: float, sizes: Mapping[Hashable, int]
) -> Profile:
    from scipy.interpolate import PchipInterpolator

    counts = (
        response.counts
        if response.counts.indexes["delay"].is_monotonic_increasing
        else response.counts.sortby("delay")
    )
    delay_ns = counts["delay"].values.astype(np.float64)
    # A second period would hold the same pulse again.
    width_ns = bin_widths_ns(delay_ns)
    once = delay_ns + width_ns / 2 < delay_ns[0] + period_ns
    signal = counts - known("floor", response.floor)
    spread = signal.variable.set_dims({**sizes, "delay": delay_ns.size}) if signal.ndim > 1 else signal
    records = spread.values.reshape(-1, delay_ns.size)
    shift_ns = flatten_map(known("shift_ns", response.shift_ns), sizes, np.float64)
    knot_ns = np.append(delay_ns[once], (delay_ns + width_ns)[once][-1]) if box_ns else delay_ns[once]

    def at(wanted_ns: Floats, pixels: slice) -> Floats:
        record = (records[pixels] if len(records) > 1 else records)[:, once].astype(np.float64)
        # For TCSPC, interpolating the running sum keeps the response's area on any grid.
        values = np.cumulative_sum(record, axis=1, include_initial=True) if box_ns else record
        with np.errstate(invalid="ignore"):
            values = np.nan_to_num(values / values.max(axis=1, keepdims=True))
        cubic = PchipInterpolator(knot_ns, values, axis=1).c

        def interpolate(x_ns: Floats) -> Floats:
            x_ns = x_ns.clip(knot_ns[0], knot_ns[-1])
            piece = (np.searchsorted(knot_ns, x_ns) - 1).clip(min=0)
            a, b, c, d = cubic[:, piece, np.arange(len(record))[:, None]]
            u_ns = x_ns - knot_ns[piece]
            return np.asarray(((a * u_ns + b) * u_ns + c) * u_ns + d)

        own_ns = wanted_ns - _column(shift_ns, pixels)
        if box_ns:
            return interpolate(own_ns + box_ns) - interpolate(own_ns)
        return np.where((own_ns >= knot_ns[0]) & (own_ns <= knot_ns[-1]), interpolate(own_ns), 0)

    lit = np.flatnonzero(records[:, once].any(axis=0))
    if lit.size == 0:
        raise InputError("Nothing of the response rises above its floor. Check `floor`, and the file.")
    begin_ns = knot_ns[max(lit[0] - 1, 0)] + np.nanmin(shift_ns) - box_ns
    end_ns = knot_ns[min(lit[-1] + 1, knot_ns.size - 1)] + np.nanmax(shift_ns)
    return Profile(at, begin_ns, end_ns, max(len(records), shift_ns.size))
