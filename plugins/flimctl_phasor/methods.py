"""Two ways to a whole period's phasor: from the tail, which is fast, or a fit, which always works."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.api import GateResponse, Setup, Status, fit_pixels, fitted_photons, vector, weighted_sum
from flimctl_phasor.kernel import MAX_EXTRAPOLATED_SHARE, NAMES, PHOTONS, G, S, phasors, update_lifetimes
from flimctl_phasor.response import response_phasor
from flimctl_phasor.tail import plan_tail, shared_background


class Phasors(NamedTuple):
    """Flattened maps at one frequency."""

    outputs: NDArray[np.float32]
    """One row for each of `NAMES`."""
    status: NDArray[np.uint8]
    omega_per_ns: float

    @property
    def values(self) -> NDArray[np.complex64]:
        """g + is."""
        return np.asarray(self.outputs[G] + 1j * self.outputs[S])

    def update(self, values: NDArray[np.complexfloating]) -> None:
        """Replace g + is, and the lifetimes that follow from it."""
        self.outputs[G], self.outputs[S] = values.real, values.imag
        update_lifetimes(self.omega_per_ns, self.outputs)


def measure_phasors(setup: Setup, omega_per_ns: float, extra_margin_ns: float = 0.0) -> Phasors:
    """Return each pixel's phasor, without background and corrected for the response."""
    result = _empty(setup, omega_per_ns)
    gates_unknown = isinstance(setup.response, GateResponse) and setup.unknown
    margin_ns = setup.response_spread_ns + extra_margin_ns
    tail = None if gates_unknown else plan_tail(setup, omega_per_ns, margin_ns)
    if tail is None:
        for pixels, strip in _with_shared_background(setup).strips():
            result.outputs[:, pixels], result.status[pixels], _ = _from_fit(strip, omega_per_ns)
        return result
    image, response = setup.image, response_phasor(setup, omega_per_ns)

    def work(start: int, stop: int) -> None:
        memory = vector.scratch(vector.tile_rows(image.cube.delays))
        phasors(image, tail, response, omega_per_ns, start, stop, memory, result.outputs, result.status)

    vector.in_threads(work, setup.pixels, 32768)
    return result


def _empty(setup: Setup, omega_per_ns: float) -> Phasors:
    return Phasors(
        np.empty((len(NAMES), setup.pixels), np.float32), np.empty(setup.pixels, np.uint8), omega_per_ns
    )


def _with_shared_background(setup: Setup) -> Setup:
    if setup.data.kind == "gated" or setup.background is not None:
        return setup
    (level, share), sizes = shared_background(setup), setup.data.pixel_sizes
    background = np.maximum(level + share * weighted_sum(setup, 1), 0).reshape(list(sizes.values()))
    return setup.with_background(xr.DataArray(background, dims=list(sizes)))


def _from_fit(setup: Setup, omega_per_ns: float) -> Phasors:
    """Take the phasor of a single-exponential fit over the whole period, plus that of its residuals."""
    data, result, response = setup.data, _empty(setup, omega_per_ns), response_phasor(setup, omega_per_ns)
    fit = fit_pixels(setup)
    delay_ns, scale = data.delay_ns[setup.used], setup.detector.background_scale[setup.used]
    extent_ns = _extents_ns(delay_ns, data.period_ns)
    weights = (
        extent_ns
        / scale
        * np.stack([delay_ns * 0 + 1, np.cos(omega_per_ns * delay_ns), np.sin(omega_per_ns * delay_ns)])
    )
    recorded = np.stack([weighted_sum(setup, row) for row in weights])
    modelled, whole_ns = fitted_photons(setup, fit, weights)

    size = fit.maps.get("width_ns", response.size)
    own = np.polyval(response.polynomial, size**2) * np.exp(
        1j * omega_per_ns * fit.maps.get("t0_ns", response.position_ns)
    )
    residual = recorded - modelled
    with np.errstate(invalid="ignore"):
        values = (
            whole_ns / (1 - 1j * omega_per_ns * fit.maps["tau"][0]) + (residual[1] + 1j * residual[2]) / own
        )
        result.update(values / (whole_ns + residual[0]))
    in_window = modelled[0] - fit.maps["background"] * extent_ns.sum()
    result.outputs[PHOTONS] = fit.maps["photons"]
    result.status[:] = np.where(
        in_window < (1 - MAX_EXTRAPOLATED_SHARE) * whole_ns, Status.EXTRAPOLATED, fit.status
    )
    return result


def _extents_ns(delay_ns: NDArray[np.float64], period_ns: float) -> NDArray[np.float64]:
    """Return the stretch of delay that each sample stands for, for at most one period in all."""
    distinct_ns, sample, repeats = np.unique(delay_ns, return_inverse=True, return_counts=True)
    extent_ns = (np.gradient(distinct_ns) / repeats)[sample]
    return np.asarray(extent_ns * min(1, period_ns / extent_ns.sum()))
