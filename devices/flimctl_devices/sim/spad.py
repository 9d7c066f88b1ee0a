"""A simulated gated SPAD camera, after the 500 × 1024 sensor with a 3.8 ns gate."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from ophyd import Component
from pydantic import Field, NonNegativeInt, Strict
from scipy import ndimage

from flimctl.api import CameraBase, Control, GateResponse, StageBase, Sweep, expected_counts
from flimctl_devices.sim import specimen
from flimctl_devices.sim.pileup import add_counts
from flimctl_devices.sim.stage import Place, place_of

# Photons a second from the brightest parts at full power, for a gate that would take in all of the decay.
_BRIGHTEST_PER_S = 6400.0
_DARK_PER_S = 30.0
_HOT_SHARE = 0.002
_GATE_NS = 3.8
# The deviation of the blur, for each µm out of focus.
_BLUR, _MOST_BLUR_UM = 0.25, 5.0
# The longest exposure of one 8- or 9-bit image. A longer gate is a sum of images, so it does not saturate.
_IMAGE_S = 0.1
# Expected counts are made for this many pixels and gates at a time.
_BAND = 4_000_000

type Side = Annotated[int, Field(ge=1, le=4096)]


class SimSpad(CameraBase):
    """Has pile-up, a gate width and skew for each pixel, dark counts, hot pixels and fall-off to the left.

    It sees the specimen around the stage's position, while the laser emits. Every sweep has fresh noise.
    """

    simulated = True

    class Settings(CameraBase.Settings):
        stage: StageBase
        shape: Annotated[tuple[Side, Side], Strict(False)] = (500, 1024)
        bits: Literal[8, 9] = 8
        pixel_um: Annotated[float, Field(ge=0.01, le=2)] = 0.33
        specimen: Literal["cells", "plate"] = "cells"
        """On a plate, all of a well has one lifetime, which follows the dose of its column."""
        real_time: bool = True
        """Whether a sweep takes its exposure time, or only the time to compute it."""
        seed: NonNegativeInt | None = None
        """Fixes the noise. The sensor's flaws and the specimen never change."""

    delay_step_ns = 0.036
    exposure_limits_s = (1e-4, 10.0)

    filter = Component(Control, accepts=specimen.Stain, value="green", kind="normal")
    gate_ns = Component(Control, accepts=Annotated[float, Field(ge=2, le=8)], value=_GATE_NS, kind="config")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rng = np.random.default_rng(self.settings.seed)
        self._sensor = _sensor(self.shape)
        self._view = lru_cache(maxsize=2)(self._look)

    @property
    def shape(self) -> Any:
        return self.settings.shape

    def frames(self, sweep: Sweep) -> int:
        return self._frames_per_image * _images(sweep)

    @property
    def _frames_per_image(self) -> int:
        return 255 if self.settings.bits == 8 else 510

    def truth(self) -> xr.Dataset:
        """Return what a perfect analysis would find, at the present position, filter and laser power.

        ``tau``, ``width_ns`` and ``t0_ns`` are in ns. ``brightness`` is the photons a second that a gate
        around the whole decay would receive, and ``dark`` the counts a second without light. ``hot`` marks
        hot pixels.
        """
        seen = self._view(place_of(self.settings.stage), self.filter.get())
        sensor = self._sensor.drop_vars("sensitivity")
        per_s = _BRIGHTEST_PER_S * self.laser.power_percent.get() / 100 * seen.brightness
        return sensor.assign(
            width_ns=sensor["width_ns"].copy(data=sensor["width_ns"] * (self.gate_ns.get() / _GATE_NS)),
            tau=(("y", "x"), seen.tau_ns, {"units": "ns"}),
            brightness=(("y", "x"), per_s * self._sensor["sensitivity"].values, {"units": "1/s"}),
        )

    def _look(self, place: Place, stain: specimen.Stain) -> specimen.View:
        pixel_um = self.settings.pixel_um
        blur_px = min(_BLUR * abs(place.defocus_um), _MOST_BLUR_UM) / pixel_um
        margin = math.ceil(3 * blur_px)
        down_um, across_um = (
            (np.arange(-margin, size + margin) - (size - 1) / 2) * pixel_um for size in self.shape
        )
        seen = specimen.view(place.y_um + down_um, place.x_um + across_um, stain)
        if self.settings.specimen == "plate" and specimen.dye_at(*place[:2]) is None:
            seen.tau_ns.fill(specimen.plate_tau_ns(place.x_um))
        if not margin:
            return seen
        # Each pixel keeps one lifetime: the mean of the light that reaches it.
        brightness, weighted = (
            ndimage.gaussian_filter(image + 1e-12, blur_px)[margin:-margin, margin:-margin]
            for image in (seen.brightness, seen.brightness * seen.tau_ns)
        )
        return specimen.View(brightness, weighted / brightness)

    def arm(self, sweep: Sweep) -> None:
        # Compiling and drawing the specimen would otherwise keep the laser on for longer than the sweep.
        self._record(
            self.truth().isel(y=[0]), sweep, np.zeros(len(sweep.delays_ns)), np.random.default_rng(0)
        )

    def expose(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        closing = time.monotonic() + np.cumsum(sweep.exposures_s)
        truth = self.truth()
        lit = np.full(closing.size, self.laser.emission.get())
        if not self.settings.real_time:
            return self._record(truth, sweep, lit, self._rng, cancelled)

        def record_late() -> NDArray[Any]:
            # A real camera leaves the processor to the analysis of the sweep before.
            cancelled.wait(0.45 * sweep.duration_s)
            return self._record(truth, sweep, lit, self._rng, cancelled)

        # The counts are computed while the gates run, and again if the light did not stay as it began.
        with ThreadPoolExecutor(1, "Simulating") as pool:
            counts = pool.submit(record_late)
            seen = np.array(list(self._light_at(closing, cancelled)))
        if cancelled.is_set() or (seen == lit).all():
            return counts.result()
        return self._record(truth, sweep, seen, self._rng, cancelled)

    def _light_at(self, moments: NDArray[np.float64], cancelled: threading.Event) -> Iterator[bool]:
        for moment in moments:
            cancelled.wait(moment - time.monotonic())
            yield self.laser.emission.get()

    def _record(
        self,
        truth: xr.Dataset,
        sweep: Sweep,
        lit: NDArray[Any],
        rng: np.random.Generator,
        cancelled: threading.Event | None = None,
    ) -> NDArray[Any]:
        gates, (height, width), images = len(sweep.delays_ns), truth["tau"].shape, _images(sweep)
        counts = np.zeros((gates, height, width), self.dtype(sweep))
        band_rows = max(_BAND // (gates * width), 1)
        for top in range(0, height, band_rows):
            rows = slice(top, top + band_rows)
            band = truth.isel(y=rows)
            response = GateResponse(width_ns=band["width_ns"], order=self.gate_order, t0_ns=band["t0_ns"])
            shares = expected_counts(
                sweep.delays_ns, period_ns=self.period_ns, response=response, tau_ns=band["tau"]
            )
            brightness, dark = band["brightness"].values, band["dark"].values
            for gate, share in enumerate(shares.values):
                if cancelled and cancelled.is_set():
                    return counts
                photons = (share * brightness + dark if lit[gate] else dark) * (
                    sweep.exposures_s[gate] / images
                )
                for _ in range(images):
                    add_counts(counts[gate, rows], photons, self._frames_per_image, rng)
        return counts


def _images(sweep: Sweep) -> int:
    return math.ceil(round(max(sweep.exposures_s) / _IMAGE_S, 6))


def _sensor(shape: tuple[int, int]) -> xr.Dataset:
    """Return the flaws of each pixel: smooth trends across the chip, and scatter from one to the next."""
    rng = np.random.default_rng(1024)
    down, across = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    hot = rng.random(shape) < _HOT_SHARE
    maps = {
        "width_ns": (
            (_GATE_NS + 0.24 * across * (1 - 0.3 * down**2) + rng.normal(0, 0.12, shape)).clip(3.4, 4.2),
            "ns",
        ),
        # The gate signal reaches the middle rows last.
        "t0_ns": ((4.62 - 0.34 * down**2 + 0.06 * across + rng.normal(0, 0.03, shape)).clip(4.2, 4.8), "ns"),
        "dark": (
            _DARK_PER_S * rng.lognormal(0, 0.2, shape) * np.where(hot, rng.uniform(30, 300, shape), 1),
            "1/s",
        ),
        "sensitivity": ((1 - 0.65 * ((1 - across) / 2) ** 3) * rng.normal(1, 0.02, shape), "1"),
    }
    sensor = {
        name: (("y", "x"), values.astype(np.float32), {"units": units})
        for name, (values, units) in maps.items()
    }
    return xr.Dataset(sensor).assign(hot=(("y", "x"), hot, {"units": "1"}))
