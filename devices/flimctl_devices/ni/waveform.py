"""The path of two galvo mirrors through one frame, and the clocks that mark it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Raster

type Path = NDArray[np.float64]
"""Positions in µm, as (y and x, sample)."""

# A cubic that starts and ends at rest peaks at this multiple of its mean speed.
_PEAK = 1.5


@dataclass(frozen=True)
class Frame:
    """One frame, which joins on to itself. Each line is a lead-in, its pixels, and a turn to the next.

    The command runs `lag` samples ahead, so that the mirror is on the first pixel as the line starts.
    Lengths are in samples.
    """

    raster: Raster
    per_pixel: int
    lead_in: int
    turn: int
    lag: float

    @classmethod
    def of(cls, raster: Raster, rate_hz: float, lag_s: float, max_speed_um_per_s: float) -> Frame:
        """Return the frame with at least the flyback of `raster`, and more if the mirrors need it."""
        assert raster.pixel_um
        height, width = raster.shape
        per_pixel = round(raster.dwell_s * rate_hz)
        # One lag to get going, and one to settle. The first sample of a clock must be low.
        lead_in = math.ceil(2 * lag_s * rate_hz - 1e-6) + 1
        speed, limit = raster.pixel_um / per_pixel, max_speed_um_per_s / rate_hz
        # Scanning both ways, only the last line of an odd number has to come all the way back.
        back_um = speed * (2 * lead_in + width * per_pixel * (not raster.bidirectional or height % 2))
        turn = max(
            _PEAK * back_um / max(limit - speed / 2, limit / 2),
            _PEAK * height * raster.pixel_um / limit,
            raster.flyback_s * rate_hz - lead_in,
            3,
        )
        return cls(raster, per_pixel, lead_in, math.ceil(turn - 1e-6), lag_s * rate_hz)

    @property
    def _ramp(self) -> int:
        return self.lead_in + self.raster.shape[1] * self.per_pixel

    @property
    def samples(self) -> int:
        """The length of the frame."""
        return self.raster.shape[0] * (self._ramp + self.turn)

    def path(self) -> Path:
        """Return where the mirrors are told to be."""
        raster = self.raster
        assert raster.pixel_um
        height, width = raster.shape
        rows = np.arange(height)[:, None]
        speeds = raster.pixel_um / self.per_pixel * np.where(raster.bidirectional & (rows % 2 == 1), -1, 1)
        # A sample is held until the next, so it stands for the middle of its interval.
        from_middle = np.arange(self._ramp) + 0.5 + self.lag - self.lead_in - width * self.per_pixel / 2
        y_um = raster.center_um[0] + (rows - (height - 1) / 2) * raster.pixel_um
        path = np.empty((2, height, self._ramp + self.turn))
        for lines, ramps, slopes in zip(
            path, (y_um, raster.center_um[1] + speeds * from_middle), (0 * speeds, speeds), strict=True
        ):
            lines[:, : self._ramp] = ramps
            following = np.roll(ramps[:, :1], -1, 0), np.roll(slopes, -1, 0)
            lines[:, self._ramp :] = _curve(ramps[:, -1:], slopes, *following, self.turn)
        return path.reshape(2, -1)

    def clocks(self) -> NDArray[np.bool_]:
        """Return the line start, line stop and frame pulses, as (clock, sample)."""
        clocks = np.zeros((3, self.raster.shape[0], self._ramp + self.turn), bool)
        clocks[0, :, self.lead_in] = clocks[1, :, self._ramp] = clocks[2, -1, self._ramp + 1] = True
        return clocks.reshape(3, -1)


def glide(start_um: Path, end_um: Path, um_per_sample: float) -> Path:
    """Return a smooth path from one (y, x) to another."""
    samples = math.ceil(_PEAK * np.abs(end_um - start_um).max() / um_per_sample) + 1
    return np.column_stack([_curve(start_um[:, None], 0, end_um[:, None], 0, samples), end_um])


def _curve(start: Path, start_slope: Path | int, end: Path, end_slope: Path | int, samples: int) -> Path:
    """Return the samples between two points on the cubic that has their slopes."""
    span = samples + 1
    part = np.arange(1, span) / span
    bulge = span * part * (1 - part) * (start_slope * (1 - part) - end_slope * part)
    return np.asarray(start + (end - start) * part**2 * (3 - 2 * part) + bulge)
