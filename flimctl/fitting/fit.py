"""Fitting every pixel of an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.fitting.problem import Problem
from flimctl.fitting.setup import Setup
from flimctl.fitting.solver import output_rows, solve
from flimctl.fitting.species import Species
from flimctl.fitting.start import order_samples, start_table
from flimctl.model.maps import flatten_map
from flimctl.model.status import Status
from flimctl.physics.curves import evaluate
from flimctl.physics.forward import typical
from flimctl.vector.compiling import in_threads

_BY_COMPONENT = ("tau", "amplitude", "tau_sd", "fraction_sd", "slope", "curvature")


@dataclass(frozen=True)
class Fit:
    """Flattened maps by name, NaN wherever `status` is not 0 (but for ``photons``).

    ``tau``, ``amplitude`` and their like have a row for each component, with scatter last.
    """

    maps: dict[str, NDArray[np.float32]]
    status: NDArray[np.uint8]

    def reject(self, status: Status) -> None:
        """Take back every answer, for this reason."""
        self.status[self.status == Status.GOOD] = status
        for name in self.maps.keys() - {"photons"}:
            self.maps[name][:] = np.nan


def fit_pixels(
    setup: Setup, species: Species | None = None, *, least_squares: bool = False, profiles: bool = False
) -> Fit:
    """Fit lifetimes, amplitudes, and what is unknown of the background and the gate, to each pixel.

    Parameters
    ----------
    setup
        The image, and what to use of it.
    species
        The components; by default one free lifetime.
    least_squares
        Minimise the unweighted squares of pile-up-corrected counts, instead of maximising the likelihood.
    profiles
        In place of errors, give the ``slope`` and ``curvature`` of each pixel's best likelihood along the
        logarithms of fixed lifetimes. Amplitudes and background are then unbounded, because bounds would
        bias a sum over many pixels.
    """
    species = species or Species()
    data, detector, background = setup.data, setup.detector, setup.background
    fits_width, fits_t0 = (name in setup.unknown and not setup.tail_only for name in ("width_ns", "t0_ns"))
    limits = species.log_tau_limits(data.period_ns)
    parameters = len(limits) + np.count_nonzero(np.diff(limits)) + (background is None) + fits_width + fits_t0
    if (delays := np.unique(data.delay_ns[setup.used]).size) < parameters:
        raise InputError(
            f"{parameters} parameters cannot be fitted to {delays} delays. "
            "Use more delays, or give the response and the background."
        )
    model = setup.model
    samples = order_samples(data.delay_ns, setup.used, setup.response_span_ns[0], data.period_ns, detector)
    lowest = -1e29 if least_squares or profiles else 0.0
    problem = Problem(
        image=setup.image,
        grid=model.grid,
        step_ns=typical(model.grid.step_ns),
        samples=samples,
        table=start_table(
            setup.typical,
            samples,
            detector,
            species.guess(setup),
            uses_edge=fits_t0 or model.has_pixel_tables,
        ),
        width_ns=model.width_ns,
        t0_ns=model.t0_ns,
        background=flatten_map(lowest if background is None else background, data.pixel_sizes),
        fits_width=fits_width,
        fits_t0=fits_t0,
        fits_background=background is None,
        log_tau_limits=limits,
        species=species.count,
        least_squares=least_squares,
        profiles=profiles,
    )
    rows, pixels = output_rows(len(limits), fits_width or fits_t0, profiles), setup.pixels
    outputs, status = np.empty((sum(rows.values()), pixels), np.float32), np.empty(pixels, np.uint8)
    in_threads(
        lambda start, stop: solve(problem, model.shape(start, stop), start, stop, outputs, status),
        pixels,
        256 if model.has_pixel_tables else 8192,
    )
    parts = zip(rows, np.split(outputs, np.cumsum(list(rows.values()))[:-1]), strict=True)
    return Fit({name: part if name in _BY_COMPONENT else part[0] for name, part in parts}, status)


def one_curve(
    setup: Setup, tau_ns: NDArray[np.floating], amplitude: NDArray[np.floating], background: float
) -> NDArray[np.float64]:
    """Return the expected photons at every delay of a single decay, before pile-up."""
    (curves,) = evaluate(setup.model, tau_ns.astype(np.float32), 0, tau_ns.size)
    detector = setup.detector
    return np.asarray(
        curves @ amplitude * detector.signal_scale + background * detector.background_scale, np.float64
    )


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
    flat = (weights @ detector.background_scale[used]).astype(np.float32)
    sums = flat[:, None] * fit.maps["background"]
    components = list(zip(np.nan_to_num(fit.maps["tau"], nan=1), fit.maps["amplitude"], strict=True))

    def work(start: int, stop: int) -> None:
        for tau_ns, amplitude in components:
            (curves,) = evaluate(model, tau_ns, start, stop)
            sums[:, start:stop] += np.einsum("sk,kp->sp", signal_weights, curves) * amplitude[start:stop]

    in_threads(work, setup.pixels, 2048)
    return sums, fit.maps["amplitude"].sum(axis=0) * model.area_ns()
