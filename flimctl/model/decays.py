"""Raw counts against delay, with all that is needed to interpret them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, is_dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError, suggest
from flimctl.model.calibration import Calibration
from flimctl.model.delay import Kind, bin_widths_ns, check_delays
from flimctl.model.maps import Map, check_fits, check_map
from flimctl.model.noise import Analog, Binomial, Noise, Poisson
from flimctl.model.pooling import pool_sum
from flimctl.model.regions import Regions
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse, Response
from flimctl.parallel import on_worker

DIMS = ("time", "position", "z", "channel", "y", "x", "delay")

# How each quantity changes when decays are added. The others are averaged.
_ADDED = ("frames", "offset", "dark_counts", "pulses")


@dataclass(frozen=True, eq=False, repr=False)
class Decays:
    """One decay or a stack of images of them.

    Attributes
    ----------
    counts
        Raw counts, in memory or lazy, with a ``delay`` coordinate in ns. Other dimensions, in any order:
        ``y``, ``x``, ``channel``, ``z``, ``time``, ``position``.
    period_ns
        Time between laser pulses. It need not equal the recorded window.
    kind
        ``"gated"`` or ``"tcspc"``; implied by a `GateResponse` or a `GaussianResponse`.
    response
        The instrument's response. Analyses estimate a missing one.
    noise
        How counts scatter; `Binomial` also describes pile-up.
    exposure_s
        Exposure of each gate, which may vary along ``delay``.
    pulses
        Laser pulses per pixel.
    pixel_um
        Size of a pixel in the specimen.
    calibration
        Dark counts, flat field and bad pixels.
    source
        Where the counts came from; results record it.
    """

    counts: xr.DataArray
    _: KW_ONLY
    period_ns: float
    kind: Kind | None = None
    response: Response | None = None
    noise: Noise = field(default_factory=Poisson)
    exposure_s: Map | None = None
    pulses: Map | None = None
    pixel_um: float | None = None
    calibration: Calibration | None = None
    source: str = "array"

    def __post_init__(self) -> None:
        check_delays("counts", self.counts)
        for dim in self.counts.dims:
            if dim not in DIMS:
                raise InputError(f"counts has an unknown dimension {dim!r}. {suggest(str(dim), DIMS)}")
        if not isinstance(self.response, GateResponse | GaussianResponse | MeasuredResponse | None):
            raise InputError(
                "response must be a GateResponse, GaussianResponse or MeasuredResponse. "
                "To take it from a file, use flimctl.read(data_file, response=response_file)."
            )
        if not isinstance(self.noise, Poisson | Binomial | Analog):
            raise InputError(f"noise must be Poisson(), Binomial(...) or Analog(...), not {self.noise!r}.")
        object.__setattr__(self, "kind", self._checked_kind())
        self._check_period()
        for name in ("exposure_s", "pulses", "pixel_um"):
            if (value := getattr(self, name)) is not None:
                check_map(name, value, positive=name != "pulses")
        for name, value in _maps(self):
            check_fits(name, value.isel(delay=0) if name == "counts" else value, self.counts.sizes)

    def _checked_kind(self) -> Kind:
        implied: dict[type, Kind] = {GateResponse: "gated", GaussianResponse: "tcspc"}
        kind = implied.get(type(self.response), self.kind)
        if kind not in ("gated", "tcspc"):
            raise InputError(
                f"kind is {self.kind!r}. Say how the data was recorded: kind='gated' or 'tcspc'."
            )
        if self.kind not in (None, kind):
            raise InputError(f"A {type(self.response).__name__} describes {kind} data, not {self.kind} data.")
        if kind == "tcspc":
            bin_widths_ns(self.delay_ns)
        return kind

    def _check_period(self) -> None:
        if not isinstance(self.period_ns, Real) or not 0 < float(self.period_ns) < np.inf:
            raise InputError(
                f"period_ns is {self.period_ns!r}. Give the time between laser pulses: 12.5 for 80 MHz."
            )
        span_ns = np.ptp(self.delay_ns)
        if span_ns > 20 * self.period_ns or 0 < span_ns < 1e-6 * self.period_ns:
            raise InputError(
                f"The delays span {span_ns:g} but period_ns is {self.period_ns:g}. Both must be in ns."
            )

    @property
    def delay_ns(self) -> NDArray[np.float64]:
        """The ``delay`` coordinate as an array."""
        return np.asarray(self.counts.coords.variables["delay"].values, np.float64)

    @property
    def pixel_sizes(self) -> dict[Hashable, int]:
        """The size of every dimension but ``delay``."""
        return {dim: size for dim, size in self.counts.sizes.items() if dim != "delay"}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.counts.sizes.items())
        response = type(self.response).__name__ if self.response else "no response"
        return (
            f"<Decays ({sizes}) {self.kind}, period {self.period_ns:g} ns, "
            f"{response}, {type(self.noise).__name__} noise, from {self.source}>"
        )

    def isel(self, indexers: Mapping[Any, Any] | None = None, **named: Any) -> Self:
        """Select by position, like `xarray.DataArray.isel`, from the counts and every map."""
        chosen = {**(indexers or {}), **named}
        self._check_dims(chosen)

        def select(name: str, value: xr.DataArray) -> xr.DataArray:
            # A measured response has a delay axis of its own.
            own = {dim: at for dim, at in chosen.items() if (name, dim) != ("counts", "delay")}
            return value.isel(own, missing_dims="ignore")

        return replace(self, counts=self.counts.isel(chosen), **_changed(self, select))

    def load(self) -> Self:
        """Return these decays with their counts in memory."""
        if self.counts.chunks is None:
            return self
        return replace(self, counts=self.counts.compute(scheduler="synchronous" if on_worker() else None))

    def with_counts(self, values: Any) -> Self:
        """Return these decays with another array of the same shape."""
        return replace(self, counts=self.counts.copy(deep=False, data=values))

    def without(self, pixels: xr.DataArray) -> Self:
        """Return these decays with more pixels marked as bad, which analyses and sums leave out."""
        calibration = self.calibration or Calibration()
        if calibration.bad_pixels is not None:
            pixels = pixels | calibration.bad_pixels.astype(bool)
        return replace(self, calibration=replace(calibration, bad_pixels=pixels))

    def bin(self, n: int) -> Self:
        """Pool n × n pixels. Pools at the far edges may be smaller, so that no photon is dropped."""
        if not isinstance(n, Integral) or n < 1:
            raise InputError(f"Binning must be a whole number of pixels, 1 or more, not {n!r}.")
        factors: dict[Hashable, int] = {dim: n for dim in ("y", "x") if dim in self.counts.dims}
        if n == 1 or not factors:
            return self
        return replace(self._pooled(factors), pixel_um=self.pixel_um and self.pixel_um * n)

    def sum(self, dim: Hashable | Iterable[Hashable] | None = None) -> Self:
        """Add decays along `dim`; by default over the pixels of each image, never over channels."""
        if dim is None:
            dim = [name for name in ("y", "x") if name in self.counts.dims]
        dims = list(dim) if isinstance(dim, Iterable) and not isinstance(dim, str) else [dim]
        self._check_dims(dims)
        if "delay" in dims:
            raise InputError("A sum over 'delay' is no longer a decay. Use data.counts.sum('delay').")
        pooled = self._pooled({name: self.counts.sizes[name] for name in dims}).isel(dict.fromkeys(dims, 0))
        return replace(pooled, counts=pooled.counts.drop_vars(dims, errors="ignore"))

    def _check_dims(self, dims: Iterable[Hashable]) -> None:
        for dim in dims:
            if dim not in self.counts.dims:
                raise InputError(
                    f"There is no dimension {dim!r}. {suggest(str(dim), map(str, self.counts.dims))}"
                )

    def sum_regions(self, labels: xr.DataArray) -> Self:
        """Add the decays of each region of a label image, whose 0 is no region.

        In the result, ``x`` runs over the regions and its coordinate holds their labels. Pile-up is
        undone in each pixel first, because a region's pixels differ too much in brightness to share it.
        """
        check_fits(
            "labels", labels, {dim: size for dim, size in self.pixel_sizes.items() if dim in ("y", "x")}
        )
        regions = Regions(labels)
        pooled = self._pooled_by(regions.sum, dict(labels.sizes))
        if isinstance(self.noise, Binomial) and isinstance(pooled.noise, Binomial):
            photons = regions.sum(self.counts, self._usable(dict(labels.sizes)), frames=self.noise.frames)
            frames = pooled.noise.frames
            recorded = -xr.ufuncs.expm1(-photons / frames) * frames
            pooled = replace(pooled, counts=recorded.transpose(*photons.dims))
        return replace(pooled, pixel_um=None)

    def _pooled(self, factors: Mapping[Hashable, int]) -> Self:
        sizes = {dim: self.counts.sizes[dim] for dim in factors}
        return self._pooled_by(lambda array, usable: pool_sum(array, factors, usable), sizes)

    def _usable(self, sizes: Mapping[Hashable, int]) -> xr.DataArray:
        usable = xr.DataArray(np.ones(list(sizes.values()), bool), dims=list(sizes))
        bad_pixels = self.calibration.bad_pixels if self.calibration else None
        return usable if bad_pixels is None else usable & ~bad_pixels.astype(bool)

    def _pooled_by(
        self, add: Callable[[xr.DataArray, xr.DataArray | None], xr.DataArray], sizes: Mapping[Hashable, int]
    ) -> Self:
        """Return the decays that `add` makes by summing over `sizes`, without bad pixels."""
        usable = self._usable(sizes)
        members = add(usable, None)
        even = int(members.min()) == int(members.max())

        def total(value: Map) -> Map:
            if isinstance(value, xr.DataArray):
                return add(value.where(usable, 0), None)
            return value * max(int(members.max()), 1) if even else value * members.clip(min=1)

        def pool(name: str, value: Map) -> Map:
            if name == "bad_pixels":
                return members == 0
            if name == "read_noise":
                return total(value**2) ** 0.5
            if name == "tau_floor_ns":
                return total(value**2) ** 0.5 / total(1)
            if name in _ADDED:
                pooled = total(value)
                return pooled.clip(min=1) if name == "frames" and isinstance(pooled, xr.DataArray) else pooled
            if not isinstance(value, xr.DataArray) or not set(value.dims) & set(sizes):
                return value
            known = usable & value.notnull()
            mean = add(value.where(known, 0), None) / add(known, None).where(lambda n: n > 0)
            return mean.astype(np.result_type(value.dtype, np.float32))

        # The maps come first, so that their temporary arrays are gone before the counts need room.
        maps = _changed(self, pool, numbers=(*_ADDED, "read_noise", "tau_floor_ns"))
        return replace(self, counts=add(self.counts, None if usable.all() else usable), **maps)


def _changed(owner: Any, change: Callable[[str, Any], Map], numbers: Iterable[str] = ()) -> dict[str, Any]:
    """Return the fields that result from applying `change` to every map and to the named `numbers`."""
    changed: dict[str, Any] = {}
    for name, value in _fields(owner):
        if is_dataclass(value) and not isinstance(value, type):
            changed[name] = replace(value, **_changed(value, change, numbers))
        elif isinstance(value, xr.DataArray) or (name in numbers and value is not None):
            changed[name] = change(name, value)
    return changed


def _fields(owner: Any) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a dataclass, without the data's own counts."""
    for item in fields(owner):
        if not (item.name == "counts" and isinstance(owner, Decays)):
            yield item.name, getattr(owner, item.name)


def _maps(owner: Any) -> Iterator[tuple[str, xr.DataArray]]:
    for name, value in _fields(owner):
        if is_dataclass(value):
            yield from _maps(value)
        elif isinstance(value, xr.DataArray):
            yield name, value
