"""Bluesky plans. They run on any RunEngine, and on any devices that follow `flimctl.model.devices`."""

from flimctl.plans.calibration import calibrate
from flimctl.plans.mosaic import tile_mosaic
from flimctl.plans.precision import acquire_to_precision
from flimctl.plans.raster import raster_scan
from flimctl.plans.survey import survey_and_revisit
from flimctl.plans.sweep import gate_sweep

__all__ = [
    "acquire_to_precision",
    "calibrate",
    "gate_sweep",
    "raster_scan",
    "survey_and_revisit",
    "tile_mosaic",
]
