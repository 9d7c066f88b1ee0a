"""The ``bnp`` analysis: the number of species, their lifetimes and their maps, from few photons."""

from flimctl_bnp.analysis import Bnp
from flimctl_bnp.layout import posterior

__all__ = ["Bnp", "posterior"]
