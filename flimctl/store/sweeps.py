"""A camera's stored sweeps as `Decays`."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from flimctl.model.decays import Decays
from flimctl.model.noise import Analog, Binomial
from flimctl.model.response import GateResponse
from flimctl.store.arrays import lazy_rows, open_rows
from flimctl.store.layout import squeezed
from flimctl.store.source import Source, folded


class Sweeps(Source):
    """Gate sweeps, with one event each."""

    known_by = "delays_ns"
    array = "counts"

    def lazy(self, rows: int, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        return self._decays(lazy_rows(self.path, rows), sizes, coords)

    def load(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        return self._decays(open_rows(self.path)[rows.start : rows.stop], sizes, coords)

    def _decays(self, rows: Any, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        counts = xr.DataArray(
            folded(rows, sizes),
            dims=(*sizes, "delay", "y", "x"),
            coords={**coords.coords, "delay": ("delay", list(self.settings["delays_ns"]), {"units": "ns"})},
            name="counts",
        )
        exposures_s = list(self.settings["exposures_s"])
        return Decays(
            squeezed(counts, sizes),
            period_ns=self.settings["period_ns"],
            response=GateResponse(order=self.settings["gate_order"]),
            noise=Binomial(self.settings["frames"])
            if "frames" in self.settings
            else Analog(*(self.settings[name] for name in ("offset", "gain", "read_noise"))),
            exposure_s=exposures_s[0]
            if len(set(exposures_s)) == 1
            else xr.DataArray(exposures_s, dims="delay"),
            pixel_um=self.settings.get("pixel_um"),
            source=f"run {self.uid}",
        )
