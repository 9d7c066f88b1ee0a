"""When a species' photons arrive: a table of the forward model over lifetime and offset, in a few bins."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.api import GaussianResponse, InputError, MeasuredResponse, Setup, expected_counts
from flimctl.api import vector as v
from flimctl_bnp.products import Matrix, zeros

BINS = 64
SHORTEST_NS, LONGEST_NS = 0.03, 40.0
_LOG_TAU_STEP = 0.06
# The offset is counted in deviations of its prior, which is this share of the response's span.
_OFFSET_SD_SPANS = 0.03
MAX_OFFSET, _OFFSET_STEP = 5.0, 0.5
_LEAST_SHARE = 1e-9


class Arrivals(NamedTuple):
    """Shares of a species' photons in each bin. Unneeded bins are left over at the end."""

    table: Matrix
    """(ln τ, offset, bin)"""
    flat: Matrix
    """The shares of a background."""


class Timing(NamedTuple):
    """The table, and what it was made from."""

    arrivals: Arrivals
    first_of_bin: NDArray[np.intp]
    """Where each bin begins among the used delays."""
    offset_sd_ns: float
    """0 if the response's position is known."""

    def curves(self, tau_ns: NDArray[np.float64], offset: float) -> NDArray[np.float64]:
        """Return (lifetime, bin)."""
        rows = zeros(len(tau_ns), 3, BINS)
        _interpolate_each(self.arrivals, np.log(np.clip(tau_ns, SHORTEST_NS, LONGEST_NS)), offset, rows)
        return rows[:, 0].astype(np.float64)


def timing(setup: Setup) -> Timing:
    """Tabulate the decays of an image whose pixels share one response."""
    response, data = setup.response, setup.data
    if setup.model.has_pixel_tables or not isinstance(response, GaussianResponse | MeasuredResponse):
        raise InputError("bnp needs one response for all pixels. Give numbers in place of its maps.")
    position = "center_ns" if isinstance(response, GaussianResponse) else "shift_ns"
    offset_sd_ns = _OFFSET_SD_SPANS * float(np.ptp(setup.response_span_ns)) * (position in setup.unknown)
    steps = math.ceil(math.log(LONGEST_NS / SHORTEST_NS) / _LOG_TAU_STEP)
    tau_ns = xr.DataArray(SHORTEST_NS * np.exp(_LOG_TAU_STEP * np.arange(-1, steps + 3)), dims="x")

    def shares(offset_ns: float) -> NDArray[np.float64]:
        moved = replace(response, **{position: getattr(response, position) + offset_ns})
        curves = expected_counts(data.delay_ns, period_ns=data.period_ns, response=moved, tau_ns=tau_ns)
        return _normalised(curves.values.T[:, setup.used].clip(min=0).astype(np.float64))

    # Bins are narrow where the light is, so that a sharp rise keeps its information.
    weight = np.cbrt(shares(0.0)[(tau_ns > 0.1) & (tau_ns < 8)].mean(axis=0) + _LEAST_SHARE)
    place = (weight.cumsum() - weight) / weight.sum() * BINS if weight.size > BINS else np.arange(weight.size)
    first_of_bin = np.unique(place.astype(int), return_index=True)[1]

    def binned(values: NDArray[np.floating]) -> NDArray[np.float64]:
        sums = np.add.reduceat(values, first_of_bin, axis=-1, dtype=np.float64)
        return np.pad(_normalised(sums), [(0, 0)] * (values.ndim - 1) + [(0, BINS - first_of_bin.size)])

    offsets_ns = offset_sd_ns * np.arange(
        -MAX_OFFSET - _OFFSET_STEP, MAX_OFFSET + 2.5 * _OFFSET_STEP, _OFFSET_STEP
    )
    distinct_ns, which = np.unique(offsets_ns, return_inverse=True)
    table, flat = zeros(tau_ns.size, offsets_ns.size, BINS), zeros(BINS)
    table[:] = np.stack([binned(shares(offset_ns)) for offset_ns in distinct_ns], axis=1)[:, which]
    flat[:] = binned(setup.detector.background_scale[setup.used])
    return Timing(Arrivals(table, flat), first_of_bin, offset_sd_ns)


def _normalised(values: NDArray[np.float64]) -> NDArray[np.float64]:
    values = values + 1e-30
    return np.asarray(values / values.sum(axis=-1, keepdims=True))


@v.inline
def _cubic(knot: int, t: float) -> tuple[float, float]:
    """Return the weight of one of four knots in a Catmull-Rom spline, and its slope."""
    a, b, c, d = (
        (-0.5, 1.0, -0.5, 0.0),
        (1.5, -2.5, 0.0, 1.0),
        (-1.5, 2.0, 0.5, 0.0),
        (0.5, -0.5, 0.0, 0.0),
    )[knot]
    return ((a * t + b) * t + c) * t + d, (3 * a * t + 2 * b) * t + c


@v.inline
def interpolate(arrivals: Arrivals, log_tau: float, offset: float, rows: Matrix) -> None:
    """Write three rows: the shares, and their slopes by ln τ and by the offset. Both must be in range."""
    at_tau, at_offset = (
        (log_tau - math.log(SHORTEST_NS)) / _LOG_TAU_STEP,
        (offset + MAX_OFFSET) / _OFFSET_STEP,
    )
    first_tau, first_offset = int(at_tau), int(at_offset)
    for part in range(BINS // v.LANES):
        share, by_tau, by_offset = v.splat(0.0), v.splat(0.0), v.splat(0.0)
        for i in range(4):
            weight_i, slope_i = _cubic(i, at_tau - first_tau)
            for j in range(4):
                weight_j, slope_j = _cubic(j, at_offset - first_offset)
                knot = v.rows_at(arrivals.table[first_tau + i, first_offset + j].ctypes.data)[part]
                share += knot * (weight_i * weight_j)
                by_tau += knot * (slope_i * weight_j / _LOG_TAU_STEP)
                by_offset += knot * (weight_i * slope_j / _OFFSET_STEP)
        v.rows_at(rows[0].ctypes.data)[part] = v.maximum(share, _LEAST_SHARE)
        v.rows_at(rows[1].ctypes.data)[part] = v.where(share > _LEAST_SHARE, by_tau, 0.0)
        v.rows_at(rows[2].ctypes.data)[part] = v.where(share > _LEAST_SHARE, by_offset, 0.0)


@v.kernel
def _interpolate_each(arrivals: Arrivals, log_tau: NDArray[np.float64], offset: float, rows: Matrix) -> None:
    for i in range(log_tau.size):
        interpolate(arrivals, log_tau[i], offset, rows[i])
