"""The simulated images that every benchmark uses."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import xarray as xr

import flimctl
from flimctl.physics.curves import expected_counts
from flimctl.physics.precision import lifetime_bound_ns

SHAPE = (500, 1024)


@dataclass(frozen=True)
class Case:
    """An image with its true response, and the truth behind it."""

    data: flimctl.Decays
    tau_ns: xr.DataArray
    photons: float
    background: float

    def five_free(self) -> flimctl.Decays:
        """Return the image with each gate's width and t0 left to the fit."""
        return replace(self.data, response=flimctl.GateResponse())

    def bound_ns(self, *, fits_gate: bool) -> float:
        """Return the root mean square of the Cramér–Rao bound over the first rows."""
        rows = {"y": slice(20)}
        data = self.data.isel(rows)
        bound_ns = lifetime_bound_ns(
            data.delay_ns,
            period_ns=data.period_ns,
            response=data.response,
            tau_ns=self.tau_ns.isel(rows),
            photons=self.photons,
            background=self.background,
            noise=data.noise,
            fits_gate=fits_gate,
        )
        return float(np.sqrt((bound_ns**2).mean()))


@cache
def case(name: str, shape: tuple[int, int] = SHAPE) -> Case:
    """Return G200, G30 or T256. Gates are the first axis and TCSPC bins the last, as instruments write them."""
    random = np.random.default_rng(0)

    def uniform(low: float, high: float) -> xr.DataArray:
        return xr.DataArray(random.uniform(low, high, shape).astype(np.float32), dims=("y", "x"))

    tau_ns = uniform(0.5, 5)
    gates = flimctl.GateResponse(uniform(3.4, 4.2), 6, uniform(4.2, 4.8))
    delay_ns, period_ns, response, photons, background, noise, dtype = {
        "G200": (np.arange(200) * 0.108, 40.0, gates, 14_000, 2.0, flimctl.Poisson(), np.uint16),
        "G30": (np.arange(30) * 0.504, 40.0, gates, 1_200, 1.0, flimctl.Binomial(255), np.uint8),
        "T256": (
            np.arange(256) * 12.5 / 256,
            12.5,
            flimctl.GaussianResponse(1.0, 0.1),
            5_000,
            0.5,
            flimctl.Poisson(),
            np.uint16,
        ),
    }[name]
    share = expected_counts(delay_ns, period_ns=period_ns, response=response, tau_ns=tau_ns)
    scale = photons / share.values.sum(axis=0)
    counts = np.empty(share.shape, dtype)
    for image, part in zip(counts, share.values, strict=True):
        mean = part * scale + background
        piles_up = isinstance(noise, flimctl.Binomial)
        image[:] = random.binomial(255, -np.expm1(-mean / 255)) if piles_up else random.poisson(mean)
    array = share.copy(data=counts)
    if name == "T256":
        array = array.transpose("y", "x", "delay")
        array = array.copy(data=np.ascontiguousarray(array))
    return Case(
        flimctl.Decays(array, period_ns=period_ns, response=response, noise=noise),
        tau_ns,
        photons,
        background,
    )
