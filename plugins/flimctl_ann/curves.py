"""Synthetic decays for training and testing, from the forward model that the fitter uses."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.api import Analog, Binomial, Decays, Poisson, Setup, expected_counts
from flimctl_ann.axis import Axis, Response
from flimctl_ann.kernel import MAX_BACKGROUND, MAX_PILE_UP, MIN_FRAMES
from flimctl_ann.recipe import LOG_TAU, T0, WIDTH, Recipe

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Truth:
    """The parameters of a row of curves. A TCSPC response is one for the whole row, as it is for an image."""

    tau_ns: Floats
    t0_ns: Floats
    width_ns: Floats
    total: Floats
    """Expected photons, the background's included."""
    background: Floats
    """Its share of `total`."""

    def response(self, axis: Axis) -> Response:
        """Return the true response."""
        values = (
            along_x(both) if axis.shape == "gate" else float(both[0]) for both in (self.t0_ns, self.width_ns)
        )
        return axis.response(*values)


def along_x(values: NDArray[np.floating]) -> xr.DataArray:
    """Return a map with one value for each curve."""
    return xr.DataArray(values, dims="x")


def draw_truth(
    axis: Axis, recipe: Recipe, count: int, random: np.random.Generator, *, margins: bool
) -> Truth:
    """Return parameters within a recipe's ranges, and with `margins` fewer and fewer beyond them."""
    drawn = recipe.drawn()

    def spread(quantity: int, limits: Floats | tuple[float, float], size: int) -> Floats:
        values = random.uniform(limits[0], limits[1], size)
        if margins:
            low, high = drawn[quantity]
            # Level a little way past each limit, so that no slope biases the estimates within it.
            reach = np.array([low - limits[0], high - limits[1]])
            values = random.uniform(limits[0] + 0.3 * reach[0], limits[1] + 0.3 * reach[1], size)
            values += random.choice(reach, size) * 0.7 * random.random(size) ** 2
        return np.resize(values, count)

    log_photons = np.log(recipe.photons) + (np.array([-1.0, 0.2]) if margins else 0.0)
    # The brightest decays are few: they would otherwise take most of the network's effort.
    rank = random.random(count)
    photons = np.exp(log_photons[0] + np.ptp(log_photons) * (0.8 * rank + 0.2 * rank**8))
    level = random.random(count)
    background = np.where(level < 0.06, 0.0, MAX_BACKGROUND * random.random(count) ** 2.5)
    total = photons / (1 - background)
    if margins:
        # Pixels with next to nothing but background.
        empty = level > 0.96
        background = np.where(empty, np.minimum(random.uniform(MAX_BACKGROUND, 1.05, count), 1), background)
        total = np.where(empty, photons * np.exp(random.uniform(0, 2, count)), total)
    responses = count if axis.shape == "gate" else 1
    return Truth(
        tau_ns=np.exp(spread(LOG_TAU, np.log(recipe.tau_ns), count)),
        t0_ns=spread(T0, recipe.t0_ns, responses),
        width_ns=np.ones(count) if axis.shape == "measured" else spread(WIDTH, recipe.width_ns, responses),
        total=total,
        background=background,
    )


def signal_shares(axis: Axis, truth: Truth) -> NDArray[np.float32]:
    """Return (delay, curve): each delay's share of the signal."""
    shares = expected_counts(
        axis.delay_ns,
        period_ns=axis.period_ns,
        response=truth.response(axis),
        tau_ns=along_x(truth.tau_ns),
        kind=axis.kind,
    ).values
    shares = np.maximum(shares * np.array(axis.signal_scale, np.float32)[:, None], 1e-20)
    return np.asarray(shares / shares.sum(axis=0))


def record(
    shares: NDArray[np.floating],
    flat: NDArray[np.floating],
    truth: Truth,
    random: np.random.Generator,
    *,
    frame_scale: Floats | None = None,
    read_noise: float = 0.0,
) -> tuple[NDArray[np.float32], Poisson | Binomial | Analog]:
    """Return noisy (delay, curve) counts and their noise: with pile-up if there is a `frame_scale`."""
    mean = shares * (truth.total * (1 - truth.background)) + np.outer(
        flat / flat.sum(), truth.total * truth.background
    )
    count = truth.total.size
    if frame_scale is not None:
        # Half of the sensors count 8 or 9 bits; the others sum images or pixels.
        frames = np.where(
            random.random(count) < 0.5,
            random.choice([255, 510], count),
            np.exp(random.uniform(np.log(MIN_FRAMES), np.log(20_000), count)),
        )
        peak = (mean * frame_scale[:, None]).max(axis=0)
        too_few = peak > 1.5 * MAX_PILE_UP * frames
        frames = np.where(
            too_few, peak / (1.5 * MAX_PILE_UP * random.random(count) ** 3 + 0.02), frames
        ).round()
        by_delay = frames / frame_scale[:, None]
        counts = random.binomial(by_delay.round().astype(np.int64), -np.expm1(-mean / by_delay))
        even = np.ptp(frame_scale) == 0
        noise = Binomial(along_x(frames) if even else xr.DataArray(by_delay, dims=("delay", "x")))
        return np.minimum(counts, by_delay).astype(np.float32), noise
    recorded = random.poisson(mean).astype(np.float32)
    if not read_noise:
        return recorded, Poisson()
    deviation = random.uniform(0, 1.05 * read_noise, count)
    return (recorded + random.normal(0, deviation, mean.shape)).astype(np.float32), Analog(
        0.0, 1.0, along_x(deviation)
    )


def draw_image(
    axis: Axis,
    recipe: Recipe,
    truth: Truth,
    shares: NDArray[np.float32],
    random: np.random.Generator,
    *,
    piles_up: bool = False,
    known: tuple[bool, bool, bool] = (False, False, False),
) -> Setup:
    """Return a noisy image of `truth`, whose t0, width and background are given if they are `known`."""
    counts, noise = record(
        shares,
        np.array(axis.background_scale),
        truth,
        random,
        frame_scale=np.array(axis.frame_scale) if piles_up else None,
        read_noise=recipe.read_noise,
    )
    response = truth.response(axis)
    if axis.shape == "gate":
        response = axis.response(
            along_x(truth.t0_ns) if known[0] else None, along_x(truth.width_ns) if known[1] else None
        )
    data = Decays(
        xr.DataArray(counts, dims=("delay", "x"), coords={"delay": list(axis.delay_ns)}),
        period_ns=axis.period_ns,
        kind=axis.kind,
        response=response,
        noise=noise,
        exposure_s=xr.DataArray(list(axis.signal_scale), dims="delay"),
    )
    setup = Setup(data, axis.window_ns, settled=None if axis.shape == "gate" else response)
    if not known[2]:
        return setup
    return setup.with_background(
        along_x(truth.total * truth.background / setup.detector.background_scale.sum())
    )
