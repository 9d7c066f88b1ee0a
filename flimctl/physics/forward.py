"""A delay axis, a period and a known response, in the form that the kernels take."""

import copy
import math
from collections.abc import Hashable, Mapping
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.model.delay import Kind, bin_widths_ns
from flimctl.model.maps import flatten_map
from flimctl.model.response import GateResponse, Response
from flimctl.physics.convolution import GAUSS_POINTS, Shape
from flimctl.physics.grid import bin_readout, build_grid, cover, gate_readout, subdivide
from flimctl.physics.profiles import Profile, known, profile

_MAX_TABLE_STEP_NS = 0.1
_MAX_STEPS = 1 << 18

_points, _weights = np.polynomial.legendre.leggauss(6)
_FINE_POINTS = (_points + 1) / 2
# From values at the fine points to the best straight line's values at the two Gauss points.
_TO_LINE = _weights[:, None] / 2 * (1 + 3 * np.outer(_points, 2 * np.array(GAUSS_POINTS) - 1))


class ForwardModel:
    """The grid and the response for the pixels of `sizes`, flattened in that order."""

    def __init__(
        self,
        delay_ns: NDArray[np.float64],
        period_ns: float,
        kind: Kind,
        response: Response,
        sizes: Mapping[Hashable, int],
    ) -> None:
        readout = gate_readout(delay_ns) if kind == "gated" else bin_readout(delay_ns)
        self.period_ns = float(period_ns)
        self.profile: Profile | None = None
        self.width_ns = self.t0_ns = np.ones(1, np.float32)
        if isinstance(response, GateResponse):
            self.width_ns = flatten_map(known("width_ns", response.width_ns), sizes)
            self.t0_ns = flatten_map(known("t0_ns", response.t0_ns), sizes)
            self._shared = Shape(float(response.order), np.zeros((1, 0), np.float32), 0, 0)
            max_step_ns = typical(self.width_ns) / max(response.order, 4)
            if max(np.ptp(delay_ns), min(period_ns, 3000 * max_step_ns)) > _MAX_STEPS * max_step_ns:
                raise InputError(
                    f"A gate of {typical(self.width_ns):g} ns is too narrow. Give width_ns in ns."
                )
            self.grid = build_grid(readout, period_ns, cover(readout, period_ns, max_step_ns))
            return
        self.profile = profile(response, readout.box_ns, period_ns, sizes)
        self._boxes_per_bin = (
            float(bin_widths_ns(delay_ns).mean() / readout.box_ns) if readout.box_ns else 1.0
        )
        max_step_ns = max(min(readout.box_ns or np.inf, _MAX_TABLE_STEP_NS), np.ptp(delay_ns) / _MAX_STEPS)
        node_ns = cover(readout, period_ns, max_step_ns)
        some = slice(None, None, -(-self.profile.pixels // 64))
        outline = np.nan_to_num(
            self.profile.periodic(subdivide(node_ns, np.full(node_ns.size - 1, 2)), period_ns, some)
        )
        # A straight line is too crude where a sharp response rises or falls.
        steep = (np.abs(np.diff(outline)) > 0.2 * outline.max()).any(axis=0).reshape(-1, 2).any(axis=1)
        self.grid = build_grid(readout, period_ns, subdivide(node_ns, np.where(steep, 4, 1)))
        self._shared = self._shape(slice(1))

    @property
    def has_pixel_tables(self) -> bool:
        """Whether `shape` builds a table for each pixel, so that few should be asked for at once."""
        return self.profile is not None and self.profile.pixels > 1

    def with_gates(self, width_ns: NDArray[np.float32], t0_ns: NDArray[np.float32]) -> Self:
        """Return this model with other flattened maps for its gate."""
        changed = copy.copy(self)
        changed.width_ns, changed.t0_ns = width_ns, t0_ns
        return changed

    def area_ns(self) -> NDArray[np.float32]:
        """Return a flattened map of one period's integral of the share in a gate or an average bin."""
        if self.profile:
            return np.asarray(self.profile.transform(0.0).real * self._boxes_per_bin, np.float32)
        order = self._shared.order
        return self.width_ns * np.float32(math.gamma(1 + 1 / order) / math.log(2) ** (1 / order))

    def shape(self, start: int, stop: int) -> Shape:
        """Return the response of a range of pixels. A table's first row belongs to `start`."""
        return self._shape(slice(start, stop)) if self.has_pixel_tables else self._shared

    def _shape(self, pixels: slice) -> Shape:
        table = self._tabulate(self.grid.node_ns, pixels)
        lit = np.flatnonzero((np.abs(table) > 1e-9).any(axis=(0, 2)))
        first, stop = (int(lit[0]), int(lit[-1]) + 1) if lit.size else (0, 0)
        return Shape(0.0, table.reshape(len(table), -1).astype(np.float32), first, stop)

    def _tabulate(self, node_ns: NDArray[np.float64], pixels: slice) -> NDArray[np.float64]:
        assert self.profile
        point_ns = node_ns[:-1, None] + np.diff(node_ns)[:, None] * _FINE_POINTS
        values = self.profile.periodic(point_ns.ravel(), self.period_ns, pixels)
        return np.asarray(values.reshape(len(values), *point_ns.shape) @ _TO_LINE)


def typical(values: NDArray[np.floating]) -> float:
    """Return the median of a flattened map, from a sample of its finite values."""
    sample = values[:: values.size // 1021 | 1]
    finite = sample[np.isfinite(sample)] if np.isfinite(sample).any() else values[np.isfinite(values)]
    if finite.size == 0:
        raise InputError("A map of the response holds nothing but NaN.")
    return float(np.median(finite))
