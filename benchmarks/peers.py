"""flimlib and PhasorPy, each with its fastest settings."""

from collections.abc import Callable

import flimlib
import numpy as np
from numpy.typing import NDArray
from phasorpy.phasor import phasor_from_signal

import flimctl
from benchmarks.cases import Case
from flimctl.physics.curves import expected_counts


def flimlib_fit(case: Case, pixels: int) -> Callable[[], NDArray[np.float32]]:
    """Return a call that gives flimlib's lifetimes for the first `pixels`, as (component, pixel)."""
    data = case.data
    # flimlib takes one response for all pixels.
    common = flimctl.GateResponse(3.8, 6, 4.5) if data.kind == "gated" else data.response
    response = expected_counts(data.delay_ns, period_ns=data.period_ns, response=common, tau_ns=1e-3).values
    lit = np.flatnonzero(response > 1e-3 * response.max())
    response = response[lit[0] : lit[-1] + 1] / response[lit[0] : lit[-1] + 1].sum()
    counts = data.counts.transpose("y", "x", "delay").isel(y=slice(-(-pixels // data.counts.sizes["x"])))
    counts = counts.values.reshape(-1, data.delay_ns.size)[:pixels, lit[0] :].astype(np.float32)
    if isinstance(data.noise, flimctl.Binomial):
        counts = -255 * np.log1p(-np.minimum(counts, 254) / 255)
    counts, step_ns = np.ascontiguousarray(counts), data.delay_ns[1] - data.delay_ns[0]
    start_ns = [2.5] if case.components == 1 else [0.5, 2.7]
    peak = counts.sum(axis=1) * step_ns / sum(start_ns)
    columns = [case.background, *(value for tau_ns in start_ns for value in (peak, tau_ns))]
    start = np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32)
    outputs = ("fitted", "residuals", "chisq", "covar", "alpha", "erraxes")

    def fit() -> NDArray[np.float32]:
        return flimlib.GCI_marquardt_fitting_engine(
            step_ns,
            counts,
            start.copy(),
            fit_start=int(np.flatnonzero(response > 0.99 * response.max()).mean()),
            instr=response,
            noise_type="NOISE_GAUSSIAN_FIT",
            chisq_target=2.0 * counts.shape[1],
            chisq_delta=1e-2,
            **{f"compute_{name}": False for name in outputs},
        ).param.T[2::2]

    return fit


def phasorpy_phasor(case: Case) -> Callable[[], object]:
    """Return a call that gives PhasorPy's uncalibrated phasor of the whole image, on two threads."""
    counts = case.data.counts
    return lambda: phasor_from_signal(
        counts.values, axis=counts.get_axis_num("delay"), dtype="f4", num_threads=2
    )
