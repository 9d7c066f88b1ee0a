"""Single photons from a specimen to T3 records: decay, response, dark counts, dead time and afterpulses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

type Times = NDArray[np.float64]

LINE_START, LINE_STOP, FRAME = 1, 2, 4
_AFTERPULSE_NS = 500.0
_SPECIAL, _OVERFLOW, _WRAP = 1 << 31, 0xFE000000, 1024


class Response(NamedTuple):
    """A Gaussian with the slow tail of a photon that diffuses before it is detected."""

    center_ns: float
    sigma_ns: float
    tail_ns: float


@dataclass(frozen=True)
class Stretch:
    """A part of a scan, as intervals of constant light. Times count pulses from the measurement's start."""

    edges: NDArray[np.int64]
    period_ns: float

    def arrivals(
        self, per_pulse: Times, tau_ns: float, response: Response, rng: np.random.Generator
    ) -> Times:
        """Return when the photons of one species reach the detector, in ns after the first edge."""
        lengths = np.diff(self.edges)
        photons = rng.poisson(per_pulse * lengths)
        count = int(photons.sum())
        pulses = (self.edges[:-1] - self.edges[0]).repeat(photons) + np.floor(
            rng.random(count) * lengths.repeat(photons)
        )
        late_ns = tau_ns * rng.standard_exponential(count) + response.tail_ns * rng.standard_exponential(
            count
        )
        return np.asarray(
            pulses * self.period_ns + late_ns + rng.normal(response.center_ns, response.sigma_ns, count)
        )

    def detections(
        self,
        arrivals: list[Times],
        *,
        dark_per_s: float,
        dead_time_ns: float,
        afterpulsing: float,
        rng: np.random.Generator,
    ) -> Times:
        """Return when a detector fires, in rising order."""
        span_ns = float(self.edges[-1] - self.edges[0]) * self.period_ns
        dark = rng.uniform(0, span_ns, rng.poisson(dark_per_s * span_ns * 1e-9))
        fired = _alive(np.sort(np.concatenate([*arrivals, dark])), dead_time_ns)
        echoes = fired[rng.random(fired.size) < afterpulsing]
        echoes += dead_time_ns + rng.exponential(_AFTERPULSE_NS, echoes.size)
        fired = _alive(np.sort(np.concatenate([fired, echoes]), kind="stable"), dead_time_ns)
        return np.asarray(fired[(fired >= 0) & (fired < span_ns)])

    def records(
        self, detections: list[Times], markers: NDArray[np.int64], masks: NDArray[np.int64], bin_ns: float
    ) -> NDArray[np.uint32]:
        """Return the records of each input's detections and of the markers, with every overflow."""
        pulses, words = [markers], [_SPECIAL | masks << 25]
        for channel, times_ns in enumerate(detections):
            whole = np.floor(times_ns / self.period_ns)
            bins = ((times_ns - whole * self.period_ns) / bin_ns).astype(np.int64)
            # A photon later than the last bin is not recorded.
            seen = bins < 1 << 15
            pulses.append(whole[seen].astype(np.int64) + self.edges[0])
            words.append(channel << 25 | bins[seen] << 10)
        merged = np.concatenate(pulses)
        order = np.argsort(merged, kind="stable")
        first, last = (int(edge) // _WRAP for edge in self.edges[[0, -1]])
        return np.asarray(_encoded(merged[order], np.concatenate(words)[order], first, last))


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _alive(times_ns: Times, dead_time_ns: float) -> Any:
    kept, count, ready_ns = np.empty_like(times_ns), 0, -np.inf
    for time_ns in times_ns:
        if time_ns >= ready_ns:
            kept[count], ready_ns = time_ns, time_ns + dead_time_ns
            count += 1
    return kept[:count]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _encoded(pulses: NDArray[np.int64], words: NDArray[np.int64], wraps: int, last_wrap: int) -> Any:
    records, count = np.empty(pulses.size + last_wrap - wraps, np.uint32), 0
    for at in range(pulses.size + 1):
        wanted = pulses[at] // _WRAP if at < pulses.size else last_wrap
        while wraps < wanted:
            step = min(wanted - wraps, _WRAP - 1)
            records[count] = _OVERFLOW | step
            wraps, count = wraps + step, count + 1
        if at < pulses.size:
            records[count] = words[at] | pulses[at] % _WRAP
            count += 1
    return records[:count]
