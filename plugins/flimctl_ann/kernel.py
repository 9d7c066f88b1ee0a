"""One pass from raw counts to a network's inputs, and through its layers to a lifetime and a verdict."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Image, Status, close_tally, live_share, open_tally, read_photons, variance
from flimctl.api import vector as v
from flimctl_ann.recipe import BACKGROUND, LOG_TAU, T0, WIDTH

NAMES = ("tau", "tau_sd", "photons", "misfit")
TAU, TAU_SD, PHOTONS, MISFIT = range(4)

# After one input for each group of delays come these, then a flag and a value for t0, width and background.
LOG_TOTAL, PILE_UP, READ_NOISE, GIVEN = range(4)
EXTRA_INPUTS = GIVEN + 6
# The estimator gives each quantity, then the logarithm of each one's deviation.
QUANTITIES = 4
# A layer's outputs are computed this many at a time.
BLOCK = 8

# Added to counts under a root, which makes their noise the same at every level (Anscombe).
ROOT_OFFSET = 0.375
# Photons per frame in the brightest gate, and the fewest frames, among the training curves.
MAX_PILE_UP, MIN_FRAMES = 6.5, 15
SATURATED_SHARE = 0.05
MAX_BACKGROUND = 0.85
# The paper takes the background from this many first gates.
DARK_GATES = 5
# An estimate is out of range when it lies this many deviations beyond it.
_BEYOND = 2.5
# A lifetime far beyond the period leaves a small step on what looks like background. It shows as more
# than this share of background, or as a long lifetime that stays this vague with this many counts.
_FAR_BACKGROUND, _VAGUE, _BRIGHT = 0.885, 0.33, 3000.0
# How much better than a flat line a decay must explain the counts.
_SIGNIFICANT_CHI2 = 6.0


class Layers(NamedTuple):
    """Dense layers. For each block of outputs, `weights` holds the biases and then a row for each input."""

    weights: NDArray[np.float32]
    sizes: NDArray[np.int64]
    """Inputs, then each layer's outputs."""
    is_smooth: bool
    """SiLU between the layers, or else ReLU."""


class Encoding(NamedTuple):
    """How an image becomes a network's inputs. Maps are flattened."""

    order: NDArray[np.int32]
    """The used delays, from the earliest."""
    group_stop: NDArray[np.int32]
    """Where in `order` each group ends."""
    flat_share: NDArray[np.float32]
    """Each group's share of the background."""
    is_known: tuple[bool, bool, bool]
    t0: NDArray[np.float32]
    width: NDArray[np.float32]
    """Both scaled as `Recipe.scaled` does."""
    background: NDArray[np.float32]
    """Counts over all used delays."""


class Judge(NamedTuple):
    """The networks, and what they were trained on."""

    estimator: Layers
    decoder: Layers
    paper: Layers
    """Without layers unless the lifetime is to come from the paper's network."""
    limits: NDArray[np.float32]
    """The scaled (lowest, highest) of ln τ, t0 and width."""
    log_tau_scale: tuple[float, float]
    tau_ns: tuple[float, float]
    min_photons: float
    max_photons: float
    max_read_variance: float
    sd_correction: tuple[float, float]
    chi2_base: float
    chi2_per_photon: float
    max_misfit: float


def scratch_rows(delays: int, widest: int) -> int:
    """Return the rows of memory that the kernels need, for layers of up to `widest` units."""
    return delays + 4 * widest + v.tile_rows(delays)


@v.inline
def _dense(layers: Layers, inputs: v.Rows, spare: v.Rows, widest: int) -> v.Rows:
    """Return the last layer's outputs, which lie in the 2 × `widest` rows of `spare`."""
    sums, address = v.registers(), layers.weights.ctypes.data
    last = layers.sizes.size - 2
    for layer in range(last + 1):
        outputs = spare + layer % 2 * widest
        for first in range(0, layers.sizes[layer + 1], BLOCK):
            for i in range(BLOCK):
                sums[i] = v.rows_at(address)[0, i]
            for k in range(layers.sizes[layer]):
                address += 4 * BLOCK
                for i in range(BLOCK):
                    sums[i] += inputs[k] * v.rows_at(address)[0, i]
            address += 4 * BLOCK
            for i in range(BLOCK):
                outputs[first + i] = sums[i]
        if layer < last:
            for i in range(layers.sizes[layer + 1]):
                x = outputs[i]
                outputs[i] = (
                    x / (1.0 + v.exp_negative(v.maximum(x, -30.0))) if layers.is_smooth else v.maximum(x, 0.0)
                )
        inputs = outputs
    return inputs


