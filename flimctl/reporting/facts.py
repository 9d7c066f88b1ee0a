"""The page's tables: the source, the instrument, the calibration, the settings and the versions."""

import json
import platform
from collections.abc import Mapping
from dataclasses import fields
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from flimctl.model.decays import Decays

type Table = dict[str, str]

_LIBRARIES = ("numpy", "scipy", "numba", "xarray")
_SHOWN_ELSEWHERE = ("uid", "time", "versions", "plan_type", "plan_args", "profile", "detectors", "hints")
_MOST_ITEMS, _MOST_CHARACTERS = 6, 400


def tables(data: Decays, maps: xr.Dataset, run: Any) -> dict[str, Table]:
    """Return each table by its heading. `run` is None for a file or an array."""
    start: Mapping[str, Any] = run.metadata["start"] if run is not None else {}
    source: dict[str, object] = {"source": data.source}
    if run is not None:
        stop = run.metadata.get("stop") or {"exit_status": "not finished"}
        source["started"] = datetime.fromtimestamp(start["time"], UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        source["outcome"] = ": ".join(filter(None, [stop["exit_status"], stop.get("reason")]))
        source |= {
            key: value
            for key, value in start.items()
            if key not in _SHOWN_ELSEWHERE and not key.startswith("flimctl_")
        }
        source |= start.get("plan_args", {})
    described = {
        "profile": start.get("profile"),
        "detection": data.kind,
        "size": ", ".join(f"{dim} {size}" for dim, size in data.counts.sizes.items()),
        **{name: getattr(data, name) for name in ("period_ns", "pixel_um", "exposure_s", "pulses")},
        "noise": _described(data.noise),
    }
    calibration = {
        "calibration": maps.attrs.get("calibration_source") or (data.calibration and data.calibration.source),
        "response": _described(data.response) if data.response else "not recorded",
        "response as analysed": maps.attrs.get("response"),
        **(vars(data.calibration) if data.calibration else {}),
    }
    calibration.pop("source", None)
    settings = json.loads(maps.attrs.get("settings", "{}"))
    versions = {
        "flimctl, analysis": maps.attrs.get("flimctl_version"),
        maps.attrs.get("analysis", "analysis"): maps.attrs.get("analysis_version"),
        **{f"{name}, acquisition": number for name, number in start.get("versions", {}).items()},
        **{f"{name}, report": version(name) for name in ("flimctl", *_LIBRARIES)},
        "Python, report": platform.python_version(),
    }
    sections = {
        "Source": source,
        "Instrument": described | (_recorded(run) if run is not None else {}),
        "Calibration": calibration,
        "Settings": {"analysis": maps.attrs.get("analysis", "not recorded"), "model": maps.attrs.get("model")}
        | {key: "none" if value is None else value for key, value in settings.items()},
        "Versions": versions,
    }
    return {
        heading: {str(key): _brief(value) for key, value in rows.items() if value is not None}
        for heading, rows in sections.items()
    }


def _recorded(run: Any) -> dict[str, object]:
    """Return the devices' configuration, and the readings that were not about time or progress."""
    stream = run.v3.get("primary")
    if stream is None:
        return {}
    configuration = stream.metadata.get("configuration", {})
    found = {key: value for device in configuration.values() for key, value in device["data"].items()}
    # A signal that is read with each image, such as a stage's axis, has no one value.
    found = {key: value for key, value in found.items() if key not in stream.metadata["data_keys"]}
    events = stream.base["internal"].read() if "internal" in stream.base else {}
    for key in stream.metadata["data_keys"]:
        if key in events and (
            events[key].dtype.kind not in "buif" or key.endswith(("_percent", "_nm", "_mw"))
        ):
            found[key] = events[key].astype(str).unique().tolist()
    return found


def _described(model: Any) -> str:
    values = {item.name: getattr(model, item.name) for item in fields(model)}
    parts = [f"{name} {'to be fitted' if value is None else _brief(value)}" for name, value in values.items()]
    return f"{type(model).__name__}: {'; '.join(parts)}"


def _brief(value: object) -> str:
    if isinstance(value, xr.DataArray):
        if value.dtype.kind == "b":
            return f"{int(value.sum()):,} of {value.size:,}"
        # The first image stands for a stack, which may be huge.
        first = value.isel(time=0, position=0, missing_dims="ignore")
        low, high = float(first.min()), float(first.max())
        return f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
    if isinstance(value, list | tuple | np.ndarray):
        if len(value) > _MOST_ITEMS:
            return f"{_brief(value[0])}, {_brief(value[1])}, …, {_brief(value[-1])} ({len(value)} entries)"
        return ", ".join(f"({_brief(item)})" if isinstance(item, list) else _brief(item) for item in value)
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_brief(item)}" for key, item in value.items())
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
