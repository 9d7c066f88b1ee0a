"""The settings of ``ann``, the model that it uses, and the layout of its result."""

import logging
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import xarray as xr
from filelock import FileLock
from pydantic import Field, PrivateAttr, model_validator

from flimctl.api import (
    Decays,
    InputError,
    PixelAnalysis,
    Setup,
    Status,
    Variables,
    as_maps,
    example_decays,
    response_from_dye,
    sampled,
    screen,
)
from flimctl_ann.axis import Axis
from flimctl_ann.inference import predict
from flimctl_ann.kernel import SATURATED_SHARE
from flimctl_ann.library import SHIPPED, cache_folder, find_model, named_model
from flimctl_ann.model import Model, load_model
from flimctl_ann.training import train_for

logger = logging.getLogger(__name__)

_UNITS = {"tau": "ns", "tau_sd": "ns", "photons": "counts", "misfit": "1"}


class Ann(PixelAnalysis):
    """Gives each pixel's one lifetime and its deviation, from a network trained for the data's axis."""

    model: Path | None = None
    """A file from `flimctl train`. By default the one for the data, trained if there is none."""
    preset: Literal["paper"] | None = None
    """Use the gated SPAD paper's network."""
    max_misfit: float = Field(default=1.0, gt=0)
    """Flag pixels whose misfit is higher. At 1, 0.1 % of true single exponentials are."""

    _is_live: bool = PrivateAttr(False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model and self.preset:
            raise ValueError("a model file has its own preset. Give only one of model and preset")
        return self

    def setup(self, data: Decays) -> Setup:
        """Return the image as the network is to see it."""
        setup = super().setup(data)
        if self.reference_tau_ns is None:
            return setup
        response = response_from_dye(self.dye_for(setup.data), self.reference_tau_ns)
        return replace(setup, data=replace(setup.data, response=response))

    def for_live_runs(self) -> Self:
        """Return this analysis as one that never trains."""
        live = self.model_copy()
        live._is_live = True
        return live

    def methods(self) -> str:
        """Return the analysis in words."""
        return (
            "One lifetime and its standard deviation were estimated from each decay by a dense neural "
            "network that had been trained on simulated single-exponential decays."
        )

    def warm_up(self) -> None:
        """Load the kernels. Only that matters here, so any model of as many gates will do."""
        setup = Setup(example_decays()[0])
        predict(load_model(SHIPPED / "gates-30.npz"), setup)
        setup.record()

    def measure(self, setup: Setup) -> Variables:
        """Return the maps. ``tau`` names its model in an attribute."""
        model = named_model(self.model, setup) if self.model else find_model(setup, self.preset)
        if model is None:
            photons, status = screen(setup.image, setup.pixels, SATURATED_SHARE)
            # An empty channel is no reason to train.
            if status.all():
                nothing = {name: np.full_like(photons, np.nan) for name in _UNITS}
                return as_maps(setup, nothing | {"photons": photons}, status, _UNITS) | setup.record()
            model = self._trained(setup)
        settled = None if model.metadata.axis.shape == "gate" else setup.response
        setup = replace(setup, window_ns=model.metadata.axis.window_ns, settled=settled)
        variables = as_maps(setup, *predict(model, setup, self.max_misfit), _UNITS)
        variables["tau"].attrs["model"] = model.digest
        return variables | setup.record()

    def halo(self) -> int:
        """Allow blocks."""
        return 0

    def maps_of(self, setup: Setup) -> xr.Dataset:
        """Return the maps, which name their model."""
        maps = super().maps_of(setup)
        maps.attrs["model"] = maps["tau"].attrs.get("model", "none")
        return maps

    def advice(self, data: Decays, maps: xr.Dataset) -> str | None:
        """Say so if the model does not suit most of the image."""
        status = sampled(maps.variables["status"]).values
        good, outside, misfit = (
            np.count_nonzero(status == code) for code in (Status.GOOD, Status.OUT_OF_RANGE, Status.MISFIT)
        )
        if outside > good and outside >= misfit:
            return (
                "Most decays lie outside the lifetimes, gates or counts that the network was trained on. "
                f"Use 'lsq', or train for them: {self._command(data)}, with --set tau_ns=LOW,HIGH or "
                "--set photons=LOW,HIGH if need be."
            )
        if misfit > good:
            return (
                "Most decays are not one exponential with this response. Use 'lsq' with components=2, or "
                "raise max_misfit to accept a rough mean lifetime."
            )
        return super().advice(data, maps)

    def _trained(self, setup: Setup) -> Model:
        missing = f"No model is trained for this data ({Axis.of(setup)})"
        if self._is_live:
            raise InputError(
                f"{missing}, and a live run cannot wait for one. Train it with: {self._command(setup.data)}"
            )
        # Of a cluster's workers, one trains and the others wait for its model.
        with FileLock(cache_folder() / "training.lock"):
            if model := find_model(setup, self.preset):
                return model
            logger.warning("%s. Training one now, which takes a few minutes once.", missing)
            return train_for(setup, preset=self.preset)

    def _command(self, data: Decays) -> str:
        """Return the command that trains a model for this data and these settings."""
        if data.source == "array":
            return "flimctl_ann.train(data)"
        source = data.source[4:12] if data.source.startswith("run ") else shlex.quote(data.source)
        options = [
            f"--preset {self.preset}" if self.preset else "",
            "--set window_ns={:g},{:g}".format(*self.window_ns) if self.window_ns else "",
            f"--set reference={shlex.quote(str(self.reference))} "
            f"--set reference_tau_ns={self.reference_tau_ns}"
            if isinstance(self.reference, Path)
            else "",
            "--store STORE" if data.source.startswith("run ") else "",
        ]
        return " ".join(["flimctl train", source, *filter(None, options)])
