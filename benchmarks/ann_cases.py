"""Sweeps of 200 gates with chosen lifetimes, for the benchmarks of the networks."""

import numpy as np
import xarray as xr

import flimctl
from flimctl.api import expected_counts

SHAPE = (100, 200)
FIGURE_TAUS_NS = np.linspace(0.75, 4.75, 9).tolist()

type Species = list[tuple[float | xr.DataArray, float]]
"""Each lifetime with its share of the photons."""


def rms(values: xr.DataArray) -> float:
    """Return the root mean square of the values that are not NaN."""
    return float(np.sqrt((values**2).mean()))


def uniform(low: float, high: float) -> xr.DataArray:
    """Return a seeded map."""
    return xr.DataArray(
        np.random.default_rng(round(100 * (low + high))).uniform(low, high, SHAPE), dims=("y", "x")
    )


def _sweep(
    species: Species, gates: flimctl.GateResponse, photons: float, background: float
) -> flimctl.Decays:
    mean = xr.DataArray(background)
    for tau_ns, share in species:
        curves = expected_counts(np.arange(200) * 0.108, period_ns=40.0, response=gates, tau_ns=tau_ns)
        mean = mean + curves * (share * photons / curves.sum("delay"))
    counts = mean.copy(data=np.random.default_rng(0).poisson(mean).astype(np.uint16))
    return flimctl.Decays(counts, period_ns=40.0, response=flimctl.GateResponse())


def paper_case(tau_ns: float | xr.DataArray) -> flimctl.Decays:
    """Return 14,000 counts with no background through the paper's gates, with a t0 of 4 to 6 ns."""
    return _sweep([(tau_ns, 1.0)], flimctl.GateResponse(uniform(3.6, 6), 6, uniform(4, 6)), 14_000, 0)


def g200(species: Species, order: float = 6, photons: float = 14_000) -> flimctl.Decays:
    """Return the case G200 with other lifetimes or gates. The data always claims gates of order 6."""
    gates = flimctl.GateResponse(uniform(3.4, 4.2), order, uniform(4.2, 4.8))
    return _sweep(species, gates, photons, photons / 7_000)
