"""From the solver's rows to the variables that users read."""

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Fit, Species

type Maps = dict[str, NDArray[np.float32]]

UNITS = {
    "tau": "ns",
    "tau_sd": "ns",
    "fraction": "1",
    "fraction_sd": "1",
    "tau_amplitude": "ns",
    "tau_amplitude_sd": "ns",
    "tau_intensity": "ns",
    "tau_intensity_sd": "ns",
    "fret_efficiency": "1",
    "fret_efficiency_sd": "1",
    "interacting_fraction": "1",
    "interacting_fraction_sd": "1",
    "photons": "counts",
    "amplitude": "counts",
    "scatter": "counts",
    "background": "counts",
    "chi2": "1",
    "width_ns": "ns",
    "t0_ns": "ns",
}
_BY_COMPONENT = ("tau", "tau_sd", "amplitude", "fraction_sd")


def arrange(fit: Fit, species: Species) -> Maps:
    """Return the maps with the shortest lifetime first, scatter apart, and fractions and means added."""
    maps = dict(fit.maps)
    if species.scatter:
        maps["scatter"] = maps["amplitude"][-1]
    if species.count == 1:
        unwanted = ("fraction_sd", "tau_amplitude_sd", "tau_intensity_sd")
        return {
            name: rows[0] if name in _BY_COMPONENT else rows
            for name, rows in maps.items()
            if name not in unwanted
        }
    maps |= {name: maps[name][: species.count] for name in _BY_COMPONENT}
    # Few pixels end up out of order.
    crossed = np.flatnonzero((np.diff(maps["tau"], axis=0) < 0).any(axis=0))
    order = np.argsort(maps["tau"][:, crossed], axis=0)
    for name in _BY_COMPONENT:
        maps[name][:, crossed] = np.take_along_axis(maps[name][:, crossed], order, axis=0)
    # In place, because each temporary map is an eighth of a 30-gate sweep.
    fraction, photons = maps["amplitude"] / maps["tau"], maps["amplitude"].sum(axis=0)
    peak, delay = fraction.sum(axis=0), np.einsum("cp,cp->p", maps["amplitude"], maps["tau"])
    fraction /= peak
    delay /= photons
    return maps | {
        "fraction": fraction,
        "tau_amplitude": np.divide(photons, peak, out=peak),
        "tau_intensity": delay,
    }


def fret(maps: Maps, donor_tau_ns: float) -> Maps:
    """Return the efficiency of the quenched donors and, with two components, their fraction of all donors."""
    quenched, quenched_sd = (np.atleast_2d(maps[name])[0] for name in ("tau", "tau_sd"))
    derived = {
        "fret_efficiency": 1 - quenched / donor_tau_ns,
        "fret_efficiency_sd": quenched_sd / donor_tau_ns,
    }
    if "fraction" in maps:
        derived |= {
            "interacting_fraction": maps["fraction"][0],
            "interacting_fraction_sd": maps["fraction_sd"][0],
        }
    return derived
