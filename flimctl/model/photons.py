"""Single photons, with all that is needed to interpret them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.delay import Kind
from flimctl.model.maps import Map
from flimctl.model.noise import Noise, Poisson
from flimctl.model.response import Response

_METADATA = [item.name for item in fields(Decays) if item.name != "counts"]


@dataclass(frozen=True, eq=False, repr=False)
class Photons:
    """A list of TCSPC photons, in order of arrival.

    Attributes
    ----------
    events
        Integer variables along ``photon``: the index of each photon along every dimension of `coords`
        (``delay`` is its bin), and optionally the ``frame`` in which it arrived.
    coords
        The coordinate of each dimension of the histogram, in order. ``delay`` holds left bin edges in ns.
    pulses
        Laser pulses per pixel, over all frames. Those that no photon accounts for were empty.
    period_ns, kind, response, noise, exposure_s, pixel_um, calibration, source
        As in `Decays`.
    """

    events: xr.Dataset
    _: KW_ONLY
    coords: Mapping[str, NDArray[Any]]
    period_ns: float
    kind: Kind = "tcspc"
    response: Response | None = None
    noise: Noise = field(default_factory=Poisson)
    exposure_s: Map | None = None
    pulses: Map | None = None
    pixel_um: float | None = None
    calibration: Calibration | None = None
    source: str = "array"

    def __post_init__(self) -> None:
        if self.kind != "tcspc":
            raise InputError(f"kind is {self.kind!r}, but only TCSPC records single photons.")
        for dim, size in self.sizes.items():
            index = self.events.get(dim) if isinstance(self.events, xr.Dataset) else None
            if index is None or index.dims != ("photon",) or index.dtype.kind not in "ui":
                raise InputError(
                    f"events must be a Dataset with the integer variable {dim!r} along 'photon'."
                )
            if index.size and not 0 <= index.values.min() <= index.values.max() < size:
                raise InputError(f"events[{dim!r}] must hold indices from 0 to {size - 1}.")
        self._stand_in()

    @classmethod
    def like(cls, histogram: Decays, events: xr.Dataset) -> Self:
        """Return `events` with the dimensions and metadata of their histogram, whose counts are unused."""
        counts = histogram.counts
        labels = {name: coord.variable for name, coord in counts.coords.items() if coord.ndim == 0}
        return cls(
            events.assign_coords(labels),
            coords={str(dim): counts[dim].values for dim in counts.dims},
            **{name: getattr(histogram, name) for name in _METADATA},
        )

    def isel(self, **indices: int) -> Self:
        """Return the photons at one index of each named dimension, such as ``isel(time=0, channel=1)``."""
        if "delay" in indices or not all(isinstance(index, Integral) for index in indices.values()):
            raise InputError(
                f"Photons.isel takes one whole number for any dimension but delay, not {indices}."
            )
        histogram, kept = self._stand_in().isel(indices), np.ones(len(self), bool)
        for dim, index in indices.items():
            kept &= self.events[dim].values == index % self.sizes[dim]
        return self.like(histogram, self.events.isel(photon=kept).drop_vars(list(indices)))

    def _stand_in(self) -> Decays:
        """Return a histogram that checks and carries the metadata, and takes no memory."""
        return self._decays(np.broadcast_to(np.uint8(0), tuple(self.sizes.values())))

    @property
    def sizes(self) -> dict[str, int]:
        """The size of every dimension of the histogram."""
        return {dim: len(coord) for dim, coord in self.coords.items()}

    @property
    def delay_ns(self) -> NDArray[np.float64]:
        """The left edge of each bin. ``delay_ns[events["delay"]]`` is that of each photon."""
        return np.asarray(self.coords["delay"], np.float64)

    def __len__(self) -> int:
        return self.events.sizes["photon"]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.sizes.items())
        return f"<{len(self)} Photons ({sizes}), period {self.period_ns:g} ns, from {self.source}>"

    def histogram(self) -> Decays:
        """Count the photons of each pixel, channel and bin. Frames are summed."""
        shape = tuple(self.sizes.values())
        indices = [self.events[dim].values for dim in self.coords]
        cells, numbers = np.unique_counts(np.ravel_multi_index(indices, shape))
        counts = np.zeros(shape, np.min_scalar_type(numbers.max(initial=0)))
        counts.reshape(-1)[cells] = numbers
        return self._decays(counts)

    def _decays(self, counts: NDArray[Any]) -> Decays:
        coords = {dim: coord for dim, coord in self.coords.items() if dim not in ("y", "x")}
        labels = {name: coord for name, coord in self.events.coords.items() if coord.ndim == 0}
        array = xr.DataArray(counts, coords | labels, list(self.coords), attrs=self.events.attrs)
        return Decays(array, **{name: getattr(self, name) for name in _METADATA})
