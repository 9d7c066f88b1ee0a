"""How a run's events, one after another, fold into dimensions such as time and channel."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr


class Layout:
    """The dimensions of a run, which grow as events are added. A row is one image: a sweep or a scan.

    A plan states them in its start document as ``flimctl_layout``: their names, slowest first, and labels
    for all but the first, and the data key of each of the ``motors``. In any other plan the rows are
    positions if it moves motors, else times.

    Attributes
    ----------
    events
        The number of events so far. A scan may have several.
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
        self._times_s: list[float] = []
        self._positions: dict[str, list[float]] = {}
        self.events = 0
        self.growing = False

    @property
    def rows(self) -> int:
        """The number of images so far."""
        return len(self._times_s)

    def add(
        self, started: float, data: Mapping[str, Any], *, continues: bool = False, finishes: bool = True
    ) -> None:
        """Note an event: when its exposure began, its readings, and how it stands to its row."""
        self.events, self.growing = self.events + 1, not finishes
        if continues:
            return
        for name, key in self._motors.items():
            if key in data:
                self._positions.setdefault(name, []).append(data[key])
        self._times_s.append(started - self._start_time)

    def stride(self, dim: str) -> int:
        """Return the number of rows in one step along `dim`."""
        return math.prod(len(self._labels[inner]) for inner in self.dims[self.dims.index(dim) + 1 :])

    def sizes(self, rows: int) -> dict[str, int]:
        """Return the smallest sizes that hold the first `rows` images."""
        reached = {dim: -(-rows // self.stride(dim)) for dim in self.dims}
        return reached | {dim: min(reached[dim], len(self._labels[dim])) for dim in self.dims[1:]}

    def coords(self, rows: int) -> xr.Dataset:
        """Return the coordinates of the first `rows` images. `time` counts from the start of the run."""
        sizes = self.sizes(rows)

        def along(dim: str, values: list[float]) -> Any:
            return np.array(values[: sizes[dim] * self.stride(dim) : self.stride(dim)])

        coords: dict[str, Any] = {dim: labels[: sizes[dim]] for dim, labels in self._labels.items()}
        if "z" in sizes:
            coords["z"] = ("z", coords["z"], {"units": "µm"})
        if "time" in sizes:
            coords["time"] = ("time", along("time", self._times_s), {"units": "s"})
        if "position" in sizes:
            coords["position"] = np.arange(sizes["position"])
            coords |= {motor: ("position", along("position", at)) for motor, at in self._positions.items()}
        if (places := math.prod(sizes.values())) > rows:
            coords["acquired"] = (self.dims, (np.arange(places) < rows).reshape(tuple(sizes.values())))
        return xr.Dataset(coords=coords)


def squeezed[Data: (xr.Dataset, xr.DataArray)](data: Data, sizes: Mapping[str, int]) -> Data:
    """Drop each of these dimensions that has only one entry. Its labels stay as scalar coordinates."""
    single = [dim for dim, size in sizes.items() if size == 1]
    data = data.isel(dict.fromkeys(single, 0), missing_dims="ignore")
    return data.drop_vars({"time", "position"} & set(single), errors="ignore")
