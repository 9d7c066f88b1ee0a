"""The forward model as arrays."""

from collections.abc import Hashable
from dataclasses import fields

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from flimctl.model.delay import Kind
from flimctl.model.maps import Map, check_map, flatten_map
from flimctl.model.response import GateResponse, Response
from flimctl.physics.convolution import BY_GATE, GateTerms, Shape, convolve, sample_gate, sample_table
from flimctl.physics.forward import ForwardModel
from flimctl.physics.grid import Grid
from flimctl.vector.compiling import kernel
from flimctl.vector.lanes import LANES, registers, rows_at, scratch
from flimctl.vector.loading import load_map, store_map


def expected_counts(
    delay_ns: ArrayLike, *, period_ns: float, response: Response, tau_ns: Map, kind: Kind | None = None
) -> xr.DataArray:
    """Return the share of one pulse's photons that falls in each gate or bin, before pile-up.

    The decay is exp(−s/τ), with the light left from earlier pulses, convolved with the response.

    Parameters
    ----------
    delay_ns
        Gate positions, or the left edges of TCSPC bins.
    period_ns
        Time between laser pulses.
    response
        A response with no `None` left in it.
    tau_ns
        One lifetime, or a map of them.
    kind
        Needed only for gates with a `MeasuredResponse`.

    Returns
    -------
    xarray.DataArray
        float32, with ``delay`` and then the dimensions of `tau_ns` and of the response's maps.
    """
    check_map("tau_ns", tau_ns, positive=True)
    delays_ns = np.asarray(delay_ns, np.float64)
    sizes = map_sizes(tau_ns, *(getattr(response, item.name) for item in fields(response)))
    kind = kind or ("gated" if isinstance(response, GateResponse) else "tcspc")
    model = ForwardModel(delays_ns, period_ns, kind, response, sizes)
    (signal,) = evaluate(model, flatten_map(tau_ns, sizes), 0, int(np.prod(list(sizes.values()))))
    return xr.DataArray(
        signal.reshape(-1, *sizes.values()),
        dims=("delay", *sizes),
        coords={"delay": delays_ns},
        attrs={"units": "1"},
    )


def map_sizes(*maps: object) -> dict[Hashable, int]:
    """Return the dimensions, but for ``delay``, that these maps broadcast to."""
    arrays = (value for value in maps if isinstance(value, xr.DataArray))
    return {dim: size for array in arrays for dim, size in array.sizes.items() if dim != "delay"}


def evaluate(
    model: ForwardModel, tau_ns: NDArray[np.float32], start: int, stop: int, terms: int = 1
) -> NDArray[np.float32]:
    """Return (terms, delay, pixel) for some pixels: the signal and its derivatives by ln τ, width and t0."""
    curves = np.empty((terms, model.grid.sample_row.size, stop - start), np.float32)
    gate = (0, 0) if terms > BY_GATE else ()
    width_ns, t0_ns, tau_ns = (
        values[start:stop] if values.size > 1 else values for values in (model.width_ns, model.t0_ns, tau_ns)
    )
    block = 1024 if model.has_pixel_tables else stop - start
    memory = scratch(10 * model.grid.rows)
    for first in range(0, stop - start, block):
        end = min(first + block, stop - start)
        shape = model.shape(start + first, start + end)
        _evaluate(model.grid, shape, width_ns, t0_ns, tau_ns, gate, first, end, memory, curves)
    return curves


@kernel
def _evaluate(
    grid: Grid,
    shape: Shape,
    width_map_ns: NDArray[np.float32],
    t0_map_ns: NDArray[np.float32],
    tau_map_ns: NDArray[np.float32],
    gate: GateTerms,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    curves: NDArray[np.float32],
) -> None:
    response = rows_at(memory.ctypes.data)
    curve = response + 6 * grid.rows
    lane_number = registers()
    for lane in range(LANES):
        lane_number[0, lane] = lane
    for pixel in range(start, stop, LANES):
        width_ns, t0_ns = load_map(width_map_ns, pixel), load_map(t0_map_ns, pixel)
        # 0 where the gate is known, and NaN where it is not.
        unknown = (width_ns + t0_ns) * 0.0
        if shape.order:
            first, end = sample_gate(grid, shape.order, width_ns, t0_ns, unknown == 0.0, gate, response)
        else:
            first, end = sample_table(shape, pixel - start, lane_number, response)
        convolve(grid, response, first, end, 1.0 / load_map(tau_map_ns, pixel), gate, curve)
        for term in range(len(curves)):
            for sample in range(grid.sample_row.size):
                value = curve[grid.sample_row[sample] * (BY_GATE + len(gate)) + term]
                store_map(curves[term, sample], pixel, value + unknown)
