"""All that an extension imports: an analysis, a device or a profile needs no other module of flimctl."""

import importlib
from typing import TYPE_CHECKING, Any

from flimctl import vector
from flimctl.analysis.base import Analysis
from flimctl.analysis.decaywise import DecayAnalysis
from flimctl.analysis.example import example_decays
from flimctl.analysis.pixelwise import PixelAnalysis, as_maps, sampled
from flimctl.errors import FlimctlError, InputError, suggest, validated
from flimctl.fitting.dye import response_from_dye
from flimctl.fitting.fit import Fit, fit_pixels, fitted_photons
from flimctl.fitting.mixture import fit_mixture
from flimctl.fitting.projection import weighted_sum
from flimctl.fitting.refinement import refine_response
from flimctl.fitting.screening import Image, close_tally, live_share, open_tally, read_photons, screen
from flimctl.fitting.setup import Setup, Variables
from flimctl.fitting.sharing import SharedLifetimes, fit_shared
from flimctl.fitting.species import Species
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.devices import (
    DeviceError,
    GatedCamera,
    PulsedLaser,
    Raster,
    Scanner,
    Stage,
    Sweep,
    TcspcModule,
)
from flimctl.model.maps import flatten_map
from flimctl.model.noise import Analog, Binomial, Poisson
from flimctl.model.photons import Photons
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse
from flimctl.model.status import Status, status_attrs
from flimctl.physics.curves import expected_counts
from flimctl.physics.detection import variance
from flimctl.physics.precision import lifetime_bound_ns

if TYPE_CHECKING:
    from flimctl.hardware.camera import CameraBase
    from flimctl.hardware.instrument import Control, Instrument
    from flimctl.hardware.laser import LaserBase, Megahertz, Percent
    from flimctl.hardware.scanner import ScannerBase
    from flimctl.hardware.shutter import ShutterBase
    from flimctl.hardware.stage import FocusBase, FocusStageBase, Limits, StageBase
    from flimctl.hardware.status import Task
    from flimctl.hardware.stream import ZarrStream
    from flimctl.hardware.tcspc import TcspcBase
    from flimctl.io.read import read
    from flimctl.io.reader import Reader, Recording, check_size
    from flimctl.io.t3.decoder import T3Histogram, T3Photons
    from flimctl.io.t3.frames import read_frames
    from flimctl.io.t3.scan import RecordFormat, T3Scan
    from flimctl.plots.sheet import new_figure
    from flimctl.profile import installed_profiles, load_profile
    from flimctl.progress import progress_bar
    from flimctl.store.opening import open_store

# These load Ophyd or Tiled, which an analysis must not have to wait for.
_LAZY = {
    "CameraBase": "hardware.camera",
    "Control": "hardware.instrument",
    "FocusBase": "hardware.stage",
    "FocusStageBase": "hardware.stage",
    "Instrument": "hardware.instrument",
    "LaserBase": "hardware.laser",
    "Limits": "hardware.stage",
    "Megahertz": "hardware.laser",
    "Percent": "hardware.laser",
    "Reader": "io.reader",
    "RecordFormat": "io.t3.scan",
    "Recording": "io.reader",
    "ScannerBase": "hardware.scanner",
    "ShutterBase": "hardware.shutter",
    "StageBase": "hardware.stage",
    "T3Histogram": "io.t3.decoder",
    "T3Photons": "io.t3.decoder",
    "T3Scan": "io.t3.scan",
    "Task": "hardware.status",
    "TcspcBase": "hardware.tcspc",
    "ZarrStream": "hardware.stream",
    "check_size": "io.reader",
    "installed_profiles": "profile",
    "load_profile": "profile",
    "new_figure": "plots.sheet",
    "open_store": "store.opening",
    "progress_bar": "progress",
    "read": "io.read",
    "read_frames": "io.t3.frames",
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
    "DecayAnalysis",
    "Decays",
    "DeviceError",
    "Fit",
    "FlimctlError",
    "FocusBase",
    "FocusStageBase",
    "GateResponse",
    "GatedCamera",
    "GaussianResponse",
    "Image",
    "InputError",
    "Instrument",
    "LaserBase",
    "Limits",
    "MeasuredResponse",
    "Megahertz",
    "Percent",
    "Photons",
    "PixelAnalysis",
    "Poisson",
    "PulsedLaser",
    "Raster",
    "Reader",
    "RecordFormat",
    "Recording",
    "Scanner",
    "ScannerBase",
    "Setup",
    "SharedLifetimes",
    "ShutterBase",
    "Species",
    "Stage",
    "StageBase",
    "Status",
    "Sweep",
    "T3Histogram",
    "T3Photons",
    "T3Scan",
    "Task",
    "TcspcBase",
    "TcspcModule",
    "Variables",
    "ZarrStream",
    "as_maps",
    "check_size",
    "close_tally",
    "example_decays",
    "expected_counts",
    "fit_mixture",
    "fit_pixels",
    "fit_shared",
    "fitted_photons",
    "flatten_map",
    "installed_profiles",
    "lifetime_bound_ns",
    "live_share",
    "load_profile",
    "new_figure",
    "open_store",
    "open_tally",
    "progress_bar",
    "read",
    "read_frames",
    "read_photons",
    "refine_response",
    "response_from_dye",
    "sampled",
    "screen",
    "status_attrs",
    "suggest",
    "validated",
    "variance",
    "vector",
    "weighted_sum",
]
