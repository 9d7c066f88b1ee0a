"""Seeded images for the analysis tests."""

import numpy as np
import reference
import xarray as xr

import flimctl
from flimctl.api import expected_counts

G30, G200, T256 = np.arange(30) * 0.504, np.arange(200) * 0.108, np.arange(256) * 12.5 / 256
GATE, IRF = flimctl.GateResponse(3.8, 6, 4.5), flimctl.GaussianResponse(1.0, 0.1)


def uniform(low, high, shape=(40, 100), seed=0):
    values = np.random.default_rng([seed, round(1000 * high)]).uniform(low, high, shape)
    return xr.DataArray(values, dims=("y", "x"))


def skewed_gates(shape=(40, 100)):
    return flimctl.GateResponse(uniform(3.4, 4.2, shape), 6, uniform(4.2, 4.8, shape))


def period_of(response):
    return 40.0 if isinstance(response, flimctl.GateResponse) else 12.5


def noisy(delay_ns, response, species, photons, background, *, frames=None, shape=(40, 100), seed=1):
    """Counts from flimctl's own model. `species` is a lifetime, or pairs of lifetime and amplitude."""
    period_ns = period_of(response)
    mean = sum(
        amplitude * tau * expected_counts(delay_ns, period_ns=period_ns, response=response, tau_ns=tau)
        for tau, amplitude in (species if isinstance(species, list) else [(species, 1.0)])
    )
    mean = mean / mean.sum("delay") * photons + background + xr.DataArray(np.zeros(shape), dims=("y", "x"))
    random = np.random.default_rng(seed)
    counts = random.binomial(frames, -np.expm1(-mean / frames)) if frames else random.poisson(mean)
    return flimctl.Decays(
        mean.copy(data=counts.astype(np.uint16)),
        period_ns=period_ns,
        response=response,
        noise=flimctl.Binomial(frames) if frames else flimctl.Poisson(),
    )


def exact_curve(delay_ns, response, tau_ns, period_ns=None):
    """One curve from the independent reference."""
    period_ns = period_ns or period_of(response)
    if isinstance(response, flimctl.GateResponse):
        return reference.gated(delay_ns, period_ns, tau_ns, response.width_ns, response.t0_ns, response.order)
    edges_ns = np.append(delay_ns, 2 * delay_ns[-1] - delay_ns[-2])
    return reference.gaussian_tcspc(edges_ns, period_ns, tau_ns, response.center_ns, response.sigma_ns)


def row_of(curves, delay_ns, response, **fields):
    """Decays with one pixel along x for each curve."""
    counts = xr.DataArray(np.array(curves), dims=("x", "delay"), coords={"delay": delay_ns})
    return flimctl.Decays(counts, **{"period_ns": period_of(response), "response": response} | fields)


def exact(delay_ns, response, taus_ns, background=20.0, period_ns=None):
    """Noise-free counts from the independent reference, one pixel for each lifetime."""
    curves = [1e5 * exact_curve(delay_ns, response, tau, period_ns) + background for tau in taus_ns]
    return row_of(curves, delay_ns, response, period_ns=period_ns or period_of(response))


def rms(values):
    return float(np.sqrt((values**2).mean()))


def coverage(maps, truth, name="tau"):
    return float((abs(maps[name] - truth) < maps[f"{name}_sd"]).sum() / maps[name].count())
