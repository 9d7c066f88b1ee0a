"""`train`: from a profile, a run, a file or an array to a saved model."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flimctl import api
from flimctl.api import Decays, GateResponse, InputError, validated
from flimctl_ann.analysis import Ann
from flimctl_ann.axis import Frozen
from flimctl_ann.model import Model
from flimctl_ann.recipe import Recipe
from flimctl_ann.training import train_for


class _Schedule(Frozen):
    delays_ns: Annotated[tuple[float, ...], Field(min_length=1)] | None


def train(
    source: object,
    *,
    out: str | os.PathLike[str] | None = None,
    delays_ns: Sequence[float] | None = None,
    progress: bool = True,
    **settings: object,
) -> Model:
    """Train a model for the way that `source` records, and save it with its card.

    Parameters
    ----------
    source
        `Decays`, a stored run, a file, or the name or path of a profile with a gated camera. Only its
        axis, response and kind of noise are used; the training curves are synthetic.
    out
        An ``.npz`` file. By default the model goes into the cache, where ``ann`` finds it.
    delays_ns
        For a profile: the gate positions, if not the camera's usual ones.
    progress
        Show progress bars.
    **settings
        Those of `Recipe`, and those of ``ann`` that change what a network sees, such as ``window_ns``.
    """
    if is_profile(source):
        data = _blank_sweep(
            str(source), validated(_Schedule, {"delays_ns": delays_ns}, owner="train").delays_ns
        )
    elif delays_ns is not None:
        raise InputError("A run or a file has its own delays. Give gates only with a profile.")
    else:
        data = _one_image(source if isinstance(source, Decays) else api.read(source))
    for_analysis = {
        key: settings.pop(key) for key in set(Ann.model_fields) - set(Recipe.model_fields) if key in settings
    }
    setup = validated(Ann, for_analysis, owner="train").setup(data)
    return train_for(setup, None if out is None else Path(out), progress=progress, **settings)


def is_profile(source: object) -> bool:
    """Return whether `source` is the path of a profile, or the name of an installed one."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    return path.suffix == ".toml" or (not path.exists() and str(path) in api.installed_profiles())


def _one_image(data: Decays) -> Decays:
    """Return the first image of the brightest channel."""
    data = data.isel({dim: 0 for dim in data.pixel_sizes if dim not in ("y", "x", "channel")}).load()
    if "channel" not in data.pixel_sizes:
        return data
    return data.isel(channel=int(data.counts.sum(set(data.counts.dims) - {"channel"}).values.argmax()))


def _blank_sweep(profile: str, delays_ns: Sequence[float] | None) -> Decays:
    """Return one empty decay, with the delays that a profile's camera would really take."""
    with tempfile.TemporaryDirectory() as folder, api.load_profile(profile).connect(folder) as devices:
        camera = next((device for device in devices.values() if isinstance(device, api.CameraBase)), None)
        if camera is None:
            raise InputError(f"Profile {profile} has no gated camera. Record a run, and train from that.")
        sweep = camera.sweep
        if delays_ns is not None:
            sweep = api.Sweep(tuple(delays_ns), sweep.exposures_s[:1] * len(delays_ns))
        taken_ns = list(camera.achievable(sweep).delays_ns)
        return Decays(
            xr.DataArray(np.zeros(len(taken_ns)), dims="delay", coords={"delay": taken_ns}),
            period_ns=camera.period_ns,
            response=GateResponse(order=camera.gate_order),
        )
