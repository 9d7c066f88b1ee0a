"""Splitting phasors into known components."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from flimctl.errors import InputError


def unmix(phasor: xr.Dataset, components: Sequence[float | tuple[float, float]]) -> xr.DataArray:
    """Return each component's fraction of the photons, along a ``component`` dimension.

    The fractions sum to 1. Noise can take one below 0: they are not clipped, so that averages are unbiased.

    Parameters
    ----------
    phasor
        The result of the ``phasor`` analysis, at one harmonic.
    components
        Two or three, each a lifetime in ns or a position (g, s). With two, each phasor is projected on
        the line between them.
    """
    if "g" not in phasor or "harmonic" in phasor.dims:
        raise InputError(
            "Unmixing needs the result of 'phasor' at one harmonic. Select one with .sel(harmonic=1)."
        )
    if len(components) not in (2, 3):
        raise InputError(f"One phasor can be split into two or three components, not {len(components)}.")
    omega_per_ns = 2 * math.pi * int(phasor["harmonic"]) / phasor.attrs["period_ns"]
    places = np.array(
        [1 / (1 - 1j * omega_per_ns * item) if np.isscalar(item) else complex(*item) for item in components]
    )
    edges = np.stack([(places[1:] - places[0]).real, (places[1:] - places[0]).imag])
    if not np.linalg.svd(np.nan_to_num(edges), compute_uv=False).min() > 1e-4:
        raise InputError(f"The components {list(components)} coincide or lie on one line. Leave one out.")
    g, s = phasor["g"] - places[0].real, phasor["s"] - places[0].imag
    others: list[xr.DataArray] = [g * by_g + s * by_s for by_g, by_s in np.linalg.pinv(edges)]
    first: xr.DataArray = 1 - sum(others[1:], others[0])
    return xr.concat([first, *others], "component").rename("fraction").assign_attrs(units="1")
