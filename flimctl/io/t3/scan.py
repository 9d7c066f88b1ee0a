"""How to interpret a stream of T3 records."""

import math
from enum import IntEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from flimctl.io.reader import Positive

type MarkerMask = Annotated[int, Field(ge=0, le=15)]


class RecordFormat(IntEnum):
    """The layout of a 32-bit record."""

    GENERIC = 0
    """MultiHarp, HydraHarp 2, TimeHarp 260 and PicoHarp 330."""
    HYDRAHARP_1 = 1
    """As `GENERIC`, but an overflow record always stands for one overflow."""
    PICOHARP = 2

    @property
    def bins(self) -> int:
        """The number of delays that a record can hold."""
        return 4096 if self is RecordFormat.PICOHARP else 32768


class T3Scan(BaseModel):
    """The timing and geometry of a measurement. It survives ``model_dump(mode="json")``.

    Attributes
    ----------
    period_ns, bin_ns
        The time between sync pulses, and the unit of a record's delay.
    channels
        The detectors to keep, counted from 0.
    shape
        Lines and pixels per line, or `None` for a point measurement.
    line_start, line_stop, frame
        Bit masks of the markers: 1, 2, 4 and 8 for inputs 1 to 4, and 0 for none. A frame marker may come
        before or after its frame. Without one, a frame ends after ``shape[0]`` lines.
    line_pulses
        The sync periods that a line's pixels take. By default, the time from its start to its stop marker.
    bidirectional, return_shift_px
        Whether odd lines run backwards, and how far to move them towards larger x.
    sinusoidal
        The part of a resonant mirror's amplitude that a line covers, or 0 for constant speed.
    line_repeats
        How often each line is scanned before the next.
    skip_lines
        Lines to leave out at the start of the stream.
    planes
        Successive frames cycle through this many z planes.
    delay_binning
        Adjacent delay bins to add.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    period_ns: Positive
    bin_ns: Positive
    record_format: RecordFormat = RecordFormat.GENERIC
    channels: tuple[Annotated[int, Field(ge=0, lt=64)], ...] = Field(default=(0,), min_length=1)
    shape: tuple[PositiveInt, PositiveInt] | None = None
    line_start: MarkerMask = 1
    line_stop: MarkerMask = 2
    frame: MarkerMask = 4
    line_pulses: PositiveInt | None = None
    bidirectional: bool = False
    return_shift_px: float = Field(default=0.0, allow_inf_nan=False)
    sinusoidal: float = Field(default=0.0, ge=0, le=1)
    line_repeats: PositiveInt = 1
    skip_lines: NonNegativeInt = 0
    planes: PositiveInt = 1
    delay_binning: PositiveInt = 1

    def model_post_init(self, context: object) -> None:
        if self.shape and not (self.line_start and (self.line_stop or self.line_pulses)):
            raise ValueError("An image needs a line_start marker, and a line_stop marker or line_pulses")

    @property
    def delay_ns(self) -> NDArray[np.float64]:
        """The left edges of the bins that start within the period."""
        # Headers hold the resolution in single precision, so an exact multiple looks slightly larger.
        bins = min(math.ceil(self.period_ns / self.bin_ns * (1 - 1e-6)), self.record_format.bins)
        return np.arange(0, bins, self.delay_binning, dtype=np.float64) * self.bin_ns

    @property
    def sizes(self) -> dict[str, int]:
        """The size of every dimension of the histogram, those of length one too."""
        lines, pixels = self.shape or (1, 1)
        bins = self.delay_ns.size
        return {"z": self.planes, "channel": len(self.channels), "y": lines, "x": pixels, "delay": bins}

    @property
    def dwell_fractions(self) -> NDArray[np.float64]:
        """The part of a line's time that each pixel gets."""
        pixels = self.sizes["x"]
        if not self.sinusoidal:
            return np.full(pixels, 1 / pixels)
        phases = np.arcsin(np.linspace(-self.sinusoidal, self.sinusoidal, pixels + 1))
        return np.diff(phases) / (2 * math.asin(self.sinusoidal))
