"""What a network is tied to: the delays, the period and the shape of the response."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from flimctl.api import (
    GateResponse,
    GaussianResponse,
    InputError,
    MeasuredResponse,
    Setup,
    flatten_map,
)

MIN_DELAYS, MAX_DELAYS = 8, 8192
# Pile-up and read noise are drawn gate by gate, which makes each gate cost far more than a TCSPC bin.
MAX_GATES = 1024

_SAME_NS = 1e-3
# Which TCSPC bins look dead depends on an image's counts. A network keeps clear of them by this share at
# either end, so that it suits the next image too.
_CLEARANCE = 0.015
_MIN_SHARE_OF_LIVE = 0.8

type Response = GateResponse | GaussianResponse | MeasuredResponse


class Frozen(BaseModel):
    """Metadata that refuses unknown keys and numbers that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class Axis(Frozen):
    """A gate schedule or a TCSPC axis.

    Every shape of response has two parameters that a network need not be retrained for, called ``t0`` and
    ``width`` here: a gate's own, a Gaussian's centre and deviation, or a measured response's shift and 1.
    """

    kind: Literal["gated", "tcspc"]
    delay_ns: Annotated[tuple[float, ...], Field(min_length=MIN_DELAYS, max_length=MAX_DELAYS)]
    period_ns: PositiveFloat
    signal_scale: tuple[PositiveFloat, ...]
    """By delay: relative exposure."""
    background_scale: tuple[PositiveFloat, ...]
    frame_scale: tuple[PositiveFloat, ...]
    piles_up: bool
    """Whether pile-up is among the training curves."""
    shape: Literal["gate", "gaussian", "measured"]
    order: float = 0.0
    """A gate's."""
    response_delay_ns: tuple[float, ...] = ()
    response_share: tuple[NonNegativeFloat, ...] = ()
    """A measured response, without its floor and with a peak of 1."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        by_delay = (self.signal_scale, self.background_scale, self.frame_scale)
        if {len(values) for values in by_delay} != {len(self.delay_ns)}:
            raise ValueError("its scales do not have one value for each delay")
        if len(self.response_share) != len(self.response_delay_ns):
            raise ValueError("its response does not have one value for each delay")
        return self

    @classmethod
    def of(cls, setup: Setup) -> Axis:
        """Return the axis to train for, given an image."""
        used = np.flatnonzero(setup.used)
        if _finds_own_window(setup):
            clearance = int(_CLEARANCE * used.size)
            used = used[clearance : used.size - clearance]
        limit = MAX_GATES if _piles_up(setup) or setup.detector.is_analog else MAX_DELAYS
        if not MIN_DELAYS <= used.size <= limit:
            raise InputError(
                f"A network takes {MIN_DELAYS} to {limit} delays, but the data has {used.size}. "
                "Use 'lsq', or narrow a long axis with window_ns."
            )
        return cls(**_described(setup, used))

    def __str__(self) -> str:
        delays, steps_ns = "gates" if self.kind == "gated" else "bins", np.diff(self.delay_ns)
        spacing = f"{abs(steps_ns[0]):.4g} ns apart" if np.ptp(steps_ns) < _SAME_NS else "unevenly spaced"
        shape = f"gate of order {self.order:g}" if self.shape == "gate" else f"{self.shape} response"
        return (
            f"{len(self.delay_ns)} {delays} from {min(self.delay_ns):.4g} to {max(self.delay_ns):.4g} ns, "
            f"{spacing}, period {self.period_ns:.5g} ns, {shape}"
        )

    @property
    def window_ns(self) -> tuple[float, float]:
        """The window that selects these delays from an image that `suits`."""
        return min(self.delay_ns) - _SAME_NS, max(self.delay_ns) + _SAME_NS

    def suits(self, setup: Setup) -> bool:
        """Return whether an image was recorded on this axis."""
        delay_ns, (start_ns, stop_ns) = setup.data.delay_ns, self.window_ns
        inside = np.flatnonzero((delay_ns >= start_ns) & (delay_ns <= stop_ns))
        if setup.data.kind != self.kind or inside.size != len(self.delay_ns):
            return False
        wanted = setup.used.sum() * (_MIN_SHARE_OF_LIVE if _finds_own_window(setup) else 1)
        if inside.size < wanted or not setup.used[inside].all():
            return False
        found = _described(setup, inside)
        return (
            found.pop("piles_up") <= self.piles_up
            and math.isclose(found.pop("period_ns"), self.period_ns, rel_tol=1e-3)
            # A calibration finds the order only this well, and lifetimes hardly depend on it.
            and math.isclose(found.pop("order", 0.0), self.order, rel_tol=0.05)
            and all(_same(value, getattr(self, name)) for name, value in found.items())
        )

    def response(self, t0_ns: Any, width_ns: Any) -> Response:
        """Return the response of this shape with these parameters, which are numbers or maps."""
        if self.shape == "gate":
            return GateResponse(width_ns, self.order, t0_ns)
        if self.shape == "gaussian":
            return GaussianResponse(t0_ns, width_ns)
        record = xr.DataArray(
            list(self.response_share), dims="delay", coords={"delay": list(self.response_delay_ns)}
        )
        return MeasuredResponse(record, shift_ns=t0_ns, floor=0.0)


def t0_and_width(setup: Setup, *, estimated: bool) -> list[NDArray[np.float32] | None]:
    """Return flattened maps of the response's two parameters.

    Where a camera's gate is not given, it is None unless `estimated`: each pixel has its own.
    """
    given = setup.data.response or (GateResponse() if setup.data.kind == "gated" else None)
    response = given if isinstance(given, GateResponse) and not estimated else setup.response
    if isinstance(response, GateResponse):
        values = response.t0_ns, response.width_ns
    elif isinstance(response, GaussianResponse):
        values = response.center_ns, response.sigma_ns
    else:
        values = response.shift_ns, 1.0
    return [None if value is None else flatten_map(value, setup.data.pixel_sizes) for value in values]


def _finds_own_window(setup: Setup) -> bool:
    return setup.data.kind == "tcspc" and setup.window_ns is None


def _piles_up(setup: Setup) -> bool:
    return setup.detector.piles_up or (setup.data.kind == "gated" and not setup.detector.is_analog)


def _same(found: Any, own: Any) -> bool:
    if isinstance(own, str):
        return bool(found == own)
    return np.shape(found) == np.shape(own) and np.allclose(found, own, rtol=0, atol=_SAME_NS)


def _described(setup: Setup, delays: NDArray[np.intp]) -> dict[str, Any]:
    data = setup.data
    described: dict[str, Any] = {
        "kind": data.kind,
        "delay_ns": data.delay_ns[delays].tolist(),
        "period_ns": float(data.period_ns),
        "piles_up": _piles_up(setup),
    }
    for name in ("signal_scale", "background_scale", "frame_scale"):
        scale = getattr(setup.detector, name)[delays].astype(np.float64)
        described[name] = (scale / scale.mean()).round(6).tolist()
    given = data.response or (GateResponse() if data.kind == "gated" else GaussianResponse())
    if isinstance(given, GateResponse):
        return described | {"shape": "gate", "order": float(given.order)}
    if isinstance(given, GaussianResponse):
        return described | {"shape": "gaussian"}
    assert isinstance(setup.response, MeasuredResponse)
    record = setup.response.counts.astype(np.float64)
    if record.ndim > 1:
        raise InputError("A network learns one measured response, but each pixel has its own. Use 'lsq'.")
    return described | {
        "shape": "measured",
        "response_delay_ns": record["delay"].values.tolist(),
        "response_share": (record / record.max()).values.clip(min=0).tolist(),
    }
