"""A camera's stored sweeps as `Decays`. This needs no catalogue, so workers use it too."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flimctl.model.decays import Decays
from flimctl.model.noise import Binomial
from flimctl.model.response import GateResponse
from flimctl.store.arrays import lazy_rows, open_rows
from flimctl.store.layout import squeezed


def camera_in(descriptor: Mapping[str, Any]) -> str | None:
    """Return the name of the first gated camera in a stream, if it has one."""
    configuration = descriptor.get("configuration", {})
    return next(
        (name for name in sorted(configuration) if f"{name}_delays_ns" in configuration[name]["data"]), None
    )


@dataclass(frozen=True)
class Sweeps:
    """Where a run's counts are, and how they were taken."""

    uid: str
    path: Path
    settings: dict[str, Any]

    @classmethod
    def of(cls, uid: str, descriptor: Mapping[str, Any], camera: str, path: Path) -> Sweeps:
        """Describe the counts of `camera` from the descriptor of its stream."""
        recorded = descriptor["configuration"][camera]["data"]
        return cls(uid, path, {key.removeprefix(f"{camera}_"): value for key, value in recorded.items()})

    def lazy(self, rows: int, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        """Return the first `rows` sweeps, folded into `sizes`, with one sweep to a chunk."""
        return self._decays(lazy_rows(self.path, rows), sizes, coords)

    def load(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        """Return some sweeps in memory, folded into `sizes`."""
        return self._decays(open_rows(self.path)[rows.start : rows.stop], sizes, coords)

    def _decays(self, rows: Any, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        # A run that ends between two channels keeps its last sweeps; those never taken hold no counts.
        if missing := math.prod(sizes.values()) - len(rows):
            rows = np.concatenate([rows, *[np.zeros_like(rows, shape=(1, *rows.shape[1:]))] * missing])
        counts = xr.DataArray(
            rows.reshape(*sizes.values(), *rows.shape[1:]),
            dims=(*sizes, "delay", "y", "x"),
            coords={**coords.coords, "delay": ("delay", list(self.settings["delays_ns"]), {"units": "ns"})},
            name="counts",
        )
        exposures_s = list(self.settings["exposures_s"])
        return Decays(
            squeezed(counts, sizes),
            period_ns=self.settings["period_ns"],
            response=GateResponse(order=self.settings["gate_order"]),
            noise=Binomial(self.settings["frames"]),
            exposure_s=exposures_s[0]
            if len(set(exposures_s)) == 1
            else xr.DataArray(exposures_s, dims="delay"),
            pixel_um=self.settings.get("pixel_um"),
            source=f"run {self.uid}",
        )
