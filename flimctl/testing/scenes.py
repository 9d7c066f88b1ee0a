"""Simulated images whose lifetimes are known."""

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.delay import Kind
from flimctl.model.maps import Map
from flimctl.model.noise import Binomial, Poisson
from flimctl.model.response import GateResponse, GaussianResponse
from flimctl.physics.curves import expected_counts

BACKGROUND_SHARE = 0.02
_FRAMES = 510


def simulated(kind: Kind, tau_ns: Map, photons: Map, *, shape: tuple[int, int], seed: int = 0) -> Decays:
    """Return an image of single exponentials, on a flat background of 2 % of their `photons`.

    ``"gated"`` is a 9-bit SPAD camera with 200 gates at 25 MHz, and ``"tcspc"`` has 256 bins at 80 MHz.
    """
    response: GateResponse | GaussianResponse
    if kind == "gated":
        delay_ns, period_ns, response = np.arange(200) * 0.108, 40.0, GateResponse(3.8, 6, 4.5)
    elif kind == "tcspc":
        delay_ns, period_ns, response = np.arange(256) * 12.5 / 256, 12.5, GaussianResponse(1.0, 0.1)
    else:
        raise InputError(f"kind is {kind!r}. Give 'gated' or 'tcspc'.")
    share = expected_counts(delay_ns, period_ns=period_ns, response=response, tau_ns=tau_ns)
    mean = (share / share.sum("delay") + BACKGROUND_SHARE / delay_ns.size) * photons
    mean = (mean * xr.DataArray(np.ones(shape), dims=("y", "x"))).transpose("delay", "y", "x").drop_attrs()
    random, gated = np.random.default_rng(seed), kind == "gated"
    counts = random.binomial(_FRAMES, -np.expm1(-mean / _FRAMES)) if gated else random.poisson(mean)
    return Decays(
        mean.copy(data=counts.astype(np.promote_types(np.min_scalar_type(counts.max()), np.uint16))),
        period_ns=period_ns,
        response=response,
        noise=Binomial(_FRAMES) if gated else Poisson(),
        pulses=None if gated else 200_000,
        pixel_um=0.4,
    )
