"""What ``flimctl analyze`` says about a result, which may be too large for memory."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from flimctl.model.cutting import cut
from flimctl.model.decays import DIMS, Decays
from flimctl.model.status import Status

_MEDIAN_VALUES = 1 << 23


def summary(data: Decays, maps: xr.Dataset) -> Iterator[str]:
    """Yield the lines to print."""
    if (in_file := data.counts.attrs.get("photons_in_file")) is not None:
        outside = data.counts.attrs["photons_outside_image"]
        yield f"Photons: {in_file:,} in the file, {outside:,} of them outside the image"
    if "response" in maps.attrs:
        yield f"Response: {maps.attrs['response']}"
    if maps.attrs["calibration_source"] != "none":
        yield f"Calibration: {maps.attrs['calibration_source']}"
    if "status" in maps and "photons" in maps:
        yield from _by_status(*xr.broadcast(maps["status"], maps["photons"]))
    for name, values in maps.data_vars.items():
        if str(name).startswith("tau") and not str(name).endswith("_sd"):
            each = [dim for dim in values.dims if dim in ("component", "species")]
            medians = [_median(part) for part in (values.transpose(*each, ...) if each else [values])]
            if not np.isnan(medians).all():
                yield f"Median {name}: {', '.join(f'{median:.3f}' for median in medians)} ns"
    if "chi2" in maps and np.isfinite(chi2 := _median(maps["chi2"])):
        yield f"Median chi2: {chi2:.2f}, which is near 1 if the components, response and noise are right"
    if "warning" in maps.attrs:
        yield f"Warning: {maps.attrs['warning']}"


def _pieces(*arrays: xr.DataArray) -> Iterator[list[np.ndarray]]:
    lazy = next((array for array in arrays if array.chunks), None)
    for region in [{}] if lazy is None else cut(lazy, DIMS):
        yield [array.isel(region).values.ravel() for array in arrays]


def _by_status(status: xr.DataArray, photons: xr.DataArray) -> Iterator[str]:
    pixels, totals = np.zeros(len(Status), np.int64), np.zeros(len(Status))
    for codes, counts in _pieces(status, photons):
        for code in Status:
            pixels[code] += np.count_nonzero(members := codes == code)
            totals[code] += np.nansum(counts[members], dtype=float)
    yield f"{'status':16}{'pixels':>12}{'photons':>18}"
    for code in Status:
        if pixels[code]:
            yield f"{code.name.lower():16}{pixels[code]:12,}{totals[code]:18,.0f}"
    yield f"{'all':16}{status.size:12,}{totals.sum():18,.0f}"


def _median(values: xr.DataArray) -> float:
    step = values.size // _MEDIAN_VALUES | 1
    sample = np.concatenate([piece[::step].copy() for (piece,) in _pieces(values)])
    known = sample[~np.isnan(sample)]
    return float(np.median(known)) if known.size else np.nan
