"""Loading the decoder's kernels before records arrive that cannot wait."""

from functools import cache

import numpy as np

from flimctl.io.t3.decoder import T3Histogram
from flimctl.io.t3.scan import T3Scan

_START, _PHOTON, _STOP = 0x82000000, 0x00000001, 0x84000002


@cache
def load_kernels() -> None:
    """Decode one pixel with enough photons to need every usual width of count."""
    records = np.array([_START, *[_PHOTON] * (1 << 16), _STOP], np.uint32)
    T3Histogram(T3Scan(period_ns=2, bin_ns=1, shape=(1, 1))).feed(records)
