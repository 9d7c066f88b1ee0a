"""A camera's stored sweeps as `Decays`."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from flimctl.model.decays import Decays
from flimctl.model.noise import Analog, Binomial
from flimctl.model.response import GateResponse
from flimctl.store.arrays import Rows, lazy_rows, open_rows
from flimctl.store.calibrations import with_gates
from flimctl.store.layout import Layout, squeezed
from flimctl.store.source import Source, folded


@dataclass(frozen=True)
class Sweeps(Source):
    """Gate sweeps, with one event each. An image is an array and a row of it."""

    summed: list[int] = field(default_factory=list)
    """The sweeps that add up to the run's only image, if it is such a run."""

    known_by = "delays_ns"
    array = "counts"

    @property
    def state(self) -> dict[str, Any]:
        free = ("delays_ns", "exposures_s", "frames", "pixel_um")
        return self._settings_but(free) | {"shape": list(self.shape[1:])}

    def add(self, event: Mapping[str, Any], layout: Layout) -> None:
        started = event[f"{self.detector}_started"]
        layout.add(started, event, continues=bool(self.summed), finishes=not layout.summed)
        self.images[layout.rows - 1] = self.path, layout.own_events - 1
        if layout.summed:
            self.summed.append(layout.events - 1)

    def only(self, rows: range) -> Self:
        return replace(super().only(rows), summed=list(self.summed))

    def is_whole(self, row: int) -> bool:
        try:
            return row not in self.images or len(self._joined(range(row, row + 1), _loaded, np)) == 1
        except Exception:
            return False

    def lazy(self, rows: int, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        if self.summed:
            return self._sum(lazy_rows(self.path, len(self.summed)), sizes, coords)
        import dask.array

        taken = self._joined(range(rows), lambda place, at: lazy_rows(place, at.stop)[at], dask.array)
        return self._calibrated(self._decays(taken, sizes, coords))

    def load(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        if self.summed:
            return self.lazy(1, sizes, coords).load()
        taken = self._joined(rows, _loaded, np)
        return self._calibrated(self._decays(taken, sizes, coords))

    def _joined(self, rows: range, read: Callable[[Rows, slice], Any], module: Any) -> Any:
        """Return `rows` as one array of `module`, reading each unbroken stretch of an array at once."""

        def stretch(row: int) -> object:
            return row in self.images and (id(self.images[row][0]), self.images[row][1] - row)

        pieces = []
        for is_taken, members in itertools.groupby(rows or [-1], stretch):
            first, *others = members
            if is_taken:
                place, at = self.images[first]
                pieces.append(read(place, slice(at, at + 1 + len(others))))
            else:
                dtype = open_rows(next(iter(self.images.values()))[0]).dtype
                pieces += [module.asarray(np.broadcast_to(dtype.type(0), (1, *self.shape)))] * (
                    1 + len(others)
                )
        return module.concatenate(pieces) if len(pieces) > 1 else pieces[0]

    def _sum(self, rows: Any, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        each = self._decays(rows[:1], sizes, coords)
        sweeps = xr.DataArray(rows, {"delay": each.delay_ns}, ("time", "delay", "y", "x"))
        total = replace(each, counts=sweeps).sum("time")
        assert each.exposure_s is not None
        counts = each.counts.copy(data=total.counts.data)
        return self._calibrated(replace(total, counts=counts, exposure_s=each.exposure_s * len(rows)))

    def _calibrated(self, data: Decays) -> Decays:
        return with_gates(data, self.calibration.maps) if self.calibration else data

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


def _loaded(place: Rows, rows: slice) -> Any:
    return open_rows(place)[rows]
