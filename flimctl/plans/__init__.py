"""Bluesky plans. They run on any RunEngine, and on any devices that follow `flimctl.model.devices`."""

from flimctl.plans.raster import raster_scan
from flimctl.plans.sweep import gate_sweep

__all__ = ["gate_sweep", "raster_scan"]
