"""The three images of the morning routine, turned into maps, findings and a verdict."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.calibrating.gates import edge_order
from flimctl.errors import InputError
from flimctl.fitting.dye import fit_gates, response_from_dye
from flimctl.fitting.fit import Fit, fit_pixels
from flimctl.fitting.setup import Setup
from flimctl.model.decays import Decays
from flimctl.model.noise import Analog, Binomial
from flimctl.model.response import MeasuredResponse
from flimctl.store.calibrations import with_gates, with_response

# A hot pixel has this many times the usual dark counts, beyond doubt.
_HOT_FACTOR, _HOT_SD = 5.0, 6.0
_LEAST_REFERENCE_PHOTONS = {"gated": 3000, "tcspc": 50_000}
_LEAST_ANSWERED = 0.9
_ZONES = 4


class Images(NamedTuple):
    """In the order in which they are taken."""

    reference: Decays
    dark: Decays
    check: Decays


def evaluate(images: Images, reference_tau_ns: float, check_tau_ns: float, tolerance_ns: float) -> xr.Dataset:
    """Return a calibration's maps, with its findings as attributes. One that fails says why."""
    is_camera = images.reference.kind == "gated"
    try:
        maps = (_camera if is_camera else _tcspc)(images, reference_tau_ns)
        checks = [with_gates(images.check, maps)] if is_camera else _by_detector(images.check, maps)
        fits = [fit_pixels(Setup(check, min_photons=50)) for check in checks]
        zones_ns, answered = zip(*map(_zones_ns, fits, checks, strict=True), strict=True)
    except InputError as error:
        return xr.Dataset(attrs={"passed": False, "verdict": f"It failed. {error}"})
    if is_camera:
        maps["tau_floor_ns"] = _floor_ns(fits[0], maps["flat_field"])
        maps.attrs["tau_floor_ns"] = float(maps["tau_floor_ns"].median())
    errors_ns = np.concatenate(zones_ns) - check_tau_ns
    worst_ns = float(errors_ns[np.abs(errors_ns).argmax()])
    passed = abs(worst_ns) <= tolerance_ns and min(answered) >= _LEAST_ANSWERED
    verdict = (
        f"It {'passed' if passed else 'failed'}: the dye of {check_tau_ns:g} ns reads "
        f"{check_tau_ns + worst_ns:.3f} ns in the worst part of the field (tolerance {tolerance_ns:g} ns), "
        f"and {min(answered):.0%} of the pixels have an answer."
    )
    advice = "" if passed else " Check both dyes, their lifetimes and the exposure."
    return maps.assign_attrs(passed=passed, verdict=verdict + advice, check_error_ns=worst_ns)


def _camera(images: Images, tau_ns: float) -> xr.Dataset:
    exposure_s = float(np.asarray(images.dark.exposure_s).mean())
    dark = _photons_a_gate(images.dark)
    _check_brightness(float((_photons_a_gate(images.reference) - dark).median()), images.reference)
    gates, fit = fit_gates(images.reference, tau_ns, edge_order(images.reference, tau_ns))
    width_ns: Any = gates.width_ns
    noise, gates_taken = images.dark.noise, images.dark.delay_ns.size
    most = _HOT_FACTOR * max(float(dark.median()) * gates_taken, 1)
    read_variance = np.mean(noise.read_noise) ** 2 / noise.gain**2 if isinstance(noise, Analog) else 0
    hot = dark * gates_taken > most + _HOT_SD * np.sqrt(most + gates_taken * read_variance)
    bad = hot | width_ns.isnull()
    signal = (width_ns * fit.maps["amplitude"].reshape(width_ns.shape)).where(~bad)
    maps = xr.Dataset(
        {
            "width_ns": width_ns,
            "t0_ns": gates.t0_ns,
            "order": gates.order,
            "dark_per_s": (dark / exposure_s).clip(min=0).astype(np.float32),
            "flat_field": signal / signal.median(),
            "bad": bad,
        }
    )
    medians = {name: float(maps[name].median()) for name in ("width_ns", "t0_ns", "order", "dark_per_s")}
    brightness = float((signal / width_ns).median()) / exposure_s
    return maps.assign_attrs(medians, brightness_per_s=brightness, hot_pixels=int(hot.sum()))


