"""The simulated specimen as the emulated cameras see it."""

from functools import lru_cache

import numpy as np
import xarray as xr

from flimctl.api import GateResponse, expected_counts
from flimctl_devices.sim import specimen

PIXEL_UM = 0.33
T0_NS = 5.0


@lru_cache(maxsize=4)
def view(side, y_um=0.0, x_um=0.0):
    along_um = (np.arange(side) - (side - 1) / 2) * PIXEL_UM
    return specimen.view(y_um + along_um, x_um + along_um, "green")


def gate_photons(seen, delay_ns, period_ns, width_ns):
    """Return each pixel's share of the light from a brightness of 1."""
    tau_ns, shares = _shares(delay_ns, period_ns, width_ns)
    index = np.rint((seen.tau_ns - tau_ns[0]) / (tau_ns[1] - tau_ns[0])).astype(np.intp)
    return seen.brightness * shares[index]


@lru_cache(maxsize=512)
def _shares(delay_ns, period_ns, width_ns):
    tau_ns = np.linspace(0.5, 5, 2251)
    gate = GateResponse(width_ns=width_ns, t0_ns=T0_NS)
    shares = expected_counts([delay_ns], period_ns=period_ns, response=gate, tau_ns=xr.DataArray(tau_ns))
    return tau_ns, shares.values[0]
