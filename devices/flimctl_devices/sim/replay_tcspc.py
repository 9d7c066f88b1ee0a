"""A TCSPC module that streams the records of a file."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from flimctl.api import InputError, Raster, T3Scan, read_frames
from flimctl_devices.sim.fifo import BATCH_S, Batch, PacedTcspc


class ReplayTcspc(PacedTcspc):
    """Each measurement gives the file's complete frames from the first, and starts again after the last.

    It takes only the recorded shape, and reports the recorded timing, inputs and pixel size.

    Attributes
    ----------
    recorded
        The file's own raster.
    """

    simulated = True

    class Settings(PacedTcspc.Settings):
        file: str
        """A PTU or PT3 image."""

    path_settings = ("file", "response")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._file = file = read_frames(self.settings.file)
        height, width = file.scan.sizes["y"], file.scan.sizes["x"]
        self.raster = self.recorded = Raster(
            (height, width),
            file.dwell_s,
            frames=len(file.frames),
            pixel_um=file.pixel_um,
            bidirectional=file.scan.bidirectional,
            flyback_s=file.line_s - width * file.dwell_s,
        )
        if "inputs" in self.settings.model_fields_set:
            raise InputError(f"Device {self.name!r}: the file decides the inputs. Leave out 'inputs'.")

    @property
    def period_ns(self) -> float:
        return self._file.scan.period_ns

    @property
    def bin_ns(self) -> float:
        return self._file.scan.bin_ns

    @property
    def inputs(self) -> tuple[int, ...]:
        return self._file.scan.channels

    def timing(self, raster: Raster) -> T3Scan:
        return self._file.scan

    def achievable(self, raster: Raster) -> Raster:
        held = self.recorded
        # A file that does not know its pixel size takes the one that it is given.
        pixel_um = held.pixel_um or raster.pixel_um
        moved = any(raster.center_um) or not math.isclose(raster.pixel_um or pixel_um or 1, pixel_um or 1)
        if raster.shape != held.shape or moved or raster.bidirectional > held.bidirectional:
            raise InputError(
                f"{self.name} replays a scan of shape={held.shape} with dwell_s={held.dwell_s:.4g}. "
                "Pass those, and leave out pixel_um, center_um and bidirectional."
            )
        return replace(held, frames=raster.frames, until_photons=raster.until_photons, pixel_um=pixel_um)

    def batches(self, raster: Raster) -> Iterator[Batch]:
        count = math.ceil(raster.frame_s / BATCH_S)
        for frame in itertools.islice(itertools.cycle(self._file.frames), raster.frames):
            *early, last = np.array_split(frame, count)
            for records in (*early, np.concatenate([last, self._file.separator])):
                yield Batch(records, raster.frame_s / count)
