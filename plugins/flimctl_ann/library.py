"""Where models are kept, and choosing the one that matches an image."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from flimctl.api import InputError, Setup
from flimctl_ann.axis import Axis
from flimctl_ann.model import Model, load_model

SHIPPED = Path(__file__).parent / "models"


def cache_folder() -> Path:
    """Return where trained models go: ``FLIMCTL_MODELS``, or else the user's cache."""
    return Path(os.environ.get("FLIMCTL_MODELS") or user_cache_path("flimctl") / "models")


def find_model(setup: Setup, preset: str | None) -> Model | None:
    """Return the newest model for an image's axis and response, with the shipped ones last."""
    trained = sorted(cache_folder().glob("*.npz"), key=lambda path: -path.stat().st_mtime_ns)
    models = [
        model
        for model in map(_loaded, [*trained, *sorted(SHIPPED.glob("*.npz"))])
        if model.metadata.recipe.preset == preset
        and _was_trained_for(model, setup)
        and model.metadata.recipe.covers(setup, estimated=False)
    ]
    if len(models) > 1:
        models.sort(key=lambda model: not model.metadata.recipe.covers(setup))
    return next(iter(models), None)


def named_model(path: Path, setup: Setup) -> Model:
    """Return the model in a file, or refuse it if it was trained for other data."""
    model = _loaded(path)
    if not _was_trained_for(model, setup):
        raise InputError(
            f"{path} was trained for {model.metadata.axis}. The data has {Axis.of(setup)}; its window, "
            "exposures, response and noise must match too. Leave model out, or train one on this data."
        )
    return model


def _was_trained_for(model: Model, setup: Setup) -> bool:
    read_noise, detector = model.metadata.recipe.read_noise, setup.detector
    return (
        detector.is_analog == (read_noise > 0)
        and float(np.nanmedian(detector.read_variance)) <= read_noise**2
        and model.metadata.axis.suits(setup)
    )


def _loaded(path: Path) -> Model:
    return _remembered(path.absolute(), path.stat().st_mtime_ns if path.exists() else None)


@lru_cache(maxsize=256)
def _remembered(path: Path, changed_ns: int | None) -> Model:
    return load_model(path)
