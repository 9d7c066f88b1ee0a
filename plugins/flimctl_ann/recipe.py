"""How a network is trained: the ranges of its curves, and the effort."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from flimctl.api import GateResponse, InputError, Setup, fit_pixels, validated
from flimctl_ann.axis import Axis, Frozen, t0_and_width

MAX_PAPER_GATES = 256
# The quantities that a network estimates, in order. The background is its share of all counts.
LOG_TAU, T0, WIDTH, BACKGROUND = range(4)


def _rising(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("it must be (lowest, highest)")
    return limits


type Positive = Annotated[float, Field(ge=1e-3, le=1e8)]
type Range = Annotated[tuple[float, float], AfterValidator(_rising)]
type PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_rising)]

_PAPER = {
    "tau_ns": (0.5, 5.0),
    "width_ns": (3.6, 6.0),
    "t0_ns": (4.0, 6.0),
    "photons": (1e3, 5e4),
    "curves": 2_000_000,
    "steps": 20_000,
}


class Recipe(Frozen):
    """The settings of training. Pixels outside its ranges are flagged."""

    preset: Literal["paper"] | None = None
    """Take the lifetime from the gated SPAD paper's network, trained on its ranges and noise."""
    tau_ns: PositiveRange = (0.2, 8.0)
    """Lifetimes."""
    t0_ns: Range = (3.0, 6.0)
    """A gate's t0, a Gaussian's centre or a measured response's shift."""
    width_ns: PositiveRange = (3.2, 6.0)
    """A gate's width or a Gaussian's standard deviation."""
    photons: PositiveRange = (100.0, 200_000.0)
    """Signal photons in a decay."""
    read_noise: NonNegativeFloat = 0.0
    """An analog camera's highest read noise, in photons; 0 for a detector that counts."""
    curves: int = Field(default=1_500_000, ge=8192, le=4_000_000)
    """How many curves to draw."""
    steps: int = Field(default=36_000, ge=100, le=1_000_000)
    """How many batches of them to learn from."""
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.photons[0] < 10:
            raise ValueError(f"photons is {self.photons}, but a decay needs at least 10")
        return self

    @classmethod
    def for_image(cls, setup: Setup, axis: Axis, **given: object) -> Recipe:
        """Return the recipe whose ranges cover an image's response and noise, but for what is `given`."""
        values: dict[str, Any] = dict(_PAPER) if given.get("preset") == "paper" else {}
        if values and (axis.shape != "gate" or len(axis.delay_ns) > MAX_PAPER_GATES):
            raise InputError(
                f"The paper's network takes up to {MAX_PAPER_GATES} gates, but the data has {axis}. "
                "Leave preset out."
            )
        usual = validated(cls, values, owner="train")
        t0_ns, width_ns = _spreads(setup)
        if axis.shape != "gate":
            reach_ns = max(float(np.ptp(setup.response_span_ns)) / 4, 0.1)
            values["t0_ns"] = (t0_ns[0] - reach_ns, t0_ns[1] + reach_ns)
            values["width_ns"] = (width_ns[0] * 0.6, width_ns[1] * 1.6)
        elif not np.isnan(t0_ns + width_ns).any() and not (
            _within(t0_ns, usual.t0_ns) and _within(width_ns, usual.width_ns)
        ):
            reach_ns = max(0.4 * width_ns[1], 0.5)
            values["t0_ns"] = (t0_ns[0] - reach_ns, t0_ns[1] + reach_ns)
            values["width_ns"] = (width_ns[0] * 0.7, width_ns[1] * 1.4)
        if setup.detector.is_analog:
            # Binning raises it.
            values["read_noise"] = max(2 * float(np.sqrt(np.nanmax(setup.detector.read_variance))), 1.0)
        return validated(cls, values | given, owner="train")

    def covers(self, setup: Setup, *, estimated: bool = True) -> bool:
        """Return whether the ranges hold the response of an image's typical pixel.

        Unless `estimated`, a gate that is not given counts as held.
        """
        if setup.whole and isinstance(setup.data.response, GateResponse):
            # Every block of an image must come to the same model.
            unknown: dict[str, Any] = dict.fromkeys(setup.unknown)
            typical = replace(setup.whole.typical, **unknown)
            setup = replace(setup, data=replace(setup.data, response=typical), settled=setup.whole.typical)
        return all(
            found is None or _is_typically_within(found, limits)
            for found, limits in zip(
                t0_and_width(setup, estimated=estimated), (self.t0_ns, self.width_ns), strict=True
            )
        )

    def drawn(self) -> NDArray[np.float64]:
        """Return the lowest and highest training value of each estimated quantity.

        They lie well beyond the ranges, or estimates would be pulled inwards and never seen to leave them.
        """
        (tau_low, tau_high), (width_low, width_high) = self.tau_ns, self.width_ns
        margin_ns = 0.2 * (self.t0_ns[1] - self.t0_ns[0])
        return np.array(
            [
                np.log([tau_low / 6, tau_high * 4]),
                [self.t0_ns[0] - margin_ns, self.t0_ns[1] + margin_ns],
                [width_low * 0.85, width_high * 1.1],
                [0.0, 1.0],
            ]
        )

    def limits(self) -> NDArray[np.float32]:
        """Return the `scaled` ranges of ln τ, t0 and width."""
        ranges = (np.log(self.tau_ns), self.t0_ns, self.width_ns)
        return np.array([self.scaled(quantity, limits) for quantity, limits in enumerate(ranges)])

    def log_tau_scale(self) -> tuple[float, float]:
        """Return the offset and the factor that turn a scaled value back into ln τ."""
        low, high = self.drawn()[LOG_TAU].tolist()
        return (low + high) / 2, (high - low) / 2

    def scaled(self, quantity: int, values: Any) -> NDArray[np.float32]:
        """Return values as a network sees them: −1 to 1 across those `drawn`."""
        low, high = self.drawn()[quantity]
        return (np.asarray(values, np.float32) - np.float32((low + high) / 2)) * np.float32(2 / (high - low))


def _is_typically_within(values: NDArray[np.float32], limits: tuple[float, float]) -> bool:
    """Return whether no more than half of the values that are not NaN lie outside."""
    outside = np.count_nonzero((values < np.float32(limits[0])) | (values > np.float32(limits[1])))
    return bool(outside <= np.count_nonzero(values == values) / 2)


def _within(inner: NDArray[np.float64], outer: tuple[float, float]) -> bool:
    return bool(outer[0] <= inner[0] and inner[1] <= outer[1])


def _spreads(setup: Setup) -> list[NDArray[np.float64]]:
    """Return the lowest and highest of an image's t0, and of its width. They are NaN if it shows no decay."""
    given = t0_and_width(setup, estimated=False)
    fitted: dict[str, NDArray[np.float32]] = {}
    if any(values is None for values in given) and setup.pool.total.any():
        fitted = fit_pixels(Setup(setup.data.sum(), setup.window_ns)).maps
    return [
        np.full(2, fitted.get(name, np.nan)) if values is None else np.nanpercentile(values, [0.5, 99.5])
        for name, values in zip(("t0_ns", "width_ns"), given, strict=True)
    ]
