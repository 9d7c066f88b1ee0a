"""One pass from raw counts to corrected phasors and their lifetimes."""

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Image, Status, close_tally, open_tally, read_photons
from flimctl.api import vector as v
from flimctl_phasor.response import ResponsePhasor
from flimctl_phasor.tail import AREA, BASE, COSINE, EARLY, LATE, LEFT_IN_BASE, SINE, Tail

NAMES = ("g", "s", "tau_phase", "tau_modulation", "photons")
G, S, TAU_PHASE, TAU_MODULATION, PHOTONS = range(5)

MAX_EXTRAPOLATED_SHARE = 0.1


@v.kernel
def phasors(
    image: Image,
    tail: Tail,
    response: ResponsePhasor,
    omega_per_ns: float,
    start: int,
    stop: int,
    memory: NDArray[np.float32],
    outputs: NDArray[np.float32],
    statuses: NDArray[np.uint8],
) -> None:
    """Write the rows `NAMES` of `outputs` for the pixels from `start` to `stop`."""
    tally, sums = v.registers(), v.registers()
    for pixel in range(start, stop, v.LANES):
        counts = v.next_group(image.cube, pixel, start, stop, v.rows_at(memory.ctypes.data))
        open_tally(image, pixel, counts, tally)
        # The same loop three times, so that the compiler leaves each only the corrections that it needs.
        if image.detector.is_analog or image.detector.has_dead_time:  # noqa: SIM114
            _add_up(image, tail, pixel, counts, tally, sums)
        elif image.detector.piles_up:
            _add_up(image, tail, pixel, counts, tally, sums)
        else:
            _add_up(image, tail, pixel, counts, tally, sums)
        photons, status = close_tally(image, pixel, counts, tally, 0.0)

        base = sums[BASE] + v.load_map(tail.base, pixel)
        drop = v.maximum(sums[EARLY] - base, 1e-20)
        ratio = (sums[LATE] - base) / drop
        held = v.clip(ratio, 0.0, min(tail.max_ratio, 0.99))
        x, size = held * (2 / tail.max_ratio) - 1.0, drop / (1.0 - held)
        background = base - size * v.polynomial(tail.completion[LEFT_IN_BASE], x)
        extrapolated = size * v.polynomial(tail.completion[AREA], x)
        area = sums[AREA] - background * tail.flat[AREA] + extrapolated
        real = sums[COSINE] - background * tail.flat[COSINE] + size * v.polynomial(tail.completion[COSINE], x)
        imaginary = sums[SINE] - background * tail.flat[SINE] + size * v.polynomial(tail.completion[SINE], x)

        breadth = v.load_map(response.size, pixel)
        cos, sin = v.cos_sin(v.load_map(response.position_ns, pixel) * omega_per_ns)
        scale = 1.0 / (area * v.polynomial(response.polynomial, breadth * breadth))
        g, s = (real * cos + imaginary * sin) * scale, (imaginary * cos - real * sin) * scale

        too_slow = (ratio > tail.max_ratio) & (drop * tail.flat[AREA] > MAX_EXTRAPOLATED_SHARE * area)
        doubtful = too_slow | (extrapolated > MAX_EXTRAPOLATED_SHARE * area)
        verdict = v.where(doubtful, Status.EXTRAPOLATED.value, Status.GOOD.value)
        verdict = v.where(v.magnitude(g + s) < 1e30, verdict, Status.INVALID.value)
        # A signal within three deviations of its noise, the background's included, is no signal.
        per_ns = image.used.size / tail.flat[AREA]
        from_base = v.maximum(base + tail.base_variance, 0.0) * (tail.base_variance * image.used.size**2)
        faint = area * per_ns < 3.0 * v.sqrt(v.maximum(sums[AREA] * per_ns, 0.0) + from_base)
        status = v.where(status == Status.GOOD.value, v.where(faint, Status.NO_DECAY.value, verdict), status)
        answered = (status == Status.GOOD.value) | (status == Status.EXTRAPOLATED.value)
        _store(v.where(answered, g, np.nan), v.where(answered, s, np.nan), omega_per_ns, pixel, outputs)
        v.store_map(outputs[PHOTONS], pixel, photons)
        v.store_status(statuses, pixel, status)


@v.inline
def _add_up(image: Image, tail: Tail, pixel: int, counts: v.Rows, tally: v.Rows, sums: v.Rows) -> None:
    for i in range(6):
        sums[i] = 0.0
    first, even, odd = max(image.used[0], 0), v.registers(), v.registers()
    for stretch in range(len(tail.means)):
        begin, end = max(tail.edges[stretch], 0), tail.edges[stretch + 1]
        for i in range(EARLY):
            even[i] = odd[i] = 0.0
        # Two samples at a time, so that no addition waits for the one before.
        for k in range(begin, end - 1, 2):
            _add(even, tail, k, read_photons(image, pixel, counts, first + k, tally))
            _add(odd, tail, k + 1, read_photons(image, pixel, counts, first + k + 1, tally))
        if (end - begin) % 2:
            _add(even, tail, end - 1, read_photons(image, pixel, counts, first + end - 1, tally))
        for i in range(EARLY):
            sums[i] += even[i] + odd[i]
            sums[EARLY + i] += (even[AREA] + odd[AREA]) * tail.means[stretch, i]


@v.inline
def _add(sums: v.Rows, tail: Tail, k: int, photons: v.Lanes) -> None:
    for i in range(EARLY):
        sums[i] += photons * tail.weights[np.uintp(k), i]


@v.inline
def _store(g: v.Lanes, s: v.Lanes, omega_per_ns: float, pixel: int, outputs: NDArray[np.float32]) -> None:
    v.store_map(outputs[G], pixel, g)
    v.store_map(outputs[S], pixel, s)
    v.store_map(outputs[TAU_PHASE], pixel, s / (g * omega_per_ns))
    # Noise can put a phasor outside the unit circle, where no lifetime is short enough.
    v.store_map(
        outputs[TAU_MODULATION],
        pixel,
        v.sqrt(v.maximum(0.0, 1.0 / (g * g + s * s) - 1.0)) * (1 / omega_per_ns),
    )


@v.kernel
def update_lifetimes(omega_per_ns: float, outputs: NDArray[np.float32]) -> None:
    """Work the lifetimes out again after g and s have changed."""
    for pixel in range(0, outputs.shape[1], v.LANES):
        _store(v.load_map(outputs[G], pixel), v.load_map(outputs[S], pixel), omega_per_ns, pixel, outputs)
