"""What a result records about how it was made."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import identity
from flimctl.model.decays import Decays


def settings_json(analysis: Analysis) -> str:
    """Return the settings as JSON that is equal for equal settings. Arrays appear as their hash."""
    return json.dumps(dict(analysis), default=_describe, sort_keys=True)


def provenance(analysis: Analysis, data: Decays) -> dict[str, Any]:
    """Return the attributes of a result: text and numbers, so that any file format holds them."""
    name, analysis_version = identity(type(analysis))
    return {
        "analysis": name,
        "analysis_version": analysis_version,
        "flimctl_version": _own_version(),
        "settings": settings_json(analysis),
        "source": data.source,
        "period_ns": float(data.period_ns),
        "calibration": json.dumps(data.calibration, default=_describe),
        "calibration_source": (data.calibration and data.calibration.source) or "none",
    }


@cache
def _own_version() -> str:
    return version("flimctl")


def _describe(value: object) -> object:
    if isinstance(value, xr.DataArray | np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()[:16]
        return f"array {value.shape} sha256:{digest}"
    if is_dataclass(value):
        return {item.name: getattr(value, item.name) for item in fields(value)}
    return value.item() if isinstance(value, np.generic) else str(value)
