"""Tiny images that make an analysis load its kernels before the first real one arrives."""

from dataclasses import replace

import numpy as np

from flimctl.model.decays import Decays
from flimctl.model.response import GateResponse
from flimctl.physics.curves import expected_counts


def example_decays() -> tuple[Decays, Decays]:
    """Return one gated decay with its gate unknown, and with it known."""
    gate = GateResponse(width_ns=3.8, t0_ns=4.5)
    share = expected_counts(np.arange(30) * 0.5, period_ns=40.0, response=gate, tau_ns=2.0)
    known = Decays(1000 * share + 1, period_ns=40.0, response=gate)
    return replace(known, response=GateResponse()), known
