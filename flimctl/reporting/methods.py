"""The methods paragraph. It says only what the data and the result record."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.base import Analysis
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.model.decays import Decays
from flimctl.model.noise import Analog, Binomial
from flimctl.model.response import GateResponse, GaussianResponse

_STEPS = {"time": "time points", "z": "focal planes", "channel": "channels"}
_FITTED = {
    "width_ns": "width",
    "t0_ns": "position",
    "center_ns": "position",
    "sigma_ns": "width",
    "shift_ns": "time shift",
}


def paragraph(
    data: Decays, maps: xr.Dataset, analysis: Analysis | None, start: Mapping[str, Any], *, is_mosaic: bool
) -> str:
    """Return how the data was recorded and analysed."""
    name, number = maps.attrs.get("analysis"), maps.attrs.get("analysis_version", "unknown")
    settings = json.loads(maps.attrs.get("settings", "{}"))
    sentences = [*_recording(data), *_detector(data, maps, settings)]
    if analysis and (own := analysis.methods()):
        sentences += [*_pixels(settings if isinstance(analysis, PixelAnalysis) else {}), own]
    elif name:
        stated = ", ".join(f"{key} = {value}" for key, value in settings.items() if value is not None)
        sentences.append(f"The decays were analysed with {name}{f' ({stated})' * bool(stated)}.")
    if is_mosaic:
        sentences.append("Tiles were placed by stage position and by cross-correlation of their overlaps.")
    if own_version := maps.attrs.get("flimctl_version"):
        plugin = f"{name} {number}" if number != "unknown" else name
        done = "Acquisition and analysis" if start else "The analysis"
        sentences.append(f"{done} used flimctl (version {own_version}, with the plugin {plugin}).")
    return " ".join(sentences)


def _recording(data: Decays) -> Iterator[str]:
    sizes, delay_ns = data.counts.sizes, data.delay_ns
    what = "Fluorescence decays"
    if {"y", "x"} <= set(sizes):
        pixel = f", {data.pixel_um:.3g} µm per pixel" if data.pixel_um else ""
        what = f"Fluorescence lifetime images ({sizes['y']} × {sizes['x']} pixels{pixel})"
    if data.kind == "gated":
        how = f"with a time-gated camera, in {delay_ns.size} gates"
        how += f" at delays from {delay_ns.min():.3g} to {delay_ns.max():.3g} ns"
        if data.exposure_s is not None:
            shortest, longest = (f"{1e3 * float(end(data.exposure_s)):g}" for end in (np.min, np.max))
            how += f", each exposed for {shortest if shortest == longest else f'{shortest} to {longest}'} ms"
    else:
        how = f"by time-correlated single-photon counting, in {delay_ns.size} bins"
        how += f" of {1e3 * np.median(np.diff(delay_ns)):.3g} ps" if delay_ns.size > 1 else ""
    yield f"{what} were recorded {how}, under pulsed excitation at {1e3 / data.period_ns:.4g} MHz."
    parts = [f"{sizes[dim]} {noun}" for dim, noun in _STEPS.items() if dim in sizes]
    if "position" in sizes:
        wells = len(np.unique(data.counts["well"])) if "well" in data.counts.coords else 0
        parts.insert(0, f"{sizes['position']} fields of view{f' in {wells} wells' * bool(wells)}")
    if parts:
        yield f"The data comprised {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}."
    if (acquired := data.counts.coords.get("acquired")) is not None and not acquired.all():
        yield f"Of these {acquired.size} images, {int(acquired.sum())} were taken."


def _pixels(settings: Mapping[str, Any]) -> Iterator[str]:
    if (binning := settings.get("binning", 1)) > 1:
        yield f"Pixels were binned {binning} × {binning}."
    left_out = ["outside a mask"] * bool(settings.get("mask"))
    if least := settings.get("min_photons"):
        left_out.append(f"with fewer than {least:g} photons")
    if left_out:
        yield f"Pixels {' or '.join(left_out)} were excluded."
    if window_ns := settings.get("window_ns"):
        yield f"Delays from {window_ns[0]:g} to {window_ns[1]:g} ns were used."
    if settings.get("background") is not None:
        yield "The background was fixed at a known level."


def _detector(data: Decays, maps: xr.Dataset, settings: Mapping[str, Any]) -> Iterator[str]:
    # Only an analysis that reports a response has used the model of the detector.
    if (note := maps.attrs.get("response")) is None:
        return
    if (dead_time_ns := settings.get("dead_time_ns")) is None:
        dead_time_ns = getattr(data.noise, "dead_time_ns", 0)
    if dead_time_ns:
        yield f"Counts were corrected for a detector dead time of {dead_time_ns:g} ns."
    elif isinstance(data.noise, Binomial):
        frames = float(np.max(data.noise.frames))
        yield f"Pile-up in the {frames:g} binary frames of a gate was accounted for."
    elif isinstance(data.noise, Analog):
        yield f"The camera's offset was subtracted, and its gain taken as {data.noise.gain:g} per photon."
    if data.calibration and data.calibration.source:
        yield "The detector had been calibrated on a reference dye."
    if tau_ns := settings.get("reference_tau_ns"):
        yield f"The instrument response was derived from a reference with a lifetime of {tau_ns:g} ns."
        return
    if isinstance(data.response, GateResponse) or (data.response is None and data.kind == "gated"):
        shape = f"modelled as a super-Gaussian gate of order {(data.response or GateResponse()).order:g}"
    else:
        shape = "modelled as a Gaussian" if isinstance(data.response, GaussianResponse | None) else "measured"
    fitted = " and ".join(words for name, words in _FITTED.items() if name in note)
    scope = "in each pixel" if "each pixel" in note else "from the summed decay"
    yield f"The instrument response was {shape}{f', with its {fitted} estimated {scope}' * bool(fitted)}."
