"""The instrument's response in time."""

from dataclasses import dataclass

import xarray as xr

from flimctl.errors import InputError
from flimctl.model.delay import check_delays
from flimctl.model.maps import Map, check_map


@dataclass(frozen=True)
class GateResponse:
    """A camera's gate: g(u) = exp(−ln 2 · |2u / width_ns| ** order).

    `t0_ns` is the gate position at which the gate's centre meets the laser pulse. `None` means "fit it".
    """

    width_ns: Map | None = None
    order: float = 6
    t0_ns: Map | None = None

    def __post_init__(self) -> None:
        if self.width_ns is not None:
            check_map("width_ns", self.width_ns, positive=True)
        if self.t0_ns is not None:
            check_map("t0_ns", self.t0_ns)
        if not isinstance(self.order, int | float) or not 2 <= self.order <= 100:
            raise InputError(f"order must be one number from 2 (a Gaussian) to 100, not {self.order!r:.80}.")


@dataclass(frozen=True)
class GaussianResponse:
    """A Gaussian TCSPC response. `None` means "fit it"."""

    center_ns: Map | None = None
    sigma_ns: Map | None = None

    def __post_init__(self) -> None:
        if self.center_ns is not None:
            check_map("center_ns", self.center_ns)
        if self.sigma_ns is not None:
            check_map("sigma_ns", self.sigma_ns, positive=True)


@dataclass(frozen=True)
class MeasuredResponse:
    """A recorded response, on its own ``delay`` axis in ns.

    `shift_ns` moves it later, and `floor` is its own background in counts per bin. `None` means "fit it".
    """

    counts: xr.DataArray
    shift_ns: Map | None = None
    floor: Map | None = None

    def __post_init__(self) -> None:
        check_delays("The response", self.counts)
        if not (self.counts.sum(skipna=False) > 0):
            raise InputError(
                "The response holds no counts, or NaN. Give the file or channel that recorded it."
            )
        for name in ("shift_ns", "floor"):
            if (value := getattr(self, name)) is not None:
                check_map(name, value)


type Response = GateResponse | GaussianResponse | MeasuredResponse
