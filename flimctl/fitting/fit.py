"""Fitting every pixel of an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.fitting.problem import Problem
from flimctl.fitting.setup import Setup
from flimctl.fitting.solver import output_names, solve
from flimctl.fitting.start import order_samples, start_table
from flimctl.model.maps import flatten_map
from flimctl.physics.curves import evaluate
from flimctl.vector.compiling import in_threads

_SHORTEST_NS = 0.01
_LONGEST_PERIODS = 3.0


@dataclass(frozen=True)
class Fit:
    """Flattened maps by name, NaN wherever `status` is not 0 (but for ``photons``)."""

    maps: dict[str, NDArray[np.float32]]
    status: NDArray[np.uint8]


def fit_pixels(setup: Setup, *, least_squares: bool = False) -> Fit:
    """Fit a lifetime, an amplitude, and what is unknown of the background and the gate, to each pixel.

    With `least_squares`, it minimises the unweighted squares of pile-up-corrected counts instead of
    maximising the likelihood.
    """
    data, detector, background = setup.data, setup.detector, setup.background
    fits_width, fits_t0 = "width_ns" in setup.unknown, "t0_ns" in setup.unknown
    parameters = 2 + (background is None) + fits_width + fits_t0
    if (delays := np.unique(data.delay_ns[setup.used]).size) < parameters:
        raise InputError(
            f"{parameters} parameters cannot be fitted to {delays} delays. "
            "Use more delays, or give the response and the background."
        )
    model = setup.model
    samples = order_samples(data.delay_ns, setup.used, setup.response_span_ns[0], data.period_ns, detector)
    dark_counts = data.calibration.dark_counts if data.calibration else None
    lowest = -1e29 if least_squares else 0.0 if dark_counts is None else dark_counts
    problem = Problem(
        image=setup.image,
        grid=model.grid,
        samples=samples,
        table=start_table(setup.typical, samples, detector, uses_edge=fits_t0 or model.has_pixel_tables),
        width_ns=model.width_ns,
        t0_ns=model.t0_ns,
        background=flatten_map(lowest if background is None else background, data.pixel_sizes),
        fits_width=fits_width,
        fits_t0=fits_t0,
        fits_background=background is None,
        log_tau_limits=np.log([[_SHORTEST_NS, _LONGEST_PERIODS * data.period_ns]], dtype=np.float32),
        least_squares=least_squares,
    )
    names, pixels = output_names(1, fits_width or fits_t0), setup.pixels
    outputs, status = np.empty((len(names), pixels), np.float32), np.empty(pixels, np.uint8)
    in_threads(
        lambda start, stop: solve(problem, model.shape(start, stop), start, stop, outputs, status),
        pixels,
        256 if model.has_pixel_tables else 8192,
    )
    return Fit(dict(zip(names, outputs, strict=True)), status)


def fitted_photons(
    setup: Setup, fit: Fit, weights: NDArray[np.float64]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return weighted sums of the fitted curves, and each one's area over a whole period in counts × ns.

    `weights` is (sums, used delays) and the sums are (sums, pixels). They include the background; the
    area does not. Neither includes pile-up.
    """
    model, detector, used = setup.model, setup.detector, setup.used
    if "width_ns" in fit.maps:
        model = model.with_gates(fit.maps["width_ns"], fit.maps["t0_ns"])
    signal_weights = np.zeros((len(weights), used.size), np.float32)
    signal_weights[:, used] = weights * detector.signal_scale[used]
    sums = np.empty((len(weights), setup.pixels), np.float32)
    tau_ns = np.nan_to_num(fit.maps["tau"], nan=1)

    def work(start: int, stop: int) -> None:
        sums[:, start:stop] = np.einsum("sk,kp->sp", signal_weights, evaluate(model, tau_ns, start, stop)[0])

    in_threads(work, setup.pixels, 2048)
    flat = (weights @ detector.background_scale[used]).astype(np.float32)
    sums *= fit.maps["amplitude"]
    sums += flat[:, None] * fit.maps["background"]
    return sums, fit.maps["amplitude"] * model.area_ns()
