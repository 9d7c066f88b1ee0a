"""From the chains' draws to the variables that users read."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.api import Status, status_attrs
from flimctl_bnp.diagnostics import MAX_RHAT
from flimctl_bnp.misfit import corrected_tau_ns
from flimctl_bnp.priors import (
    AFTERPULSING,
    BACKGROUND_SHARE,
    DARK,
    LOG_AMPLITUDE,
    LOG_LENGTH,
    LOG_TAU,
    OFFSET,
    SLOTS,
)
from flimctl_bnp.problem import Problem, Scan
from flimctl_bnp.sampling import Outcome

KEPT_DRAWS = 1000
_MAP = ("species", "y", "x")


def arrange(outcome: Outcome, problem: Problem, scan: Scan, pixel_um: float, chains: int) -> xr.Dataset:
    """Return the result of one image."""
    census, refiners = outcome.census, outcome.refiners
    wanted, photons = (_doubled(image) for image in (scan.pulses > 0, scan.histogram.sum(axis=0) / 4))
    converged = outcome.has_mixed and census.rhat < MAX_RHAT
    status = Status.NOT_CONVERGED if not converged else Status.GOOD if refiners else Status.NO_DECAY
    variables: dict[str, tuple[Any, Any, str]] = {
        "species_probability": ("count", census.probability, "1"),
        "count_rhat": ((), census.rhat, "1"),
        "photons": (_MAP[1:], photons, "counts"),
    }
    numbers = outcome.numbers if refiners else np.full((chains, 1, 1, 4), np.nan)
    detector, species = numbers[:, :, 0], numbers[:, :, 1:]
    draws = {
        "tau": (corrected_tau_ns(outcome, problem, scan) if refiners else species[..., LOG_TAU], "ns"),
        "gp_amplitude": (np.exp(species[..., LOG_AMPLITUDE]), "1"),
        "gp_length": (np.exp(species[..., LOG_LENGTH]) * problem.spacing_px * pixel_um, "um"),
        "response_offset": (detector[..., OFFSET] * problem.timing.offset_sd_ns, "ns"),
        "dark_rate": (detector[..., DARK] * problem.model.priors.dark_unit, "1/pulse"),
        "afterpulsing": (detector[..., AFTERPULSING] * BACKGROUND_SHARE, "1"),
    }
    for name, (values, unit) in draws.items():
        dims = ("species",)[: values.ndim - 2]
        variables[name] = (dims, values.mean(axis=(0, 1)), unit)
        variables[f"{name}_sd"] = (dims, values.std(axis=(0, 1)), unit)
        variables[f"draws_{name}"] = (
            ("chain", "draw", *dims),
            values[:, :: -(-values.shape[1] // KEPT_DRAWS)],
            unit,
        )
    rhat, ess = outcome.diagnostics if refiners else np.empty((2, 0))
    variables |= {"rhat": ("species", rhat, "1"), "ess": ("species", ess, "1")}

    sums = sum((refiner.sums for refiner in refiners), np.zeros((4, species.shape[2], *wanted.shape)))
    mean, square, log_mean, log_square = np.where(wanted, sums / detector[..., 0].size, np.nan)
    reach = 1.96 * np.sqrt((log_square - log_mean**2).clip(min=0))
    for name, values in {
        "rate": mean,
        "rate_sd": np.sqrt((square - mean**2).clip(min=0)),
        "rate_low": np.exp(log_mean - reach),
        "rate_high": np.exp(log_mean + reach),
    }.items():
        variables[name] = (_MAP, values.astype(np.float32), "1/pulse")
    maps = xr.Dataset(
        {name: (dims, values, {"units": unit}) for name, (dims, values, unit) in variables.items()},
        coords={"count": np.arange(SLOTS + 1)},
        attrs={"pixel_um": pixel_um / 2},
    )
    maps["status"] = (_MAP[1:], np.where(wanted, status, Status.MASKED).astype(np.uint8), status_attrs())
    if not converged:
        maps.attrs["warning"] = (
            f"The chains have not converged (R-hat up to {max(census.rhat, *rhat):.2f}), "
            "so do not trust these numbers. "
            "Raise time_budget_s, or use binning or a smaller region."
            if refiners
            else "The chains do not agree that there is no species. Raise time_budget_s."
        )
    elif not refiners:
        maps.attrs["warning"] = "No species was found: nothing rises above the background."
    return maps


def _doubled(image: NDArray[Any]) -> NDArray[Any]:
    return image.repeat(2, axis=0).repeat(2, axis=1)


def posterior(maps: xr.Dataset) -> xr.DataTree:
    """Return the draws of one image's result as ArviZ takes them."""
    names = {name: str(name).removeprefix("draws_") for name in maps if str(name).startswith("draws_")}
    draws = (
        maps[list(names)].rename(names).compute().dropna("draw", how="all").dropna("species", subset=["tau"])
    )
    return xr.DataTree.from_dict(
        {"posterior": draws.assign_coords({dim: range(size) for dim, size in draws.sizes.items()})}
    )
