"""Choosing how a detector takes its images."""

from collections.abc import Mapping

from flimctl.errors import InputError
from flimctl.model.devices import GatedCamera, TcspcModule
from flimctl.plans.acquisition import Acquisition
from flimctl.plans.raster import Scanning
from flimctl.plans.sweep import Sweeping


def acquisition_for(
    detector: object, laser: object, settings: Mapping[str, object], owner: str
) -> Acquisition:
    """Return gate sweeps for a camera and raster scans for a TCSPC module. Errors name the plan `owner`."""
    if isinstance(detector, TcspcModule):
        return Scanning(detector, laser, settings, owner)
    if isinstance(detector, GatedCamera):
        return Sweeping(detector, laser, settings, owner)
    raise InputError(f"{owner} takes a gated camera or a TCSPC module first, not {detector!r:.80}.")
