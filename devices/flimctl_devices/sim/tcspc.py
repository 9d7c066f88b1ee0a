"""A simulated TCSPC module behind a confocal pinhole, with two detectors."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt
from scipy import ndimage, stats

from flimctl.api import FocusStageBase, InputError, MeasuredResponse, Raster
from flimctl_devices.sim import specimen
from flimctl_devices.sim.counting import FRAME, LINE_START, LINE_STOP, Response, Stretch
from flimctl_devices.sim.fifo import BATCH_S, Batch, PacedTcspc
from flimctl_devices.sim.galvo import SimGalvo
from flimctl_devices.sim.stage import place_of


class Species(NamedTuple):
    """A dye. It lies in a layer around the height `z_um`, with a Gaussian profile."""

    dye: specimen.Dye
    tau_ns: float
    detector: int
    z_um: float
    depth_sd_um: float


_SPECIES = (
    Species("quenched", 0.7, 0, -0.5, 1.6),
    Species("nuclear", 1.8, 1, 1.0, 2.5),
    Species("free", 3.0, 0, 0.0, 2.5),
)
_RESPONSES = (Response(1.2, 0.06, 0.09), Response(1.45, 0.08, 0.13))
# Photons a pulse from a brightness of 1 at full power.
_BRIGHTEST_PER_PULSE = 0.04
# A well of dye stands in for each species, diluted so that both detectors lose little to dead time.
_DYE_BRIGHTNESS = (0.06, 0.12, 0.06)
# The specimen is drawn on a grid this fine, and then blurred.
_GRID_UM = 0.15
_MAX_FIELD_UM = 600


class SimTcspc(PacedTcspc):
    """Emits MultiHarp T3 records of the specimen around the stage's position, while the laser emits.

    Detector 0 sees a dye that is partly quenched, and detector 1 a nuclear stain. Each has an asymmetric
    response, dead time, dark counts and afterpulses.
    """

    simulated = True

    class Settings(PacedTcspc.Settings):
        scanner: SimGalvo
        stage: FocusStageBase
        bin_ns: Annotated[float, Field(ge=0.005, le=2)] = 0.05
        psf_sd_um: Annotated[float, Field(ge=0.05, le=2)] = 0.2
        dead_time_ns: Annotated[float, Field(ge=0, le=1000)] = 30.0
        dark_per_s: Annotated[float, Field(ge=0, le=1e6)] = 500.0
        afterpulsing: Annotated[float, Field(ge=0, le=0.2)] = 0.01
        """The chance that a detection sets off another."""
        calibrated: bool = True
        """Whether runs record the true response, where the profile names no file of one."""
        seed: NonNegativeInt | None = None
        """Fixes the noise. The specimen never changes."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if "inputs" in self.settings.model_fields_set:
            raise InputError(
                f"Device {self.name!r}: its detectors are on inputs 0 and 1. Leave out 'inputs'."
            )
        if not 8 * self.bin_ns <= self.period_ns <= self.bin_ns * (1 << 15):
            raise InputError(
                f"Device {self.name!r}: a period of {self.period_ns:g} ns needs a bin_ns from "
                f"{self.period_ns / (1 << 15):.3g} to {self.period_ns / 8:.3g}. Change it or the laser."
            )
        self._rng = np.random.default_rng(self.settings.seed)
        self._view = lru_cache(maxsize=2)(self._look)

    @property
    def bin_ns(self) -> float:
        return float(self.settings.bin_ns)

    @property
    def inputs(self) -> tuple[int, ...]:
        return (0, 1)

    def achievable(self, raster: Raster) -> Raster:
        raster = super().achievable(raster)
        if max(raster.shape) * (raster.pixel_um or 0) > _MAX_FIELD_UM:
            raise InputError(f"{self.name} simulates up to {_MAX_FIELD_UM} µm. Reduce shape or pixel_um.")
        return raster

    def response(self) -> MeasuredResponse | None:
        if self.settings.response or not self.settings.calibrated:
            return super().response()
        edges_ns = np.linspace(0.5, 3.5, 301)
        shares = [
            np.diff(stats.exponnorm.cdf(edges_ns, tail_ns / sigma_ns, center_ns, sigma_ns))
            for center_ns, sigma_ns, tail_ns in _RESPONSES
        ]
        counts = xr.DataArray(np.array(shares), {"delay": edges_ns[:-1]}, ("channel", "delay"))
        return MeasuredResponse(counts, shift_ns=0.0, floor=0.0)

    def truth(self) -> xr.Dataset:
        """Return what a perfect analysis of the latest raster would find, at the present position and power.

        Each ``species`` has a lifetime ``tau`` in ns, the ``detector`` that sees it, and a ``rate``: the
        photons a pulse in each pixel, after the PSF and before dead time. ``tau_intensity`` and
        ``tau_amplitude`` are the mean lifetimes in each ``channel``.
        """
        truth = xr.Dataset(
            {
                "tau": ("species", [kind.tau_ns for kind in self._species()], {"units": "ns"}),
                "detector": ("species", [kind.detector for kind in _SPECIES], {"units": "1"}),
                "rate": (("species", "y", "x"), self._rates(self.achievable(self.raster)), {"units": "1"}),
            },
            {"channel": list(self.inputs)},
        )
        seen = (truth["detector"] == truth["channel"]) * truth["rate"]
        photons = seen.sum("species")
        return truth.assign(
            tau_intensity=((seen * truth["tau"]).sum("species") / photons).assign_attrs(units="ns"),
            tau_amplitude=(photons / (seen / truth["tau"]).sum("species")).assign_attrs(units="ns"),
        )

    def _species(self) -> list[Species]:
        dye_ns = specimen.dye_at(*place_of(self.settings.stage)[:2])
        return [kind._replace(tau_ns=dye_ns or kind.tau_ns) for kind in _SPECIES]

    def _rates(self, raster: Raster) -> NDArray[np.float64]:
        place, (y_um, x_um) = place_of(self.settings.stage), raster.center_um
        seen = self._view(place.y_um + y_um, place.x_um + x_um, raster.shape, raster.pixel_um)
        # The pinhole rejects what is out of focus. The floor keeps the mean lifetimes defined.
        in_focus = [
            max(math.exp(-0.5 * ((place.defocus_um - kind.z_um) / kind.depth_sd_um) ** 2), 1e-9)
            for kind in _SPECIES
        ]
        if specimen.dye_at(*place[:2]) is not None:
            in_focus = list(_DYE_BRIGHTNESS)
        per_pulse = _BRIGHTEST_PER_PULSE * self.laser.power_percent.get() / 100
        return np.asarray(per_pulse * np.array(in_focus)[:, None, None] * seen)

    def _look(self, y_um: float, x_um: float, shape: tuple[int, int], pixel_um: float) -> NDArray[np.float32]:
        """Return the brightness of each species through the PSF, at the centres of the pixels."""
        blur = self.settings.psf_sd_um / _GRID_UM
        places = [
            (center_um + (np.arange(size) - (size - 1) / 2) * pixel_um) / _GRID_UM
            for center_um, size in zip((y_um, x_um), shape, strict=True)
        ]
        grids = [
            np.arange(math.floor(at[0] - 4 * blur) - 1, math.ceil(at[-1] + 4 * blur) + 2) for at in places
        ]
        pixels = np.meshgrid(*(at - grid[0] for at, grid in zip(places, grids, strict=True)), indexing="ij")
        drawn = (specimen.view(grids[0] * _GRID_UM, grids[1] * _GRID_UM, kind.dye) for kind in _SPECIES)
        blurred = (ndimage.gaussian_filter(view.brightness, blur) for view in drawn)
        return np.array([ndimage.map_coordinates(image, pixels, order=1) for image in blurred])

    def arm(self, raster: Raster) -> None:
        # Compiling and drawing the specimen would otherwise keep the laser on for longer than the scan.
        self._lines(raster, self._rates(raster) * 0, np.arange(1), np.random.default_rng(0))

    def batches(self, raster: Raster) -> Iterator[Batch]:
        rates, lines = self._rates(raster), raster.frames * raster.shape[0]
        step = math.ceil(BATCH_S / raster.line_s)
        for first in range(0, lines, step):
            numbers = np.arange(first, min(first + step, lines))
            # The markers come from the mirrors.
            if self.settings.scanner.running:
                records = self._lines(raster, rates, numbers, self._rng, lit=self.laser.emission.get())
                yield Batch(records, numbers.size * raster.line_s)

    def _lines(
        self,
        raster: Raster,
        rates: NDArray[np.float64],
        numbers: NDArray[np.int64],
        rng: np.random.Generator,
        *,
        lit: bool = False,
    ) -> NDArray[np.uint32]:
        """Return the records of some lines, which are numbered through all frames."""
        height, width = raster.shape
        rows = numbers % height
        light = rates[:, rows] * lit
        if raster.bidirectional:
            light[:, rows % 2 == 1] = light[:, rows % 2 == 1, ::-1]
        # The laser stays on while the mirrors turn, half of that time at either end of a line.
        light = np.pad(light, ((0, 0), (0, 0), (1, 1)), "edge").reshape(len(light), -1)
        within_s = np.append(0, raster.flyback_s / 2 + np.arange(width + 1) * raster.dwell_s)
        edges_s = np.append(numbers[:, None] * raster.line_s + within_s, (numbers[-1] + 1) * raster.line_s)
        edges = np.maximum.accumulate(np.rint(edges_s * 1e9 / self.period_ns).astype(np.int64))
        stretch, species = Stretch(edges, self.period_ns), self._species()
        detections = [
            stretch.detections(
                [
                    stretch.arrivals(per_pulse, kind.tau_ns, response, rng)
                    for per_pulse, kind in zip(light, species, strict=True)
                    if kind.detector == detector
                ],
                dark_per_s=self.settings.dark_per_s,
                dead_time_ns=self.settings.dead_time_ns,
                afterpulsing=self.settings.afterpulsing,
                rng=rng,
            )
            for detector, response in enumerate(_RESPONSES)
        ]
        starts, stops = edges[:-1].reshape(-1, width + 2)[:, [1, -1]].T
        markers = np.column_stack([starts, stops, stops])
        masks = np.broadcast_to([LINE_START, LINE_STOP, FRAME], markers.shape)
        sent = (masks != FRAME) | (rows == height - 1)[:, None]
        return stretch.records(detections, markers[sent], masks[sent], self.bin_ns)
