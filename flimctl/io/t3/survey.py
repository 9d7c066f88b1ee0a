"""A first look at a block of records: its photons, channels and markers."""

from dataclasses import dataclass

import numpy as np

from flimctl.io.t3.kernels import MARKER, Records, Table, count_delays, count_records, list_markers
from flimctl.io.t3.scan import RecordFormat
from flimctl.vector.compiling import in_threads

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Survey:
    """What a block holds. Times count sync periods from its start, and `pulses` ends at the last overflow."""

    photons: int
    channels: tuple[int, ...]
    markers: Table
    pulses: int


def survey(records: Records, record_format: RecordFormat) -> Survey:
    """Count the photons of `records` and list their markers."""
    layout = int(record_format)
    # One row for each chunk, after a row of zeros that starts the running totals.
    totals = np.zeros((-(-records.size // _CHUNK) + 1, 4), np.int64)

    def count(start: int, stop: int) -> None:
        totals[start // _CHUNK + 1] = count_records(records[start:stop], layout)

    in_threads(count, records.size, _CHUNK)
    firsts, bases = totals[:, 2].cumsum(), totals[:, 3].cumsum()
    markers = np.empty(firsts[-1], MARKER)

    def collect(start: int, stop: int) -> None:
        chunk = start // _CHUNK
        if firsts[chunk + 1] > firsts[chunk]:
            list_markers(records[start:stop], layout, start, bases[chunk], markers[firsts[chunk] :])

    in_threads(collect, records.size, _CHUNK)
    mask = int(np.bitwise_or.reduce(totals[:, 1]))
    channels = tuple(channel for channel in range(64) if mask >> channel & 1)
    return Survey(int(totals[:, 0].sum()), channels, markers, int(bases[-1]))


def usual_last_bin(records: Records, record_format: RecordFormat) -> int:
    """Return the delay that all but 1 % of a sample of the photons stay within."""
    counts = np.zeros(record_format.bins, np.int64)
    count_delays(records[:: max(records.size >> 16, 1)].copy(), int(record_format), counts)
    return int(np.searchsorted(counts.cumsum(), 0.99 * counts.sum()))
