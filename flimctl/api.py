"""All that an extension imports: an analysis, a device or a profile needs no other module of flimctl."""

from flimctl.analysis.base import Analysis
from flimctl.errors import FlimctlError, InputError
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.noise import Analog, Binomial, Poisson
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse
from flimctl.model.status import Status
from flimctl.physics.curves import expected_counts

__all__ = [
    "Analog",
    "Analysis",
    "Binomial",
    "Calibration",
    "Decays",
    "FlimctlError",
    "GateResponse",
    "GaussianResponse",
    "InputError",
    "MeasuredResponse",
    "Poisson",
    "Status",
    "expected_counts",
]
