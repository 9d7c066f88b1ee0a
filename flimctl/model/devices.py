"""What plans ask of devices. `flimctl.hardware` has base classes that do most of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

from flimctl.errors import FlimctlError, InputError


class DeviceError(FlimctlError):
    """An instrument failed, did not answer in time, or was used out of order."""


@dataclass(frozen=True)
class Sweep:
    """One hardware sequence of a gated camera: the position and the exposure of each gate."""

    delays_ns: tuple[float, ...]
    exposures_s: tuple[float, ...]

    @property
    def duration_s(self) -> float:
        """The time that the gates take, without read-out."""
        return sum(self.exposures_s)


@dataclass(frozen=True)
class Raster:
    """One hardware sequence of a confocal microscope: the frames that are summed into one image.

    Attributes
    ----------
    shape
        Lines, and pixels in each.
    until_photons
        End early, with the first frame that brings the image to this many photons.
    pixel_um, center_um
        The size of a pixel, by default the scanner's, and the (y, x) of the image's centre in its field.
    flyback_s
        The time between two lines, which the scanner fills in.
    """

    shape: tuple[int, int]
    dwell_s: float
    frames: int = 1
    until_photons: int | None = None
    pixel_um: float | None = None
    center_um: tuple[float, float] = (0.0, 0.0)
    bidirectional: bool = False
    flyback_s: float = 0.0

    def __post_init__(self) -> None:
        counts = (*self.shape, self.frames)
        if len(counts) != 3 or not all(isinstance(count, Integral) and count > 0 for count in counts):
            raise InputError(f"{self} needs (lines, pixels) and frames as whole numbers, 1 or more.")
        if not (self.dwell_s > 0 and (self.pixel_um is None or self.pixel_um > 0)):
            raise InputError(f"{self} needs a positive dwell_s and pixel_um.")

    @property
    def line_s(self) -> float:
        """The time from the start of one line to the start of the next."""
        return self.shape[1] * self.dwell_s + self.flyback_s

    @property
    def frame_s(self) -> float:
        """The time that one frame takes."""
        return self.shape[0] * self.line_s

    @property
    def duration_s(self) -> float:
        """The time that all frames take."""
        return self.frames * self.frame_s


class Settable(Protocol):
    """A signal or an axis that a plan can move."""

    name: str

    def get(self) -> Any: ...

    def set(self, value: Any) -> Any:
        """Start the change and return its status."""

    def check_value(self, value: Any) -> None:
        """Raise `InputError` for a value beyond the limits, without touching the hardware."""


type Channel = Sequence[tuple[Settable, Any]]
"""A named preset of lasers and filters: each signal with its value."""


@runtime_checkable
class PulsedLaser(Protocol):
    """A readable, stageable laser that goes dark when it is stopped, paused or unstaged."""

    name: str
    emission: Settable
    """True while light can leave the laser."""
    period_ns: Any
    """A signal: the time between pulses."""
    channels: Mapping[str, Channel]


@runtime_checkable
class GatedCamera(Protocol):
    """A readable, stageable camera. One trigger takes one sweep, lit by `laser` if that is staged."""

    name: str

    @property
    def laser(self) -> PulsedLaser: ...

    def achievable(self, sweep: Sweep) -> Sweep:
        """Return `sweep` as the hardware would take it, or raise `InputError` if it cannot."""

    def configure(self, sweep: Sweep) -> tuple[Any, Any]:
        """Take `sweep` from now on, and return the old and the new configuration."""

    def prepare(self, sweeps: int) -> Any:
        """Expect this many triggers with nothing between them, so that exposing may run ahead of storing."""

    def trigger(self) -> Any:
        """Return a status that finishes when the next sweep is on disk."""


@runtime_checkable
class Scanner(Protocol):
    """Stageable mirrors that move the beam, and send line and frame markers to a TCSPC module."""

    name: str

    def achievable(self, raster: Raster) -> Raster:
        """Return `raster` as the mirrors would run it, or raise `InputError` if they cannot."""

    def start(self, raster: Raster) -> None:
        """Begin to scan, and return at once."""

    def park(self) -> None:
        """Bring the mirrors to rest."""


@runtime_checkable
class TcspcModule(Protocol):
    """A stageable flyer. One kickoff runs `scanner` through one raster, lit by `laser` if that is staged."""

    name: str
    detector: Settable
    """The input that an image shows, or ``"all"``."""
    progress: Any
    """A readable whose trigger finishes when the next part of the scan is on disk."""

    @property
    def laser(self) -> PulsedLaser: ...

    @property
    def scanner(self) -> Scanner: ...

    @property
    def inputs(self) -> tuple[int, ...]:
        """The inputs that have a detector."""

    def achievable(self, raster: Raster) -> Raster:
        """Return `raster` as the hardware would take it, or raise `InputError` if it cannot."""

    def configure(self, raster: Raster) -> tuple[Any, Any]:
        """Take `raster` from now on, and return the old and the new configuration."""

    def kickoff(self) -> Any:
        """Start a scan, and return a status."""

    def complete(self) -> Any:
        """Return a status that finishes when the whole scan is on disk."""

    def describe_collect(self) -> Any:
        """Describe the stream of raw records."""


@runtime_checkable
class Stage(Protocol):
    """A specimen stage whose axes are in µm."""

    name: str
    x: Settable
    y: Settable
