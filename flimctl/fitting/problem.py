"""What the solver is given, and how it keeps one group of pixels in rows of lanes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.fitting.screening import Image
from flimctl.physics.grid import Grid
from flimctl.vector.compiling import inline

type Components = tuple[int, ...]
"""One item for each lifetime. A tuple's length is known when compiling, so its loops unroll."""


class Samples(NamedTuple):
    """The gates or bins that are fitted, in order of time since the response begins."""

    delay: NDArray[np.int32]
    since_ns: NDArray[np.float32]
    extent_ns: NDArray[np.float32]
    per_background: NDArray[np.float32]
    """1 / the detector's background scale."""
    zone_start: NDArray[np.int32]
    """Cuts the samples into a few runs; the darkest gives a first background."""
    tilt_variance: float
    """The variance of a flat decay's first moment about its middle, for samples of variance 1."""


class StartTable(NamedTuple):
    """First estimates against a decay's spread, from the model itself. Rows are named in `start`."""

    knots: NDArray[np.float32]
    t0_ns: float
    uses_edge: bool
    """Whether spread is measured from the rising edge, because the response's position is not known."""
    log_tau: NDArray[np.float32]
    share: NDArray[np.float32]
    """With `log_tau`: the components of the summed decay, and their shares of its photons."""
    follows: float
    """How far a pixel's components start from those, relative to its own mean lifetime's distance."""


class Problem(NamedTuple):
    """One image to fit. Maps are flattened, and hold one value if all pixels share it."""

    image: Image
    grid: Grid
    step_ns: float
    """The grid's usual step."""
    samples: Samples
    table: StartTable
    width_ns: NDArray[np.float32]
    t0_ns: NDArray[np.float32]
    background: NDArray[np.float32]
    """The lowest background, or the background itself if it is not fitted."""
    fits_width: bool
    fits_t0: bool
    fits_background: bool
    log_tau_limits: NDArray[np.float32]
    """(component, 2)"""
    species: int
    """How many components are fluorescence. One more is scatter, with no lifetime to speak of."""
    least_squares: bool
    profiles: bool
    """Whether to report the likelihood's slope and curvature along the lifetimes, in place of errors."""


# A group's rows. Each of THETA, STEP, LOW and HIGH is followed by the parameters of `parameter_rows`.
STATUS, PIXEL, PHOTONS, CHI2, ITERATIONS, GAIN, PER_FRAME, READ_VARIANCE, LIVE_SHARE, THETA = range(10)
# In STATUS, beside the values of `Status`:
ACTIVE, VACANT = -1.0, -2.0


@inline
def parameter_rows(components: Components) -> tuple[int, int, int, int]:
    """Return where the amplitudes, background, width and t0 lie, after the logarithms of the lifetimes."""
    n = len(components)
    return n, 2 * n, 2 * n + 1, 2 * n + 2


@inline
def error_rows(components: Components) -> int:
    """Return the number of rows that `errors_of` or `profile_of` may write."""
    n = len(components)
    return max(2 * n + 2, n * (n + 3) // 2)


@inline
def group_rows(components: Components) -> tuple[int, int, int, int, int]:
    """Return the rows STEP, LOW, HIGH and ERROR, and the number of rows in a group."""
    size = 2 * len(components) + 3
    return (
        THETA + size,
        THETA + 2 * size,
        THETA + 3 * size,
        THETA + 4 * size,
        THETA + 4 * size + error_rows(components),
    )
