"""From photons to the detector's record and back: pile-up, gain and noise, on lanes."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.delay import bin_widths_ns
from flimctl.model.maps import Map, flatten_map
from flimctl.model.noise import Analog, Binomial, Poisson
from flimctl.vector.compiling import inline
from flimctl.vector.functions import expm1, log1p, maximum, minimum
from flimctl.vector.lanes import Lanes, Rows, splat

# With no background a bin can expect almost nothing, and one stray photon would weigh infinitely.
_MIN_VARIANCE = 1e-6
# Past this many photons per frame, a gate is saturated to float32's precision.
_MAX_PHOTONS_PER_FRAME = 16.0


class Detector(NamedTuple):
    """A noise model as flattened maps, and what varies from one delay to the next."""

    piles_up: bool
    is_analog: bool
    has_dead_time: bool
    per_frame: NDArray[np.float32]
    """1 / frames, or 0 without pile-up."""
    offset: NDArray[np.float32]
    per_gain: float
    read_variance: NDArray[np.float32]
    """In photons squared."""
    frame_scale: NDArray[np.float32]
    """By delay: the factor on `per_frame`."""
    signal_scale: NDArray[np.float32]
    """By delay: relative exposure."""
    background_scale: NDArray[np.float32]
    """By delay: relative exposure, times a TCSPC bin's relative width."""
    per_pulse: NDArray[np.float32]
    """1 / laser pulses."""
    dead_from: NDArray[np.float32]
    """(delay, 3): where the dead time before a bin's centre begins, as a bin, the part of that bin
    which lies later, and whole periods."""


def describe_detector(data: Decays) -> Detector:
    """Return the detector of `data`, for its pixels in their own order."""
    noise, sizes, delays = data.noise, data.pixel_sizes, data.delay_ns.size
    frames, frame_scale = _by_pixel_and_delay(
        "frames", noise.frames if isinstance(noise, Binomial) else np.inf
    )
    _, exposure = _by_pixel_and_delay("exposure_s", 1.0 if data.exposure_s is None else data.exposure_s)
    width = bin_widths_ns(data.delay_ns) if data.kind == "tcspc" else np.ones(1)
    dead_time_ns = noise.dead_time_ns if isinstance(noise, Poisson) else 0.0
    analog = noise if isinstance(noise, Analog) else Analog(0.0, 1.0, 0.0)
    return Detector(
        piles_up=isinstance(noise, Binomial),
        is_analog=isinstance(noise, Analog),
        has_dead_time=dead_time_ns > 0,
        per_frame=1 / flatten_map(frames, sizes),
        offset=flatten_map(analog.offset, sizes),
        per_gain=1 / analog.gain,
        read_variance=(flatten_map(analog.read_noise, sizes) / np.float32(analog.gain)) ** 2,
        frame_scale=np.full(delays, 1 / frame_scale, np.float32),
        signal_scale=np.full(delays, exposure, np.float32),
        background_scale=np.full(delays, exposure * width / width.mean(), np.float32),
        per_pulse=1 / np.maximum(flatten_map(data.pulses, sizes), 1)
        if data.pulses is not None and dead_time_ns
        else np.zeros(1, np.float32),
        dead_from=_dead_from(data, width, dead_time_ns) if dead_time_ns else np.zeros((1, 3), np.float32),
    )


def _dead_from(data: Decays, width_ns: NDArray[np.float64], dead_time_ns: float) -> NDArray[np.float32]:
    if data.kind != "tcspc" or data.pulses is None:
        raise InputError(
            "Dead time needs TCSPC data and its laser pulses per pixel. "
            "Give pulses=, which is the dwell time over the period."
        )
    edge_ns = np.append(data.delay_ns, data.delay_ns[-1] + width_ns[-1]) - data.delay_ns[0]
    periods, begin_ns = np.divmod(edge_ns[:-1] + width_ns / 2 - dead_time_ns, data.period_ns)
    place = np.interp(begin_ns, edge_ns, np.arange(edge_ns.size))
    first = np.minimum(place.astype(int), width_ns.size - 1)
    return np.column_stack([first, first + 1 - place, -periods]).astype(np.float32)


def _by_pixel_and_delay(name: str, value: Map) -> tuple[Map, NDArray[np.float64]]:
    """Return a map and a profile along ``delay``, of mean 1, whose product is `value`."""
    if not isinstance(value, xr.DataArray) or "delay" not in value.dims:
        return value, np.ones(1)
    by_pixel = value.mean("delay")
    ratio = (value / by_pixel).transpose(..., "delay").values.reshape(-1, value.sizes["delay"])
    if not np.allclose(ratio, ratio[0], rtol=1e-4):
        raise InputError(f"{name} must vary along 'delay' in the same proportions in every pixel.")
    return by_pixel, ratio[0]


@inline
def without_pile_up(recorded: Lanes, per_frame: Lanes) -> Lanes:
    """Return −F ln(1 − recorded/F), the photons behind a record of F frames.

    A saturated gate is taken to have missed half a frame.
    """
    return log1p(maximum(-recorded * per_frame, 0.5 * per_frame - 1.0)) * (-1.0 / per_frame)


@inline
def running_sum(counts: Rows, delays: int, sums: Rows) -> None:
    """Write the counts up to and including each delay."""
    total = splat(0.0)
    for delay in range(delays):
        total += counts[delay]
        sums[delay] = total


@inline
def dead_share(detector: Detector, counts: Rows, sums: Rows, delay: int) -> Lanes:
    """Return in how many periods the detector was dead at this delay: the counts in the dead time before."""
    first, later, periods = (
        int(detector.dead_from[delay, 0]),
        detector.dead_from[delay, 1],
        detector.dead_from[delay, 2],
    )
    before = sums[first] - later * counts[first]
    return sums[delay] - 0.5 * counts[delay] - before + periods * sums[len(detector.dead_from) - 1]


@inline
def variance(photons: Lanes, piles_up: bool, per_frame: Lanes, read_variance: Lanes) -> Lanes:
    """Return 1 / the Fisher information that one record holds about its expected `photons`.

    It is the photons themselves for Poisson counts, and F (exp(photons/F) − 1) with pile-up.
    """
    if piles_up:
        photons = expm1(minimum(photons * per_frame, _MAX_PHOTONS_PER_FRAME)) * (1.0 / per_frame)
    return maximum(photons + read_variance, _MIN_VARIANCE)


@inline
def score(recorded: Lanes, information: Lanes, per_frame: Lanes, read_variance: Lanes) -> Lanes:
    """Return the derivative of a record's log-likelihood by its expected photons."""
    return (recorded + read_variance) * (information + per_frame) - 1.0
