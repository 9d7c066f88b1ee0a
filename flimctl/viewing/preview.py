"""Quick images for focusing, shown and never stored."""

import os
import time
from collections.abc import Mapping
from typing import Annotated, Any

import xarray as xr
from bluesky import RunEngine
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator, RunEngineInterrupted
from pydantic import Field

from flimctl.errors import FlimctlError, InputError, suggest, validated
from flimctl.hardware.detector import Detector
from flimctl.model.devices import GatedCamera
from flimctl.plans.acquisition import Arguments
from flimctl.plans.detectors import acquisition_for
from flimctl.plans.events import awaited
from flimctl.viewing.looks import Look, Looks
from flimctl.viewing.screen import Screen

_SCAN = {"shape": (256, 256), "dwell_s": 5e-6}


class _Duration(Arguments):
    duration_s: Annotated[float, Field(gt=0, le=3600)]


def preview(
    engine: RunEngine,
    devices: Mapping[str, Any],
    detector: object,
    duration_s: float,
    file: str | os.PathLike[str] | None,
    settings: Mapping[str, object],
) -> xr.DataArray | None:
    """Do what `Session.preview` describes."""
    duration_s = validated(_Duration, {"duration_s": duration_s}, owner="preview").duration_s
    chosen = _chosen(devices, detector)
    defaults = {} if isinstance(chosen, GatedCamera) else _SCAN
    acquisition = acquisition_for(chosen, chosen.laser, {**defaults, **settings}, "preview")
    if not engine.state.is_idle:
        raise FlimctlError("A plan is paused. End it with RE.stop(), or finish it with RE.resume().")
    lit_s, pixel_um = chosen.snapshot_s(acquisition.sequence), acquisition.pixel_um
    screen, latest = Screen(Looks(chosen.name, pixel_um), file), None

    def looks() -> MsgGenerator[None]:
        nonlocal latest
        began = time.monotonic()
        while not screen.is_unseen and (latest is None or time.monotonic() < began + duration_s):
            yield from bps.checkpoint()
            yield from awaited(bps.trigger, chosen.snapshot)
            if (image := chosen.snapshot.image) is not None:
                latest = look = Look(image, time.monotonic() - began, float(image.sum()) / lit_s)
                screen.offer(None, lambda look=look: look)  # type: ignore[misc]

    try:
        # No light until there is something to see.
        screen.wait()
        screen.begin()
        try:
            engine(acquisition.staged(looks()))
        except RunEngineInterrupted:
            engine.stop()
        screen.wait()
    finally:
        screen.close()
    if latest is None:
        return None
    attrs = {"units": "counts", "counts_per_s": latest.counts_per_s}
    return xr.DataArray(latest.image, dims=("y", "x"), name="intensity", attrs=attrs)


def _chosen(devices: Mapping[str, Any], detector: object) -> Any:
    known = {name: device for name, device in devices.items() if isinstance(device, Detector)}
    if isinstance(detector, Detector):
        return detector
    if detector is None and len(known) == 1:
        return next(iter(known.values()))
    if isinstance(detector, str) and detector in known:
        return known[detector]
    raise InputError(f"preview needs a detector, not {detector!r:.80}. {suggest(str(detector), known)}")
