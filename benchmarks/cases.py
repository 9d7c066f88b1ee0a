"""The simulated images that every benchmark uses."""

from dataclasses import dataclass, replace
from functools import lru_cache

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
    share: xr.DataArray | None = None
    """With two lifetimes: each one's share of the photons."""

    @property
    def components(self) -> int:
        """The number of lifetimes."""
        return self.tau_ns.sizes.get("component", 1)

    def five_free(self) -> flimctl.Decays:
        """Return the image with each gate's width and t0 left to the fit."""
        return replace(self.data, response=flimctl.GateResponse())

    def bound_ns(self, *, fits_gate: bool) -> np.ndarray:
        """Return each lifetime's Cramér–Rao bound, as a root mean square over the first rows."""
        rows = {"y": slice(20)}
        data = self.data.isel(rows)
        if self.share is not None:
            return _pair_bound_ns(
                data, self.tau_ns.isel(rows), self.photons * self.share.isel(rows), self.background
            )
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
        return np.sqrt([(bound_ns**2).mean()])


def _pair_bound_ns(
    data: flimctl.Decays, tau_ns: xr.DataArray, photons: xr.DataArray, background: float
) -> np.ndarray:
    shorter, curves, longer = (
        expected_counts(
            data.delay_ns, period_ns=data.period_ns, response=data.response, tau_ns=tau_ns * factor
        ).astype(float)
        for factor in (0.99, 1, 1.01)
    )
    by_tau = photons * (longer - shorter) / (0.02 * tau_ns)
    jacobian = xr.concat([by_tau, curves, xr.ones_like(curves.isel(component=[0]))], "component")
    weighted = jacobian / np.sqrt((curves * photons).sum("component") + background)
    weighted = weighted.transpose("y", "x", "component", "delay").values
    variance = np.linalg.inv(weighted @ weighted.mT).diagonal(axis1=-2, axis2=-1)
    return np.sqrt(variance[..., :2].mean(axis=(0, 1)))


@lru_cache(1)
def case(name: str, shape: tuple[int, int] = SHAPE) -> Case:
    """Return G200, G30, T256 or T256 bi. Gates are the first axis and TCSPC bins the last, as in files."""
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
    }[name.split()[0]]
    share = None
    if name.endswith("bi"):
        tau_ns, short = xr.concat([uniform(0.45, 0.55), uniform(2.5, 2.9)], "component"), uniform(0.3, 0.5)
        share = xr.concat([short, 1 - short], "component")
    curves = expected_counts(delay_ns, period_ns=period_ns, response=response, tau_ns=tau_ns)
    if share is not None:
        curves = xr.dot(curves, share, dim="component").transpose("delay", ...)
    scale = photons / curves.values.sum(axis=0)
    counts = np.empty(curves.shape, dtype)
    for image, part in zip(counts, curves.values, strict=True):
        mean = part * scale + background
        piles_up = isinstance(noise, flimctl.Binomial)
        image[:] = random.binomial(255, -np.expm1(-mean / 255)) if piles_up else random.poisson(mean)
    array = curves.copy(data=counts)
    if name.startswith("T256"):
        array = array.transpose("y", "x", "delay")
        array = array.copy(data=np.ascontiguousarray(array))
    data = flimctl.Decays(array, period_ns=period_ns, response=response, noise=noise)
    return Case(data, tau_ns, photons, background, share)
