"""A camera's gates, from a dye of known lifetime."""

import math
from dataclasses import replace

import numpy as np

from flimctl.analysis.apply import as_decays
from flimctl.errors import InputError, validated
from flimctl.fitting.dye import fit_gates
from flimctl.model.decays import Decays
from flimctl.model.dye import Dye
from flimctl.model.response import GateResponse

_ORDERS = (2.0, 30.0)
_SAMPLE = 4096


def calibrate_gates(reference: object, *, tau_ns: float, order: float | None = None) -> GateResponse:
    """Return each pixel's gate width and t0, and the order of the edges, which all pixels share.

    Parameters
    ----------
    reference
        Gate sweeps of a dye: `Decays`, a run or a file. Repeats are added. Pixels that show no decay
        get NaN, and so no answer from any analysis.
    tau_ns
        The dye's one lifetime.
    order
        The order of the edges, if it is known.
    """
    tau_ns, dye = validated(Dye, {"tau_ns": tau_ns}, owner="calibrate_gates").tau_ns, as_decays(reference)
    dye = dye.sum("time") if "time" in dye.pixel_sizes else dye
    if dye.kind != "gated" or set(dye.pixel_sizes) - {"y", "x"}:
        raise InputError(f"The reference must be one gated image, but it is {dye}. Select one with .isel.")
    # An earlier calibration must not decide which pixels this one sees.
    dye = replace(dye.load(), calibration=None)
    return fit_gates(dye, tau_ns, edge_order(dye, tau_ns) if order is None else order)[0]


def edge_order(dye: Decays, tau_ns: float) -> float:
    """Return the order of the gate that best fits a sample of the pixels."""
    from scipy.optimize import minimize_scalar

    side = round(_SAMPLE ** (1 / max(len(dye.pixel_sizes), 1)))
    sample = dye.isel({dim: slice(None, None, -(-size // side)) for dim, size in dye.pixel_sizes.items()})
    sample = replace(sample, counts=sample.counts.copy())

    def chi2(log_order: float) -> np.ndarray:
        return fit_gates(sample, tau_ns, math.exp(log_order))[1].maps["chi2"]

    # A pixel that fails at some order must not make that order look better.
    usual = chi2(math.log(6))
    worst = 3 * usual[np.isfinite(usual)]

    def misfit(log_order: float) -> float:
        return float(np.fmin(chi2(log_order)[np.isfinite(usual)], worst).mean())

    best = minimize_scalar(misfit, bounds=tuple(np.log(_ORDERS)), options={"xatol": 2e-3})
    # Finer digits mean nothing to a lifetime, and an order of exactly 6 is a fifth quicker to fit.
    return round(math.exp(best.x), 1)
