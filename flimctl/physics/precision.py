"""The Cramér–Rao bound: the best precision that the photons allow."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from flimctl.model.delay import Kind
from flimctl.model.maps import Map, flatten_map
from flimctl.model.noise import Analog, Binomial, Noise
from flimctl.model.response import GateResponse, Response
from flimctl.physics.convolution import BY_LOG_TAU, SIGNAL
from flimctl.physics.curves import evaluate, map_sizes
from flimctl.physics.forward import ForwardModel


def lifetime_bound_ns(
    delay_ns: ArrayLike,
    *,
    period_ns: float,
    response: Response,
    tau_ns: Map,
    photons: Map,
    background: Map = 0.0,
    noise: Noise | None = None,
    fits_gate: bool = False,
    kind: Kind | None = None,
) -> xr.DataArray:
    """Return the smallest standard deviation that an unbiased fit of one lifetime can have.

    Amplitude and background are free, and a gate's width and t0 too if `fits_gate`. `photons` is the
    expected signal summed over the delays, before pile-up, and `background` is per gate or bin.
    The other parameters are those of `expected_counts`.
    """
    sizes = map_sizes(tau_ns, photons, background, *vars(response).values())
    scores = lifetime_scores(
        delay_ns, period_ns, response, tau_ns, photons, background, noise, fits_gate, kind
    )
    bound_ns = np.sqrt(np.linalg.inv(np.einsum("ikp,jkp->pij", scores, scores))[:, BY_LOG_TAU, BY_LOG_TAU])
    return xr.DataArray(bound_ns.reshape(list(sizes.values())), dims=list(sizes), attrs={"units": "ns"})


def lifetime_scores(
    delay_ns: ArrayLike,
    period_ns: float,
    response: Response,
    tau_ns: Map,
    photons: Map,
    background: Map,
    noise: Noise | None,
    fits_gate: bool = False,
    kind: Kind | None = None,
) -> NDArray[np.float64]:
    """Return (parameter, delay, pixel): slopes over the noise, whose products are the Fisher information.

    The row `BY_LOG_TAU` is by the lifetime in ns.
    """
    sizes = map_sizes(tau_ns, photons, background, *vars(response).values())
    pixels = int(np.prod(list(sizes.values())))
    kind = kind or ("gated" if isinstance(response, GateResponse) else "tcspc")
    model = ForwardModel(np.asarray(delay_ns, np.float64), period_ns, kind, response, sizes)
    tau = flatten_map(tau_ns, sizes)
    curves = evaluate(model, tau, 0, pixels, terms=4 if fits_gate else 2).astype(np.float64)
    curves *= flatten_map(photons, sizes) / curves[SIGNAL].sum(axis=0)
    variance = np.maximum(curves[SIGNAL] + flatten_map(background, sizes), 1e-6)
    if isinstance(noise, Binomial):
        frames = flatten_map(noise.frames, sizes)
        variance = frames * np.expm1(variance / frames)
    elif isinstance(noise, Analog):
        variance += (flatten_map(noise.read_noise, sizes) / noise.gain) ** 2
    curves[BY_LOG_TAU] /= tau
    return np.asarray(np.concatenate([curves, np.ones_like(curves[:1])]) / np.sqrt(variance))
