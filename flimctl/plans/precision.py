"""Acquiring until the lifetimes are as precise as asked, on as little light as will do."""

import logging
import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator, plan
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat

from flimctl.errors import InputError, validated
from flimctl.model.devices import GatedCamera, PulsedLaser
from flimctl.plans.events import emit, is_running, report
from flimctl.plans.forecast import Forecast
from flimctl.plans.series import Labelled
from flimctl.plans.sweep import Sweeping, nearest_delays_ns
from flimctl.store.following import Following

logger = logging.getLogger(__name__)

# With fewer sweeps, one too many would waste much of the light.
_FEWEST_SWEEPS = 10
_SHORTEST_SHARE = 0.1
# Deviations are themselves estimates, good to a few per cent.
_AIM = 0.96


class _Goal(Labelled):
    tau_sd_ns: PositiveFloat
    share: Annotated[float, Field(gt=0, lt=1)]
    max_dose_s: Annotated[float, Field(gt=0, le=1e5)]
    choose_gates: bool


class _Meter:
    """Takes sweeps while the dose allows. A sweep that a pause cuts short counts in full."""

    def __init__(self, laser: Any, max_dose_s: float) -> None:
        self._laser, self._max_dose_s, self.dose_s = laser, max_dose_s, 0.0

    def affords(self, sweeping: Sweeping) -> float:
        """Return how many more such sweeps the dose allows."""
        return (self._max_dose_s - self.dose_s) / max(self._cost_s(sweeping), 1e-12)

    def _cost_s(self, sweeping: Sweeping) -> float:
        return float(sweeping.sequence.duration_s * self._laser.power_percent.get() / 100)

    def take(self, sweeping: Sweeping) -> MsgGenerator[bool]:
        """Take and record one sweep, or return False."""
        camera, is_answered = sweeping.detector, (yield from is_running())
        while self.affords(sweeping) >= 1:
            self.dose_s, before = self.dose_s + self._cost_s(sweeping), camera.ended.get()
            yield from bps.checkpoint()
            # The RunEngine must not retake it unseen.
            yield from bpp.rewindable_wrapper(bps.trigger(camera, wait=True), False)
            if camera.ended.get() != before or not is_answered:
                yield from emit([camera, self._laser])
                return True
        return False


@plan
def acquire_to_precision(
    camera: GatedCamera,
    laser: PulsedLaser,
    *,
    tau_sd_ns: float,
    max_dose_s: float,
    share: float = 0.9,
    foreground: ArrayLike | None = None,
    choose_gates: bool = True,
    md: Mapping[str, Any] | None = None,
    **settings: object,
) -> MsgGenerator[str | None]:
    """Take a pilot sweep as one run, and then a second run of sweeps that add up to one image.

    Parameters
    ----------
    camera, laser
        The camera, and the laser that its profile links it to.
    tau_sd_ns, share
        Stop once this share of the foreground has a single lifetime with this deviation or less.
    max_dose_s
        The most light for both runs: seconds of exposure, times the laser's power over its full power.
    foreground
        An image that is true where the precision counts. By default, pixels with a fifth of the signal of
        the brightest parts.
    choose_gates
        Move the gates to where they tell the most. That needs a calibration, without which they stay.
    md
        Entries for both start documents.
    **settings
        Those of `gate_sweep`, for the pilot. Later gates are as many, and exposed no longer.

    Returns
    -------
    str
        The second run's uid. Its stream ``precision`` tells what was reached.
    """
    goal = validated(_Goal, _Goal.among(locals()), owner="acquire_to_precision")
    pilot, meter = Sweeping(camera, laser, settings, "acquire_to_precision"), _Meter(laser, goal.max_dose_s)
    mask = None if foreground is None else np.nan_to_num(np.asarray(foreground, float)) != 0
    if mask is not None and (mask.shape != tuple(pilot.shape) or not mask.any()):
        raise InputError(f"foreground must be an image of {pilot.shape} pixels, and true in some of them.")
    if len(set(pilot.sequence.exposures_s)) > 1:
        raise InputError("The pilot sweep takes one exposure for all gates. Give exposure_s as one number.")
    if meter.affords(pilot) < 1 + _SHORTEST_SHARE:
        raise InputError(
            f"max_dose_s is {max_dose_s:g}, which the pilot sweep of {pilot.sequence.duration_s:.3g} s would "
            "use up. Allow more, or lower exposure_s."
        )
    following, aim_ns = Following(), _AIM * goal.tau_sd_ns

    def both() -> MsgGenerator[str | None]:
        pilot_uid = yield from pilot.run(meter.take(pilot), goal.metadata("pilot_sweep"))
        if not following.source:
            return None
        forecast = Forecast(following.decays().load(), mask)
        if (floor_ns := forecast.floor_ns(goal.share)) >= aim_ns:
            raise InputError(
                f"The calibration's own errors amount to {floor_ns:.3f} ns, so no light reaches "
                f"{goal.tau_sd_ns:g} ns. Calibrate with a longer exposure_s, or ask for less."
            )
        delays_ns, exposure_s = list(pilot.sequence.delays_ns), pilot.sequence.exposures_s[0]
        if goal.choose_gates and forecast.is_calibrated:
            delays_ns = nearest_delays_ns(camera, forecast.best_delays_ns(len(delays_ns)), exposure_s)
        pilots = min((forecast.tau_sd_ns(delays_ns, goal.share) / aim_ns) ** 2, 0.9999 * meter.affords(pilot))
        fraction = max(pilots / max(math.ceil(pilots), _FEWEST_SWEEPS), _SHORTEST_SHARE)
        sweeping = Sweeping(
            camera,
            laser,
            {"delays_ns": delays_ns, "exposure_s": exposure_s * fraction},
            "acquire_to_precision",
        )
        start = goal.metadata("acquire_to_precision", summed=True) | {"pilot": pilot_uid}
        return (yield from sweeping.run(sweeps(sweeping, forecast, floor_ns, pilots / fraction), start))

    def sweeps(sweeping: Sweeping, forecast: Forecast, floor_ns: float, needed: float) -> MsgGenerator[None]:
        taken, reached_ns = 0, math.inf
        while reached_ns > aim_ns and meter.affords(sweeping) >= 1:
            # Looking costs no light, so each step stops a little short of what the last look foretold.
            for _ in range(max(int(0.8 * (needed - taken)), 1)):
                taken += yield from meter.take(sweeping)
            if taken:
                reached_ns = forecast.reached_ns(following.decays().load(), goal.share)
                needed = taken * min((reached_ns**2 - floor_ns**2) / (aim_ns**2 - floor_ns**2), 2)
        if reached_ns > goal.tau_sd_ns:
            logger.warning(
                "The dose is used up at a tau_sd of %.3g ns. Raise max_dose_s for more.", reached_ns
            )
        yield from report(
            "precision",
            reached=reached_ns <= goal.tau_sd_ns,
            tau_sd_ns=reached_ns,
            dose_s=meter.dose_s,
            foreground_pixels=int(forecast.foreground.sum()),
        )

    uid: str | None = yield from bpp.subs_wrapper(both(), following)
    return uid
