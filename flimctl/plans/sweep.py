"""Wide-field FLIM: a gate swept across the decay."""

import logging
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator, plan
from pydantic import Field, PositiveFloat, model_validator

from flimctl.errors import InputError, validated
from flimctl.model.devices import GatedCamera, PulsedLaser, Sweep
from flimctl.plans.acquisition import Acquisition, Arguments
from flimctl.plans.events import record
from flimctl.plans.series import Series

logger = logging.getLogger(__name__)

MAX_GATES = 10_000


class SweepArguments(Arguments):
    """Those of `gate_sweep` that describe one sweep."""

    gates: Annotated[int, Field(ge=1, le=MAX_GATES)] | None = None
    step_ns: PositiveFloat | None = None
    start_ns: float | None = None
    delays_ns: Annotated[list[float], Field(min_length=1, max_length=MAX_GATES)] | None = None
    exposure_s: PositiveFloat | list[PositiveFloat] = 0.033

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.delays_ns and (self.gates, self.step_ns, self.start_ns) != (None, None, None):
            raise ValueError("Give either delays_ns, or gates, step_ns and start_ns")
        return self

    def sweep(self) -> Sweep:
        """Return the sweep that was asked for."""
        even_ns = (self.start_ns or 0.0) + (self.step_ns or 0.504) * np.arange(self.gates or 30)
        delays_ns = self.delays_ns or even_ns.tolist()
        exposures_s = (
            self.exposure_s if isinstance(self.exposure_s, list) else [self.exposure_s] * len(delays_ns)
        )
        if len(exposures_s) != len(delays_ns):
            raise InputError(
                f"exposure_s has {len(exposures_s)} values for {len(delays_ns)} gates. "
                "Give one number, or one for each gate."
            )
        return Sweep(tuple(delays_ns), tuple(exposures_s))


class Sweeping(Acquisition):
    """One gate sweep to an image."""

    def __init__(self, camera: Any, laser: Any, settings: Mapping[str, object], owner: str) -> None:
        if not (isinstance(camera, GatedCamera) and isinstance(laser, PulsedLaser)):
            raise InputError(f"{owner} takes a gated camera and then a laser, not {camera!r} and {laser!r}.")
        if camera.laser is not laser:
            raise InputError(f"{camera.name} is clocked by {camera.laser!r}. Pass that laser, not another.")
        self.detector, self.laser = camera, laser
        self.shape, self.pixel_um = self.detector.shape, self.detector.pixel_um
        self.arguments = arguments = validated(SweepArguments, dict(settings), owner=owner)
        self.sequence = camera.achievable(asked := arguments.sweep())
        if (moved_ns := np.abs(np.subtract(self.sequence.delays_ns, asked.delays_ns)).max()) > 0.0005:
            logger.warning(
                "Gates move by up to %.0f ps to the nearest delays of %s; the run records those.",
                1000 * moved_ns,
                camera.name,
            )

    def take(self, others: Sequence[Any] = ()) -> MsgGenerator[Any]:
        yield from record(self.detector, [self.laser, *others])


def nearest_delays_ns(camera: GatedCamera, delays_ns: Sequence[float], exposure_s: float) -> list[float]:
    """Return the camera's own delays for gates that a plan chose, whose rounding is no news to the user."""
    return list(camera.achievable(Sweep(tuple(delays_ns), (exposure_s,) * len(delays_ns))).delays_ns)


@plan
def gate_sweep(
    camera: GatedCamera,
    laser: PulsedLaser,
    *,
    gates: int | None = None,
    step_ns: float | None = None,
    start_ns: float | None = None,
    delays_ns: Sequence[float] | None = None,
    exposure_s: float | Sequence[float] = 0.033,
    repeats: int = 1,
    interval_s: float | None = None,
    channels: str | Sequence[str] | None = None,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take gate sweeps as one run, with one event for each sweep.

    Every argument is checked before the laser comes on, and it emits only while gates are exposed.

    Parameters
    ----------
    camera, laser
        The camera, and the laser that its profile links it to.
    gates, step_ns, start_ns
        Evenly spaced gates; by default 30, 0.504 ns apart, from 0.
    delays_ns
        Any gate positions, in place of those three. Either way each gate moves to the nearest delay that
        the camera has, and the run records where it was.
    exposure_s
        Exposure of every gate, or of each.
    repeats
        Time points.
    interval_s
        From the start of one time point to the start of the next. By default there is no wait.
    channels
        Presets of the profile. Each time point takes one sweep in each.
    md
        Entries for the start document.

    Returns
    -------
    str
        The run's uid.
    """
    given = locals()
    sweeping = Sweeping(camera, laser, SweepArguments.among(given), "gate_sweep")
    series = validated(Series, Series.among(given), owner="gate_sweep")
    presets = series.presets(sweeping)

    def sweeps() -> MsgGenerator[None]:
        if series.back_to_back:
            yield from bps.prepare(camera, series.repeats, wait=True)
        yield from series.run(presets, lambda _: sweeping.take())

    return (yield from sweeping.run(sweeps(), series.metadata("gate_sweep")))
