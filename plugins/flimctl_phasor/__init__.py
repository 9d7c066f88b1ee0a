"""The ``phasor`` analysis: each decay's Fourier coefficient, corrected for the response."""

from flimctl_phasor.analysis import Phasor

__all__ = ["Phasor"]
