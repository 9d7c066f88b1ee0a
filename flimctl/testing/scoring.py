"""Bias, precision and speed of an analysis on simulated truth, beside the built-in ones."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import AnalysisLike, configure, identity
from flimctl.errors import InputError, validated
from flimctl.model.decays import Decays
from flimctl.model.delay import Kind
from flimctl.physics.precision import lifetime_bound_ns
from flimctl.plots.layers import layers_of, main_name
from flimctl.testing.scenes import BACKGROUND_SHARE, simulated


class _Grid(BaseModel):
    tau_ns: list[Annotated[float, Field(ge=0.01, le=100)]] = Field(min_length=1)
    photons: list[Annotated[float, Field(ge=1, le=1e9)]] = Field(min_length=1)
    side: int = Field(ge=2, le=512)


def score_analysis(
    analysis: AnalysisLike,
    /,
    *,
    kind: Kind = "gated",
    tau_ns: Sequence[float] = (1.0, 2.5),
    photons: Sequence[float] = (300, 3000),
    side: int = 64,
    variable: str | None = None,
    beside: Sequence[AnalysisLike] = ("lsq", "phasor", "ann"),
    **settings: object,
) -> pd.DataFrame:
    """Return how well an analysis finds one lifetime, in an image for each lifetime and photon count.

    Parameters
    ----------
    analysis, **settings
        As for `flimctl.analyze`.
    kind, tau_ns, photons
        As for `simulated`. Every analysis gets the same images, of `side` × `side` pixels.
    variable
        The map that holds its lifetime: by default ``tau``, or the first in ns.
    beside
        Others to score. One that refuses the images is left out, as ``ann`` is if it would have to train.

    Returns
    -------
    pandas.DataFrame
        By ``analysis``, ``tau_ns`` and ``photons``: the share of pixels ``answered``; over those,
        ``bias_percent`` of the mean, ``sd_ns``, and ``sd_over_bound``, which is 1 at the Cramér–Rao bound
        for the photons of a result's pixel; and the recorded ``pixels_per_s``.
    """
    grid = validated(_Grid, {"tau_ns": tau_ns, "photons": photons, "side": side}, owner="score_analysis")
    own, others = configure(analysis, **settings), [configure(other).for_live_runs() for other in beside]
    rows = []
    for seed, (tau, light) in enumerate(itertools.product(grid.tau_ns, grid.photons)):
        data = simulated(kind, tau, light, shape=(side, side), seed=seed)
        rows.append(_score(own, data, tau, light, variable, is_first=seed == 0))
        for other in others:
            with contextlib.suppress(InputError):
                rows.append(_score(other, data, tau, light, None, is_first=seed == 0))
    table = pd.DataFrame(rows).drop_duplicates(keys := ["analysis", "tau_ns", "photons"])
    return table.set_index(keys).sort_index()


def _score(
    analysis: Analysis, data: Decays, tau_ns: float, photons: float, variable: str | None, *, is_first: bool
) -> dict[str, Any]:
    name, _ = identity(type(analysis))
    # The first call may compile or load.
    for _ in range(1 + is_first):
        started = time.perf_counter()
        maps = apply(analysis, data)
        seconds = time.perf_counter() - started
    layers = layers_of(maps)
    layer = layers[main_name(layers, variable)]
    if layer.attrs.get("units") != "ns":
        raise InputError(f"{name}'s map {layer.name!r} is not in ns. Name a lifetime's with variable=.")
    answers, pixels = pd.Series(layer.values.ravel(), dtype=float), data.counts.size / data.delay_ns.size
    assert data.response
    bound_ns = lifetime_bound_ns(
        data.delay_ns,
        period_ns=data.period_ns,
        response=data.response,
        tau_ns=tau_ns,
        photons=photons,
        background=photons * BACKGROUND_SHARE / data.delay_ns.size,
        noise=data.noise,
    ).item() * np.sqrt(answers.size / pixels)
    return {
        "analysis": name,
        "tau_ns": tau_ns,
        "photons": photons,
        "answered": answers.count() / answers.size,
        "bias_percent": 100 * (answers.mean() / tau_ns - 1),
        "sd_ns": answers.std(),
        "sd_over_bound": answers.std() / bound_ns,
        "pixels_per_s": round(pixels / seconds),
    }
