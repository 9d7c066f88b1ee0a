"""A TCSPC module's FIFO, filled from software at the pace of real hardware."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from flimctl.api import DeviceError, Raster, TcspcBase

BATCH_S = 0.02
_NOTHING = np.empty(0, np.uint32)


class Batch(NamedTuple):
    """Records, and the time that they span."""

    records: NDArray[np.uint32]
    duration_s: float


class PacedTcspc(TcspcBase):
    """Hands over each of `batches` when it is due, and overflows if it is read too slowly.

    Setting `overflow_at_s` makes the FIFO overflow that far into each measurement.
    """

    class Settings(TcspcBase.Settings):
        real_time: bool = True
        """Whether a scan takes its true time, or only the time to compute it."""
        fifo_records: PositiveInt = 1 << 26

    overflow_at_s = float("inf")

    def batches(self, raster: Raster) -> Iterator[Batch]:
        """Yield the records of `raster`, about `BATCH_S` at a time."""
        raise NotImplementedError

    def begin(self, raster: Raster) -> None:
        self._coming: Any = self.batches(raster)
        self._next: Batch | None = None
        self._began, self._served_s, self._served = time.monotonic(), 0.0, 0

    def read_records(self) -> NDArray[np.uint32]:
        self._next = batch = self._next or next(self._coming, None)
        if batch is None:
            time.sleep(BATCH_S)
            return _NOTHING
        due_s = self._served_s + batch.duration_s
        late_s = time.monotonic() - self._began - due_s if self.settings.real_time else 0.0
        if late_s < 0:
            time.sleep(min(-late_s, BATCH_S))
            if -late_s > BATCH_S:
                return _NOTHING
        self._next, self._served_s, self._served = None, due_s, self._served + batch.records.size
        backlog = batch.records.size + max(late_s, 0) * self._served / due_s
        if backlog > self.settings.fifo_records or due_s > self.overflow_at_s:
            raise DeviceError(
                f"Its FIFO overflowed after {due_s:.3g} s, and photons were lost. "
                "Lower the laser's power, or write to a faster disk."
            )
        return batch.records

    def end(self) -> None:
        self._coming = self._next = None
