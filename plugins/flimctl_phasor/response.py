"""The phasor of the response itself, which every decay's phasor is divided by."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import GateResponse, InputError, Setup

_TERMS = 14
_MIN_MODULATION = 0.05


class ResponsePhasor(NamedTuple):
    """``polynomial(size ** 2) * exp(iω * position_ns)``, from flattened maps."""

    position_ns: NDArray[np.float32]
    size: NDArray[np.float32]
    polynomial: NDArray[np.float32]


def response_phasor(setup: Setup, omega_per_ns: float) -> ResponsePhasor:
    """Return each pixel's response at one angular frequency."""
    model = setup.model
    if isinstance(setup.response, GateResponse):
        width_ns = float(setup.typical.width_ns[0])
        # The cosine's series, with the super-Gaussian's even moments.
        order, scale = setup.response.order, omega_per_ns / 2 / math.log(2) ** (1 / setup.response.order)
        series = [
            (-(scale**2)) ** n
            / math.factorial(2 * n)
            * math.gamma((2 * n + 1) / order)
            / math.gamma(1 / order)
            for n in range(_TERMS)
        ]
        series = [term for n, term in enumerate(series) if abs(term) * (1.5 * width_ns) ** (2 * n) > 1e-7]
        modulation = (
            0.0
            if scale * width_ns > 3.3
            else sum(term * width_ns ** (2 * n) for n, term in enumerate(series))
        )
        phasor = ResponsePhasor(model.t0_ns, model.width_ns, np.array(series[::-1], np.float32))
    else:
        assert model.profile
        with np.errstate(invalid="ignore"):
            values = model.profile.transform(omega_per_ns) / model.profile.transform(0.0)
        modulation = float(np.nanmax(np.abs(values)))
        phasor = ResponsePhasor(
            np.angle(values) / np.float32(omega_per_ns), np.sqrt(np.abs(values)), np.array([1, 0], np.float32)
        )
    if modulation < _MIN_MODULATION:
        raise InputError(
            f"The response is too broad to pass {omega_per_ns / (2 * math.pi) * 1e3:.0f} MHz. "
            "Use a lower harmonic, or lsq."
        )
    return phasor
