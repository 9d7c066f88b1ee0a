"""A fit's settings as sentences for a paper."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flimctl_lsq.analysis import Lsq


def sentences(fit: Lsq, *, least_squares: bool) -> Iterator[str]:
    """Yield what was fitted, and how."""
    model = ("a single exponential", "a sum of two exponentials", "a sum of three exponentials")
    what = "The tail of each decay" if fit.tail else "Each decay"
    convolved = "" if fit.tail else ", convolved with the response under periodic excitation,"
    method = "unweighted least squares" if least_squares else "maximum likelihood"
    yield f"{what} was fitted with {model[fit.components - 1]}{convolved} by {method}."
    if fit.scatter:
        yield "Scattered light was fitted as a component in the shape of the response."
    if fit.shared:
        yield "The lifetimes were fitted globally, and their amplitudes in each pixel."
    for given in filter(None, fit.tau_ns or ()):
        if isinstance(given, tuple):
            yield f"One lifetime was kept between {given[0]:g} and {given[1]:g} ns."
        else:
            yield f"One lifetime was fixed at {given:g} ns."
    if fit.donor_tau_ns:
        fixed = ", at which the longer lifetime was fixed" * (fit.components == 2)
        yield f"FRET was quantified against a donor lifetime of {fit.donor_tau_ns:g} ns{fixed}."
    if fit.preset == "paper":
        yield "Pixels below an intensity threshold that slides across the sensor were excluded."
