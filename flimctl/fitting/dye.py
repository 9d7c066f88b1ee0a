"""The response behind the decay of a dye whose one lifetime is known."""

from dataclasses import replace

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.fitting.fit import Fit, fit_pixels
from flimctl.fitting.setup import Setup
from flimctl.fitting.species import Species
from flimctl.model.decays import Decays
from flimctl.model.response import GateResponse, MeasuredResponse, Response

# The response is sought this many times its estimated span after its rise, for the sake of a slow tail.
_SPANS = 3.0


def response_from_dye(dye: Decays, tau_ns: float) -> Response:
    """Return each pixel's gate for an image from a camera, or the response behind one TCSPC decay."""
    if dye.kind == "gated":
        return fit_gates(dye, tau_ns, dye.response.order if isinstance(dye.response, GateResponse) else 6)[0]
    return _deconvolved(dye, tau_ns)


def fit_gates(dye: Decays, tau_ns: float, order: float) -> tuple[GateResponse, Fit]:
    """Return each pixel's gate, NaN where it has none, and the fit behind it."""
    fit = fit_pixels(Setup(replace(dye, response=GateResponse(order=order))), Species(((tau_ns, tau_ns),)))
    if fit.status.all():
        raise InputError("No pixel of the reference shows a decay. Check the recording and its lifetime.")
    sizes = dye.pixel_sizes
    width_ns, t0_ns = (
        xr.DataArray(fit.maps[name].reshape(list(sizes.values())), dims=list(sizes))
        for name in ("width_ns", "t0_ns")
    )
    return GateResponse(width_ns, order, t0_ns), fit


def _deconvolved(dye: Decays, tau_ns: float) -> MeasuredResponse:
    """Undo the dye's decay: what a bin holds beyond the last one's survivors came from the response."""
    from scipy.optimize import isotonic_regression

    setup = Setup(replace(dye, response=None))
    delay_ns, counts = dye.delay_ns[setup.live], setup.pool.total[setup.live]
    step_ns = np.diff(delay_ns)
    steps = step_ns / max(tau_ns, 1e-9)
    lost = -np.expm1(-steps)
    added = (counts[1:] - (1 - lost) * counts[:-1]) / lost
    # The photons that a step adds arrive, on average, this long before its end.
    at_ns = delay_ns[1:] - step_ns * (1 / steps - (1 - lost) / lost)
    begin_ns, end_ns = setup.response_span_ns
    span_ns = min(_SPANS * (end_ns - begin_ns), dye.period_ns / 2)
    since_ns = (at_ns - begin_ns + 0.1 * span_ns) % dye.period_ns
    lit = since_ns < span_ns
    if lit.all() or not lit.any():
        raise InputError(
            "The reference must show its rise and a stretch of its tail. Record a longer window."
        )
    # The noise of neighbouring steps cancels, so clipping each at zero would add light. Making their
    # running sum monotonic adds none.
    order = np.flatnonzero(lit)[np.argsort(since_ns[lit])]
    arrived = isotonic_regression(np.cumsum(added[order] - added[~lit].mean())).x.clip(min=0)
    response = xr.DataArray(np.zeros(at_ns.size), dims="delay", coords={"delay": at_ns})
    response[order] = np.diff(arrived, prepend=0)
    return MeasuredResponse(response, shift_ns=0.0, floor=0.0)
