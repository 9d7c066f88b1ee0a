"""What plans ask of devices. `flimctl.hardware` has base classes that do most of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from flimctl.errors import FlimctlError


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
class Stage(Protocol):
    """A specimen stage whose axes are in µm."""

    name: str
    x: Settable
    y: Settable
