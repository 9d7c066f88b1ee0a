"""A camera that serves the frames of a stored run."""

import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimctl.api import CameraBase, InputError, Sweep, open_store, read


class ReplayCamera(CameraBase):
    """Each trigger gives the next sweep of a stored run, and the first again after the last.

    It takes only the sweep that was recorded, and reports the recorded period and pixel size.
    """

    simulated = True

    class Settings(CameraBase.Settings):
        store: str
        run: str | int = -1
        """A uid, a scan number, or -1 for the store's latest run."""
        real_time: bool = True

    path_settings = ("store",)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with open_store(self.settings.store) as runs:
            try:
                run = runs[self.settings.run]
            except KeyError, IndexError, ValueError:
                raise InputError(
                    f"Device {self.name!r}: run = {self.settings.run!r} is not in {self.settings.store}. "
                    "List its runs with 'flimctl runs'."
                ) from None
            data: Any = read(run)
        counts = data.counts
        sweeps = counts.data.reshape(-1, *counts.shape[-3:])
        self._sweeps = sweeps[counts["acquired"].values.ravel()] if "acquired" in counts.coords else sweeps
        exposures_s = np.broadcast_to(data.exposure_s, data.delay_ns.shape)
        self.sweep = self._recorded = Sweep(tuple(data.delay_ns.tolist()), tuple(exposures_s.tolist()))
        self.gate_order = data.response.order
        self.pixel_um = self.pixel_um or data.pixel_um
        self._period_ns, self._frames = float(data.period_ns), int(data.noise.frames)
        self._served = 0

    @property
    def shape(self) -> Any:
        return self._sweeps.shape[-2:]

    @property
    def period_ns(self) -> float:
        return self._period_ns

    def frames(self, sweep: Sweep) -> int:
        return self._frames

    def achievable(self, sweep: Sweep) -> Sweep:
        held = self._recorded
        alike = len(sweep.delays_ns) == len(held.delays_ns) and np.allclose(
            sweep.exposures_s, held.exposures_s
        )
        # Within the rounding that the recording camera may have applied to the same request.
        if not (alike and np.allclose(sweep.delays_ns, held.delays_ns, rtol=0, atol=0.02)):
            raise InputError(
                f"{self.name} replays {len(held.delays_ns)} gates of {held.exposures_s[0]:g} s from "
                f"{held.delays_ns[0]:g} to {held.delays_ns[-1]:g} ns. "
                f"Pass the delays_ns and exposures_s of {self.name}.sweep."
            )
        return held

    def expose(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        due = time.monotonic() + sweep.duration_s * self.settings.real_time
        counts = np.asarray(self._sweeps[self._served % len(self._sweeps)])
        if not cancelled.wait(due - time.monotonic()):
            self._served += 1
        return counts
