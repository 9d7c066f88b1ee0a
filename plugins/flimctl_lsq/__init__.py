"""The ``lsq`` analysis: reconvolution fits of gates and TCSPC histograms."""

from flimctl_lsq.analysis import Lsq

__all__ = ["Lsq"]