@v.inline
def _encode(
    image: Image, code: Encoding, pixel: int, counts: v.Rows, photons: v.Rows, pooled: v.Rows, inputs: v.Rows
) -> tuple[v.Lanes, v.Lanes, v.Lanes]:
    """Write the photons by delay and by group, and the inputs.

    Return the recorded counts, a status, and the photons in all.
    """
    tally, groups = v.registers(), code.group_stop.size
    open_tally(image, pixel, counts, tally)
    total, peak, first = v.splat(0.0), v.splat(0.0), 0
    for group in range(groups):
        part = v.splat(0.0)
        for k in range(first, code.group_stop[group]):
            photons[k] = read_photons(image, pixel, counts, code.order[k], tally)
            part += photons[k]
        pooled[group] = part
        total += part
        peak = v.maximum(part * (1.0 / (code.group_stop[group] - first)), peak)
        first = code.group_stop[group]
    recorded, status = close_tally(image, pixel, counts, tally, SATURATED_SHARE)
    # What dead time took brings no information, so such a decay is as noisy as a dimmer one.
    live = live_share(image, tally)
    given_background = v.load_map(code.background, pixel) / total
    total = v.maximum(total * live, 1.0)
    read_variance, per_total, first = v.load_map(image.detector.read_variance, pixel), 1.0 / total, 0
    for group in range(groups):
        pooled[group] = pooled[group] * live + read_variance * (code.group_stop[group] - first) + ROOT_OFFSET
        inputs[group] = v.sqrt(v.maximum(pooled[group], 0.0) * per_total)
        first = code.group_stop[group]
    extra = inputs + groups
    extra[LOG_TOTAL] = v.log(total)
    extra[PILE_UP] = peak * v.load_map(image.detector.per_frame, pixel)
    extra[READ_NOISE] = v.sqrt(read_variance * code.order.size * per_total)
    for i in range(3):
        extra[GIVEN + 2 * i] = 1.0 if code.is_known[i] else 0.0
    extra[GIVEN + 1], extra[GIVEN + 3] = v.load_map(code.t0, pixel), v.load_map(code.width, pixel)
    extra[GIVEN + 5] = v.minimum(given_background, 1.5) if code.is_known[2] else v.splat(0.0)
    return recorded, status, total


@v.inline
def _scale_as_paper(photons: v.Rows, delays: int) -> v.Lanes:
    """Subtract the background, scale the peak to 1, and return the peak."""
    background, peak = v.splat(0.0), v.splat(1.0)
    for k in range(DARK_GATES):
        background += photons[k] * (1 / DARK_GATES)
    for k in range(delays):
        peak = v.maximum(photons[k] - background, peak)
    per_peak = 1.0 / peak
    for k in range(delays):
        photons[k] = (photons[k] - background) * per_peak
    return peak


@v.kernel
def encode(
    image: Image,
    code: Encoding,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    features: NDArray[np.float32],
) -> None:
    """Write the estimator's inputs and then, if there are rows for them, the peak and the paper's inputs."""
    inputs, count = v.rows_at(memory.ctypes.data), code.group_stop.size + EXTRA_INPUTS
    photons = inputs + (count + 1)
    pooled = photons + image.cube.delays
    tile = pooled + count
    for pixel in range(start, stop, v.LANES):
        counts = v.next_group(image.cube, pixel, start, stop, tile)
        _encode(image, code, pixel, counts, photons, pooled, inputs)
        if len(features) > count:
            inputs[count] = _scale_as_paper(photons, code.order.size)
        for row in range(len(features)):
            v.store_map(features[row], pixel, inputs[row])


@v.inline
def _chi2(
    image: Image,
    code: Encoding,
    pixel: int,
    pooled: v.Rows,
    roots: v.Rows,
    total: v.Lanes,
    background: v.Lanes,
) -> tuple[v.Lanes, v.Lanes]:
    """Return how far the groups lie from a curve, and from a flat line.

    The curve is given as the root of each group's share of the signal.
    """
    detector = image.detector
    per_frame, read_variance = (
        v.load_map(detector.per_frame, pixel),
        v.load_map(detector.read_variance, pixel),
    )
    chi2, flat_chi2, first = v.splat(0.0), v.splat(0.0), 0
    for group in range(code.group_stop.size):
        delays, first = code.group_stop[group] - first, code.group_stop[group]
        share = (1.0 - background) * roots[group] * roots[group] + background * code.flat_share[group]
        offset, root = read_variance * delays + ROOT_OFFSET, v.sqrt(v.maximum(pooled[group], 0.0))
        expected = total * share + offset
        gap, flat_gap = root - v.sqrt(expected), root - v.sqrt(total * code.flat_share[group] + offset)
        each = expected * (1.0 / delays)
        weight = 4.0 * each / variance(each, detector.piles_up, per_frame, v.splat(0.0))
        chi2 += weight * gap * gap
        flat_chi2 += weight * flat_gap * flat_gap
    return chi2, flat_chi2


