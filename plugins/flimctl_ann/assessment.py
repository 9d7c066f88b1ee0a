"""Trying a new model on held-out curves: to calibrate it, and then to write its card."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Analog, Status, lifetime_bound_ns
from flimctl_ann.card import BACKGROUND_SHARE, Card, Trial
from flimctl_ann.curves import Truth, along_x, draw_image, draw_truth, signal_shares
from flimctl_ann.inference import predict
from flimctl_ann.model import Model

_ROWS, _ROW = 48, 1024
_ONE_SD, _PASSED = 0.6827, 0.999

type Results = dict[str, NDArray[np.float64]]


def assessed(model: Model) -> Model:
    """Return the model with honest deviations, a limit on χ² and a card."""
    random = np.random.default_rng([model.metadata.recipe.seed, 3])
    found = _across_ranges(model, random, max_misfit=np.inf)
    answered = found["status"] == Status.GOOD
    error_ns, sd_ns, chi2, total = (found[name][answered] for name in ("error", "tau_sd", "misfit", "total"))
    log_sd = np.log(sd_ns / found["tau"][answered])
    bands = np.array_split(np.argsort(log_sd), 8)
    misses = [np.log(np.quantile(abs(error_ns[band]) / sd_ns[band], _ONE_SD)) for band in bands]
    slope, offset = np.polyfit([log_sd[band].mean() for band in bands], misses, 1).tolist()
    # The networks' own small errors add to χ² in proportion to the photons.
    bright = total > np.quantile(total, 0.95)
    noise = np.quantile(chi2[total < np.median(total)], _PASSED)
    per_photon = max(np.quantile((chi2[bright] - noise) / total[bright], _PASSED), 0)
    factor = np.quantile(chi2 / (noise + per_photon * total), _PASSED)
    calibration = {
        "sd_correction": (slope, offset),
        "chi2_base": float(factor * noise),
        "chi2_per_photon": float(factor * per_photon),
    }
    model = replace(model, metadata=model.metadata.model_copy(update=calibration))
    return replace(model, metadata=model.metadata.model_copy(update={"card": _card(model, random)}))


def _tried(
    model: Model, truth: Truth, random: np.random.Generator, piles_up: bool, max_misfit: float
) -> Results:
    axis, recipe = model.metadata.axis, model.metadata.recipe
    image = draw_image(axis, recipe, truth, signal_shares(axis, truth), random, piles_up=piles_up)
    maps, status = predict(model, image, max_misfit)
    found: dict[str, NDArray[Any]] = maps | {
        "status": status,
        "error": maps["tau"] - truth.tau_ns,
        "total": truth.total,
    }
    # A saturated decay is not one that any model could answer for.
    return {name: values[status != Status.SATURATED].astype(np.float64) for name, values in found.items()}


def _across_ranges(model: Model, random: np.random.Generator, max_misfit: float = 1.0) -> Results:
    axis, recipe = model.metadata.axis, model.metadata.recipe
    truths = (draw_truth(axis, recipe, _ROW, random, margins=False) for _ in range(_ROWS))
    rows = [
        _tried(model, truth, random, axis.piles_up and at % 2 == 1, max_misfit)
        for at, truth in enumerate(truths)
    ]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def _summary(found: Results) -> dict[str, float]:
    answered = found["status"] == Status.GOOD
    error_ns, summary = found["error"][answered], {"flagged": 1 - answered.mean()}
    if answered.any():
        summary |= {
            "rmse_ns": np.sqrt((error_ns**2).mean()),
            "bias_ns": error_ns.mean(),
            "coverage": (abs(error_ns) < found["tau_sd"][answered]).mean(),
        }
    return {name: float(value) for name, value in summary.items()}


def _card(model: Model, random: np.random.Generator) -> Card:
    recipe, overall = model.metadata.recipe, _summary(_across_ranges(model, random))
    photons = np.unique(np.clip([100, 1_200, 14_000, 50_000], *recipe.photons))
    lifetimes_ns = np.geomspace(*recipe.tau_ns, 6)
    trials = tuple(_trial(model, tau_ns, count, random) for count in photons for tau_ns in lifetimes_ns)
    return Card(flagged=overall["flagged"], coverage=overall["coverage"], trials=trials)


def _trial(model: Model, tau_ns: float, photons: float, random: np.random.Generator) -> Trial:
    axis, recipe, total = model.metadata.axis, model.metadata.recipe, photons / (1 - BACKGROUND_SHARE)
    truth = replace(
        draw_truth(axis, recipe, _ROW, random, margins=False),
        tau_ns=np.full(_ROW, tau_ns),
        total=np.full(_ROW, total),
        background=np.full(_ROW, BACKGROUND_SHARE),
    )
    bound_ns = lifetime_bound_ns(
        axis.delay_ns,
        period_ns=axis.period_ns,
        response=truth.response(axis),
        tau_ns=tau_ns,
        photons=photons,
        background=(total - photons) / len(axis.delay_ns),
        noise=Analog(0.0, 1.0, along_x(np.linspace(0, recipe.read_noise, _ROW)))
        if recipe.read_noise
        else None,
        fits_gate=axis.shape == "gate",
        kind=axis.kind,
    )
    summary = _summary(_tried(model, truth, random, False, 1.0))
    return Trial(tau_ns=tau_ns, photons=photons, bound_ns=float(np.sqrt((bound_ns**2).mean())), **summary)
