"""The morning routine: a reference dye, the dark, and a second dye to check the outcome."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp
from bluesky.utils import MsgGenerator, plan
from pydantic import BeforeValidator, Field, PositiveFloat

from flimctl.calibrating.routine import Images, evaluate
from flimctl.errors import InputError, validated
from flimctl.model.devices import GatedCamera, PulsedLaser, Stage, TcspcModule
from flimctl.model.dye import Dye
from flimctl.plans.acquisition import Acquisition
from flimctl.plans.detectors import acquisition_for
from flimctl.plans.events import report
from flimctl.plans.series import Labelled, move
from flimctl.plans.sweep import nearest_delays_ns
from flimctl.store.calibrations import START_KEY, save
from flimctl.store.following import Following

logger = logging.getLogger(__name__)

_GATES, _EXPOSURE_S = 120, 0.5
_SCAN = {"shape": (64, 64), "dwell_s": 1e-3}

type DyeOrLifetime = Annotated[
    Dye, BeforeValidator(lambda given: {"tau_ns": given} if isinstance(given, int | float) else given)
]


class _Routine(Labelled):
    reference: DyeOrLifetime
    check: DyeOrLifetime
    tolerance_ns: PositiveFloat | None
    valid_days: Annotated[float, Field(gt=0, le=36_500)]


@plan
def calibrate(
    detector: GatedCamera | TcspcModule,
    laser: PulsedLaser,
    stage: Stage | None = None,
    *,
    reference: Dye | float,
    check: Dye | float,
    tolerance_ns: float | None = None,
    valid_days: float = 7,
    md: Mapping[str, Any] | None = None,
    **settings: object,
) -> MsgGenerator[str]:
    """Calibrate a detector as one run. If the check passes, later runs in the same state use the outcome.

    Parameters
    ----------
    detector, laser
        A gated camera or a TCSPC module, and its laser.
    stage
        Goes to each dye that has a position, and back afterwards. For any other, the plan asks for it.
    reference, check
        Two dyes, or their lifetimes in ns. The profile's are ``**session.dyes``. The shorter the
        reference's lifetime, the more precise the calibration.
    tolerance_ns
        How far the second dye may read from its lifetime, in any part of the field. By default 2 %,
        and at least 0.04 ns.
    valid_days
        Runs that begin later than this do not use the calibration.
    md
        Entries for the start document.
    **settings
        Those of one `gate_sweep` or `raster_scan`. By default 120 gates of 0.5 s across the period, or
        64 × 64 pixels of 1 ms.

    Returns
    -------
    str
        The run's uid. Its stream ``calibration`` has the findings.
    """
    routine = validated(_Routine, _Routine.among(locals()), owner="calibrate")
    allowed_ns = routine.tolerance_ns or max(0.02 * routine.check.tau_ns, 0.04)
    if abs(routine.reference.tau_ns - routine.check.tau_ns) <= 2 * allowed_ns:
        raise InputError("The two dyes have nearly the same lifetime, so one cannot check the other.")
    places = {name: _place(stage, getattr(routine, name), name) for name in ("reference", "check")}
    acquisition = calibration_acquisition(detector, laser, settings)
    home = {axis: axis.get() for place in places.values() for axis in place}
    following = Following()

    def image_of(name: str) -> MsgGenerator[None]:
        yield from bps.checkpoint()
        if places[name]:
            yield from move(places[name])
        else:
            yield from bps.input_plan(
                f"Put in the {name} dye ({getattr(routine, name).tau_ns:g} ns), then Enter: "
            )
            yield from bps.checkpoint()
        yield from acquisition.take()

    def images() -> MsgGenerator[None]:
        yield from image_of("reference")
        # A detector lights only a laser that is staged.
        yield from bps.unstage(acquisition.laser)
        yield from acquisition.take()
        yield from bps.stage(acquisition.laser)
        yield from image_of("check")
        yield from bps.checkpoint()
        yield from move(home)
        if source := following.source:
            whole = following.decays()
            taken = Images(*(whole.isel(time=at).load() for at in range(3)))
            maps = evaluate(taken, routine.reference.tau_ns, routine.check.tau_ns, allowed_ns)
            save(Path(source.path).parent, following.start_document, source.state, maps)
            if not maps.attrs["passed"]:
                logger.warning("No calibration of %s is in force. %s", detector.name, maps.attrs["verdict"])
            yield from report("calibration", **maps.attrs)

    start = routine.metadata("calibrate") | {START_KEY: {"images": Images._fields, "valid_days": valid_days}}
    start["num_points"] = len(Images._fields)
    uid: str = yield from bpp.subs_wrapper(acquisition.run(images(), start), following)
    return uid


def calibration_acquisition(detector: Any, laser: Any, settings: Mapping[str, object]) -> Acquisition:
    """Return how each of a calibration's three images is taken."""
    return acquisition_for(detector, laser, _defaults(detector, settings) | dict(settings), "calibrate")


def _place(stage: Stage | None, dye: Dye, name: str) -> dict[Any, float]:
    if dye.at_um is None:
        return {}
    if not isinstance(stage, Stage):
        raise InputError(f"The {name} dye lies at {dye.at_um} µm. Give the stage, after the laser.")
    place = dict(zip((stage.y, stage.x), dye.at_um, strict=True))
    for axis, target_um in place.items():
        axis.check_value(target_um)
    return place


def _defaults(detector: Any, settings: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(detector, GatedCamera):
        return dict(_SCAN)
    if {"gates", "step_ns", "start_ns", "delays_ns"} & set(settings):
        return {"exposure_s": _EXPOSURE_S}
    # A whole number of the camera's steps, because some cameras take only even sweeps.
    _, step_ns = nearest_delays_ns(detector, [0, detector.laser.period_ns.get() / (_GATES + 1)], _EXPOSURE_S)
    gates = min(_GATES, int(np.ceil(detector.laser.period_ns.get() / step_ns)))
    return {"gates": gates, "step_ns": step_ns, "exposure_s": _EXPOSURE_S}