def _photons_a_gate(data: Decays) -> xr.DataArray:
    """Return each pixel's mean. Pile-up is undone as for even light."""
    mean, noise = data.counts.mean("delay", dtype=np.float32).reset_coords(drop=True), data.noise
    if isinstance(noise, Binomial):
        return -xr.ufuncs.log1p(-(mean / noise.frames).clip(max=1 - 1e-6)) * noise.frames  # type: ignore[no-any-return]
    return xr.DataArray(noise.photons(mean)) if isinstance(noise, Analog) else mean


def _check_brightness(photons_a_delay: float, reference: Decays) -> None:
    photons, least = photons_a_delay * reference.delay_ns.size, _LEAST_REFERENCE_PHOTONS[str(reference.kind)]
    if not photons >= least:
        raise InputError(
            f"The reference gave {max(photons, 0):,.0f} photons a decay, and needs {least:,}. "
            "Check the dye and the focus, or expose for longer."
        )


def _channels(data: Decays) -> dict[int, Decays]:
    labels = np.atleast_1d(data.counts["channel"]).tolist()
    return {label: data.isel(channel=at) if len(labels) > 1 else data for at, label in enumerate(labels)}


def _tcspc(images: Images, tau_ns: float) -> xr.Dataset:
    dyes, darks = _channels(images.reference.sum()), _channels(images.dark.sum())
    responses = []
    for label, dye in dyes.items():
        _check_brightness(float(dye.counts.mean() - darks[label].counts.mean()), dye)
        response = response_from_dye(dye, tau_ns)
        assert isinstance(response, MeasuredResponse)
        responses.append(
            response.counts.assign_coords(delay=response.counts["delay"].round(9), channel=label)
        )
    counts = xr.concat(responses, "channel", join="outer", fill_value=0)
    dark_per_s = [_per_s(dark) for dark in darks.values()]
    return xr.Dataset(
        {"response": counts, "dark_per_s": ("channel", dark_per_s)},
        attrs={
            "t0_ns": float(counts.idxmax("delay").mean()),
            "dark_per_s": float(np.mean(dark_per_s)),
            "brightness_per_s": float(np.mean([_per_s(dye) for dye in dyes.values()])),
        },
    )


def _per_s(decay: Decays) -> float:
    return float(decay.counts.sum()) / (float(np.asarray(decay.pulses)) * decay.period_ns * 1e-9)


def _by_detector(check: Decays, maps: xr.Dataset) -> list[Decays]:
    # A scanner's pixels share their response, so the field is one zone.
    return [with_response(own, maps, [label]) for label, own in _channels(check.sum()).items()]


def _floor_ns(check: Fit, flat_field: xr.DataArray) -> xr.DataArray:
    """Return the scatter of the second dye beyond its own noise, which is that of the calibrated gates."""
    tau_ns, tau_sd_ns = check.maps["tau"][0], check.maps["tau_sd"][0]
    excess = ((tau_ns - np.nanmean(tau_ns)) ** 2 - tau_sd_ns**2) * flat_field.values.ravel()
    # A dim pixel's gate was measured on fewer photons.
    return (max(float(np.nanmean(excess)), 0) / flat_field) ** 0.5


def _zones_ns(fit: Fit, check: Decays) -> tuple[NDArray[np.float64], float]:
    """Return the mean lifetime in each part of the field, and the share of pixels with an answer."""
    tau_ns = fit.maps["tau"].reshape(check.counts.sizes.get("y", 1), -1)
    zones = [
        zone[np.isfinite(zone)]
        for band in np.array_split(tau_ns, _ZONES)
        for zone in np.array_split(band, _ZONES, axis=1)
    ]
    if not np.isfinite(tau_ns).any():
        raise InputError("No pixel of the second dye shows a decay. Check that it was in the field.")
    return np.array([zone.mean(dtype=float) for zone in zones if zone.size]), float(
        np.isfinite(tau_ns).mean()
    )