@v.inline
def _settle(code: Encoding, judge: Judge, estimates: v.Rows, extra: v.Rows, found: v.Rows) -> v.Lanes:
    """Write each quantity, as given or else as estimated, and return where one is out of range."""
    outside = v.splat(0.0) > 1.0
    for i in (LOG_TAU, T0, WIDTH):
        value, slack = estimates[i], _BEYOND * _exp(estimates[QUANTITIES + i])
        if i != LOG_TAU and code.is_known[i - 1]:
            value, slack = extra[GIVEN + 2 * i - 1], v.splat(1e-4)
        low, high = judge.limits[i, 0], judge.limits[i, 1]
        outside |= (value + slack < low) | (value - slack > high)
        # Half way to the edge of what was drawn, an estimate stops following the truth.
        outside |= (2.0 * value < low - 1.0) | (2.0 * value > high + 1.0)
        found[i] = v.clip(value, -1.0, 1.0)
    background = extra[GIVEN + 5] if code.is_known[2] else 0.5 + 0.5 * estimates[BACKGROUND]
    found[BACKGROUND] = v.clip(background, 0.0, 1.0)
    return outside


@v.kernel
def infer(
    image: Image,
    code: Encoding,
    judge: Judge,
    widest: int,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    outputs: NDArray[np.float32],
    statuses: NDArray[np.uint8],
) -> None:
    """Write the rows `NAMES` of `outputs` for the pixels from `start` to `stop`."""
    photons, found = v.rows_at(memory.ctypes.data), v.registers()
    pooled = photons + image.cube.delays
    inputs, spare, tile = pooled + widest, pooled + 2 * widest, pooled + 4 * widest
    extra = inputs + code.group_stop.size
    for pixel in range(start, stop, v.LANES):
        counts = v.next_group(image.cube, pixel, start, stop, tile)
        recorded, status, total = _encode(image, code, pixel, counts, photons, pooled, inputs)
        estimates = _dense(judge.estimator, inputs, spare, widest)

        outside = _settle(code, judge, estimates, extra, found)
        outside |= v.load_map(image.detector.read_variance, pixel) > judge.max_read_variance
        outside |= v.load_map(image.detector.per_frame, pixel) > 1.001 / MIN_FRAMES
        background = found[BACKGROUND]
        signal = total * (1.0 - background)
        outside |= (signal > 1.1 * judge.max_photons) | (background > _FAR_BACKGROUND)

        (middle, half), (slope, offset) = judge.log_tau_scale, judge.sd_correction
        tau = _exp(estimates[LOG_TAU] * half + middle)
        tau_sd = tau * _exp((estimates[QUANTITIES + LOG_TAU] + math.log(half)) * (1.0 + slope) + offset)
        outside |= tau + _BEYOND * tau_sd < judge.tau_ns[0]
        outside |= (tau_sd > _VAGUE * tau) & (tau > 0.5 * judge.tau_ns[1]) & (total > _BRIGHT)

        chi2, flat_chi2 = _chi2(
            image, code, pixel, pooled, _dense(judge.decoder, found, spare, widest), total, background
        )
        limit = judge.chi2_base + judge.chi2_per_photon * total
        misfit = chi2 / limit
        if judge.paper.sizes.size:
            _scale_as_paper(photons, code.order.size)
            tau = _dense(judge.paper, photons, spare, widest)[0]
            outside |= tau <= 0.0

        verdict = v.where(misfit <= judge.max_misfit, Status.GOOD.value, Status.MISFIT.value)
        verdict = v.where(outside, Status.OUT_OF_RANGE.value, verdict)
        verdict = v.where(signal < 0.45 * judge.min_photons, Status.TOO_DIM.value, verdict)
        faint = (flat_chi2 - chi2 < _SIGNIFICANT_CHI2) & ((misfit <= judge.max_misfit) | (flat_chi2 < limit))
        verdict = v.where(faint, Status.NO_DECAY.value, verdict)
        verdict = v.where(extra[PILE_UP] > MAX_PILE_UP, Status.SATURATED.value, verdict)
        # A NaN in a map of the calibration.
        given = extra[GIVEN + 1] + extra[GIVEN + 3] + v.load_map(code.background, pixel)
        verdict = v.where(v.magnitude(given) < 1e30, verdict, Status.INVALID.value)
        screened = status == Status.GOOD.value
        status = v.where(screened, verdict, status)
        answered = status == Status.GOOD.value
        v.store_map(outputs[TAU], pixel, v.where(answered, tau, np.nan))
        v.store_map(outputs[TAU_SD], pixel, v.where(answered, tau_sd, np.nan))
        v.store_map(outputs[PHOTONS], pixel, recorded)
        v.store_map(outputs[MISFIT], pixel, v.where(screened, misfit, np.nan))
        v.store_status(statuses, pixel, status)


@v.inline
def _exp(x: v.Lanes) -> v.Lanes:
    return v.exp_negative(-v.minimum(x, 30.0))
