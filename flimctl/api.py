"""All that an extension imports: an analysis, a device or a profile needs no other module of flimctl."""

import importlib
from typing import TYPE_CHECKING, Any

from flimctl.analysis.base import Analysis
from flimctl.errors import FlimctlError, InputError
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.devices import DeviceError, GatedCamera, PulsedLaser, Stage, Sweep
from flimctl.model.noise import Analog, Binomial, Poisson
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse
from flimctl.model.status import Status
from flimctl.physics.curves import expected_counts

if TYPE_CHECKING:
    from flimctl.hardware.camera import CameraBase
    from flimctl.hardware.instrument import Control, Instrument
    from flimctl.hardware.laser import LaserBase
    from flimctl.hardware.stage import StageBase
    from flimctl.hardware.status import Task
    from flimctl.hardware.stream import ZarrStream
    from flimctl.io.read import read
    from flimctl.store.catalog import open_store

# These load Ophyd or Tiled, which an analysis must not have to wait for.
_LAZY = {
    "CameraBase": "hardware.camera",
    "Control": "hardware.instrument",
    "Instrument": "hardware.instrument",
    "LaserBase": "hardware.laser",
    "StageBase": "hardware.stage",
    "Task": "hardware.status",
    "ZarrStream": "hardware.stream",
    "open_store": "store.catalog",
    "read": "io.read",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"flimctl.{_LAZY[name]}"), name)


__all__ = [
    "Analog",
    "Analysis",
    "Binomial",
    "Calibration",
    "CameraBase",
    "Control",
    "Decays",
    "DeviceError",
    "FlimctlError",
    "GateResponse",
    "GatedCamera",
    "GaussianResponse",
    "InputError",
    "Instrument",
    "LaserBase",
    "MeasuredResponse",
    "Poisson",
    "PulsedLaser",
    "Stage",
    "StageBase",
    "Status",
    "Sweep",
    "Task",
    "ZarrStream",
    "expected_counts",
    "open_store",
    "read",
]
