"""How recorded counts scatter around the expected photons."""

from dataclasses import dataclass

from flimctl.errors import InputError
from flimctl.model.maps import Map, check_map


@dataclass(frozen=True)
class Poisson:
    """Photon counting. A TCSPC detector sees nothing for `dead_time_ns` after each photon.

    Correcting for that needs the data's `pulses`.
    """

    dead_time_ns: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.dead_time_ns <= 1e5:
            raise InputError(f"dead_time_ns is {self.dead_time_ns!r}. Give it in ns: usually 1 to 200.")


@dataclass(frozen=True)
class Binomial:
    """A SPAD that sums `frames` binary frames: 255 for 8 bits, 510 for 9.

    With μ expected photons the record is Binomial(frames, 1 − exp(−μ/frames)).
    """

    frames: Map

    def __post_init__(self) -> None:
        check_map("frames", self.frames, positive=True)


@dataclass(frozen=True)
class Analog:
    """An intensified camera: the record is offset + gain × photons, plus Gaussian read noise.

    `offset` and `read_noise` (a standard deviation) are in the camera's units; `gain` is units per photon.
    """

    offset: Map
    gain: float
    read_noise: Map

    def __post_init__(self) -> None:
        check_map("offset", self.offset)
        check_map("read_noise", self.read_noise)
        if not isinstance(self.gain, int | float):
            raise InputError("gain must be one number: the camera's units per photon.")
        check_map("gain", self.gain, positive=True)

    def photons(self, recorded: Map) -> Map:
        """Return the photons that a record stands for."""
        return (recorded - self.offset) / self.gain


type Noise = Poisson | Binomial | Analog
