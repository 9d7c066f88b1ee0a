"""Estimating what is not known of a response from the summed decay."""

import math
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.fitting.floor import without_echoes, without_floor
from flimctl.fitting.mixture import fit_mixture
from flimctl.model.decays import Decays
from flimctl.model.maps import flatten_map
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse, Response
from flimctl.physics.curves import evaluate
from flimctl.physics.detection import Detector
from flimctl.physics.forward import ForwardModel, typical


def typical_response[Kind: Response](response: Kind) -> Kind:
    """Return the response of a typical pixel: one with no maps."""
    changes: dict[str, Any] = {}
    for item in fields(response):
        value = getattr(response, item.name)
        if item.name == "counts" and value.ndim > 1:
            changes["counts"] = value.mean([dim for dim in value.dims if dim != "delay"])
        elif item.name != "counts" and isinstance(value, xr.DataArray):
            changes[item.name] = typical(flatten_map(value, value.sizes))
    return replace(response, **changes) if changes else response


def estimate_response(
    data: Decays, detector: Detector, total: NDArray[np.float64], used: NDArray[np.bool_]
) -> Response:
    """Return the data's response with a number, for the whole image, in place of each `None`.

    A gate comes out only roughly: it is the start for fitting each pixel's own.
    """
    given = data.response or (GateResponse() if data.kind == "gated" else GaussianResponse())
    response = without_floor(given) if isinstance(given, MeasuredResponse) else given
    unknown = [item.name for item in fields(response) if getattr(response, item.name) is None]
    rise_ns, rise_time_ns, breadth_ns = half_rise(
        data.delay_ns[used], (total / detector.background_scale)[used], data.period_ns
    )
    common = typical_response(response)
    if isinstance(common, GateResponse):
        found = _search_gate(data, common, total / detector.signal_scale, used, rise_ns, breadth_ns)
        return replace(response, **{name: found[name] for name in unknown})
    if isinstance(common, GaussianResponse):
        # Half of a bin, because the delay is its left edge.
        found = {"center_ns": rise_ns + np.median(np.diff(data.delay_ns)) / 2, "sigma_ns": rise_time_ns / 2}
    else:
        own_rise_ns, _, _ = half_rise(common.counts["delay"].values, common.counts.values, data.period_ns)
        found = {
            "shift_ns": (rise_ns - own_rise_ns + data.period_ns / 2) % data.period_ns - data.period_ns / 2
        }

    def misfit(trial: Response) -> float:
        return fit_mixture(total, used, model_for(data, typical_response(trial)), detector).chi2

    start: dict[str, Any] = {name: float(found[name]) for name in unknown}
    response = adjusted(
        replace(response, **start),
        unknown,
        misfit,
        0.4 * rise_time_ns,
    )
    if isinstance(response, MeasuredResponse) and isinstance(given, MeasuredResponse) and given.floor is None:
        # Echoes in the response may be reflections that the fluorescence never takes: the data decides.
        return min(response, without_echoes(response), key=misfit)
    return response


def adjusted(
    response: Response, unknown: list[str], misfit: Callable[[Response], float], step_ns: float
) -> Response:
    """Return the response whose `unknown` parameters give the least misfit, searching from its own."""
    if not unknown:
        return response
    from scipy.optimize import minimize

    def moved(steps: NDArray[np.float64]) -> Response:
        changes: dict[str, Any] = {}
        for name, count in zip(unknown, steps.tolist(), strict=True):
            value = getattr(response, name)
            changes[name] = (
                value * math.exp(min(max(0.4 * count, -5), 3))
                if name == "sigma_ns"
                else value + count * step_ns
            )
        return replace(response, **changes)

    def objective(steps: NDArray[np.float64]) -> float:
        return misfit(moved(steps))

    simplex = np.eye(len(unknown) + 1, len(unknown), k=-1)
    options: Any = {"initial_simplex": simplex, "xatol": 4e-3, "fatol": np.inf}
    return moved(minimize(objective, np.zeros(len(unknown)), method="Nelder-Mead", options=options).x)


def model_for(data: Decays, response: Response) -> ForwardModel:
    """Return the forward model of `data`, given its complete response."""
    assert data.kind
    return ForwardModel(data.delay_ns, data.period_ns, data.kind, response, data.pixel_sizes)


def half_rise(delay_ns: NDArray[Any], density: NDArray[Any], period_ns: float) -> tuple[float, float, float]:
    """Return when a curve has risen half way, its rise time from 20 to 80 %, and its width at half height."""
    from scipy.ndimage import uniform_filter1d

    order = np.argsort(delay_ns, kind="stable")
    delay_ns, density = delay_ns[order].astype(np.float64), density[order].astype(np.float64)
    # Smooth a dim curve until its peak holds a few hundred counts.
    density = uniform_filter1d(
        density, int(np.clip(300 / max(density.max(), 1), 1, 1 + density.size // 50)) | 1
    )
    level = (density - density.min()) / max(np.ptp(density), 1e-30)
    peak = int(level.argmax())
    step_ns = max(np.median(np.diff(delay_ns)), 1e-4)
    if delay_ns[0] + period_ns - delay_ns[-1] < 0.15 * period_ns:
        # The rise may lie at the end of the window, one period earlier.
        before, after = delay_ns - period_ns < delay_ns[0], delay_ns + period_ns > delay_ns[-1]
        delay_ns = np.concatenate([delay_ns[before] - period_ns, delay_ns, delay_ns[after] + period_ns])
        level, peak = np.concatenate([level[before], level, level[after]]), peak + int(before.sum())

    def crossing(height: float, side: slice) -> float:
        return float(np.interp(-height, -np.minimum.accumulate(level[side]), delay_ns[side]))

    rising, falling = slice(peak, None, -1), slice(peak, None)
    rise_time_ns = max(crossing(0.8, rising) - crossing(0.2, rising), step_ns)
    return crossing(0.5, rising), rise_time_ns, max(crossing(0.5, falling) - crossing(0.5, rising), step_ns)


def _search_gate(
    data: Decays,
    common: GateResponse,
    density: NDArray[np.float64],
    used: NDArray[np.bool_],
    rise_ns: float,
    breadth_ns: float,
) -> dict[str, Any]:
    """Return the width and t0, among a few hundred, whose curve looks most like the summed decay."""
    widths_ns = (
        breadth_ns * np.geomspace(0.08, 1.1, 28) if common.width_ns is None else np.array([common.width_ns])
    )
    width_ns, lead, tau_ns = (
        axis.ravel()
        for axis in np.meshgrid(
            widths_ns, np.linspace(0.05, 0.55, 11), breadth_ns * np.geomspace(0.04, 2, 12)
        )
    )
    t0_ns = rise_ns + lead * width_ns if common.t0_ns is None else np.full_like(lead, common.t0_ns)
    gates = GateResponse(xr.DataArray(width_ns, dims="x"), common.order, xr.DataArray(t0_ns, dims="x"))
    # A few dozen gates show the shape well enough.
    chosen = np.flatnonzero(used)[:: max(1, used.sum() // 50)]
    model = ForwardModel(data.delay_ns[chosen], data.period_ns, "gated", gates, {"x": lead.size})
    (curves,) = evaluate(model, tau_ns.astype(np.float32), 0, lead.size)
    curves -= curves.mean(axis=0)
    best = np.argmax(np.einsum("k,kc->c", density[chosen], curves) / (np.linalg.norm(curves, axis=0) + 1e-12))
    return {"width_ns": float(width_ns[best]), "t0_ns": float(t0_ns[best])}
