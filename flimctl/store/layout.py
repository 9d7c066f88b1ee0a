"""How a run's events, one after another, fold into dimensions such as time and channel."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

ROW_KEY = "flimctl_row"
"""In an event of a plan that may skip images: the row that it belongs to."""


class Layout:
    """The dimensions of a run, which grow as events are added. A row is one image: a sweep or a scan.

    A plan states them in its start document as ``flimctl_layout``: their names, slowest first, and labels
    for all but the first, and the data key of each of the ``motors``. In any other plan the rows are
    positions if it moves motors, else times. ``coords`` holds further labels of the positions. A run that
    ``continues`` another, given by its uid, takes over the first ``kept`` rows of that one.

    Attributes
    ----------
    events, own_events
        The number of events so far, with and without those of earlier runs. A scan may have several.
    summed
        Whether all sweeps of the run add up to one image.
    growing
        Whether the last row is a scan that is not complete.
    """

    def __init__(self, start: Mapping[str, Any]) -> None:
        self._start_time = start["time"]
        stated = start.get("flimctl_layout", {})
        self.dims: tuple[str, ...] = tuple(
            stated.get("dims", ["position" if start.get("motors") else "time"])
        )
        self._labels: Mapping[str, list[Any]] = stated.get("labels", {})
        self._motors = stated.get("motors", {motor: motor for motor in start.get("motors", ())})
        self.summed: bool = stated.get("summed", False)
        self._coords: Mapping[str, list[Any]] = stated.get("coords", {})
        self.continues: str | None = stated.get("continues")
        self.resumable = "kept" in stated
        self.kept: int = stated.get("kept", 0)
        self._times_s: list[float] = []
        self._positions: dict[str, list[float]] = {}
        self.events = self.own_events = 0
        self.growing = False

    def follow(self, earlier: Layout) -> None:
        """Take over the rows that this run keeps of the one that it continues."""
        self._start_time, self.events = earlier._start_time, earlier.events
        self._times_s = earlier._times_s[: self.kept]
        self._positions = {name: at[: self.kept] for name, at in earlier._positions.items()}

    @property
    def rows(self) -> int:
        """The number of images so far, with any that were skipped."""
        return len(self._times_s)

    def add(
        self, started: float, data: Mapping[str, Any], *, continues: bool = False, finishes: bool = True
    ) -> None:
        """Note an event: when its exposure began, its readings, and how it stands to its row."""
        self.events, self.own_events, self.growing = self.events + 1, self.own_events + 1, not finishes
        if continues:
            return
        skipped = [math.nan] * (int(data.get(ROW_KEY, self.rows)) - self.rows)
        for name, key in self._motors.items():
            if key in data:
                self._positions.setdefault(name, []).extend([*skipped, data[key]])
        self._times_s += [*skipped, started - self._start_time]

    def stride(self, dim: str) -> int:
        """Return the number of rows in one step along `dim`."""
        return math.prod(len(self._labels[inner]) for inner in self.dims[self.dims.index(dim) + 1 :])

    def place(self, row: int) -> dict[str, int]:
        """Return the index of a row along each dimension."""
        steps = {dim: row // self.stride(dim) for dim in self.dims}
        return steps | {dim: steps[dim] % len(self._labels[dim]) for dim in self.dims[1:]}

    def sizes(self, rows: int) -> dict[str, int]:
        """Return the smallest sizes that hold the first `rows` images."""
        reached = {dim: -(-rows // self.stride(dim)) for dim in self.dims}
        return reached | {dim: min(reached[dim], len(self._labels[dim])) for dim in self.dims[1:]}

    def coords(self, rows: int) -> xr.Dataset:
        """Return the coordinates of the first `rows` images. `time` counts from the start of the run."""
        sizes = self.sizes(rows)

        def along(dim: str, values: list[float]) -> Any:
            """Return the value of the first image that was taken at each step of `dim`."""
            stride, known = self.stride(dim), np.array(values[:rows])
            taken = np.flatnonzero(~np.isnan(self._times_s[:rows]))
            steps, first = np.unique(taken // stride % sizes[dim], return_index=True)
            found = np.full(sizes[dim], np.nan) if steps.size < sizes[dim] else known[: sizes[dim]].copy()
            found[steps] = known[taken[first]]
            return found

        coords: dict[str, Any] = {dim: labels[: sizes[dim]] for dim, labels in self._labels.items()}
        if "z" in sizes:
            coords["z"] = ("z", coords["z"], {"units": "µm"})
        if "time" in sizes:
            coords["time"] = ("time", along("time", self._times_s), {"units": "s"})
        if "position" in sizes:
            coords["position"] = np.arange(sizes["position"])
            coords |= {motor: ("position", along("position", at)) for motor, at in self._positions.items()}
            coords |= {name: ("position", own[: sizes["position"]]) for name, own in self._coords.items()}
        acquired = np.zeros(math.prod(sizes.values()), bool)
        acquired[:rows] = ~np.isnan(self._times_s[:rows])
        if not acquired.all():
            coords["acquired"] = (self.dims, acquired.reshape(tuple(sizes.values())))
        return xr.Dataset(coords=coords)


def squeezed[Data: (xr.Dataset, xr.DataArray)](data: Data, sizes: Mapping[str, int]) -> Data:
    """Drop each of these dimensions that has only one entry. Its labels stay as scalar coordinates."""
    single = [dim for dim, size in sizes.items() if size == 1]
    data = data.isel(dict.fromkeys(single, 0), missing_dims="ignore")
    return data.drop_vars({"time", "position"} & set(single), errors="ignore")
