"""A gated camera that streams its sweeps to Zarr."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from flimctl.errors import InputError
from flimctl.hardware.burst import Burst
from flimctl.hardware.detector import Detector
from flimctl.hardware.snapshot import Keep
from flimctl.hardware.status import Task, finished
from flimctl.hardware.stream import ZarrStream
from flimctl.model.devices import DeviceError, Sweep
from flimctl.model.noise import Analog, Binomial

logger = logging.getLogger(__name__)

MAX_SWEEP_BYTES = 2_000_000_000
_SNAPSHOT_GATES = 6


class CameraBase(Detector):
    """A `GatedCamera`. A driver supplies `shape`, `frames` and `expose`, and overrides the limits below."""

    class Settings(Detector.Settings):
        pixel_um: PositiveFloat | None = None

    delay_step_ns = 0.001
    """Gates lie on multiples of this."""
    exposure_limits_s = (1e-6, 3600.0)
    gate_order = 6.0
    """The order of the super-Gaussian that describes the gate."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sweep = Sweep(tuple(round(0.504 * gate, 3) for gate in range(30)), (0.033,) * 30)
        self.pixel_um: float | None = self.settings.pixel_um
        self._burst: Burst | None = None
        self._storing: Task | None = None
        self._expected_rows = 0

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns of pixels."""
        raise NotImplementedError

    def frames(self, sweep: Sweep) -> int:
        """Return how many binary frames are summed in each gate of `sweep`."""
        raise NotImplementedError

    def noise(self, sweep: Sweep) -> Binomial | Analog:
        """Return how counts scatter. A camera that returns `Analog` supplies `dtype` in place of `frames`."""
        return Binomial(self.frames(sweep))

    def duration_s(self, sweep: Sweep) -> float:
        """Return how long `expose` may take with read-out. The time-out starts after that."""
        return sweep.duration_s

    def arm(self, sweep: Sweep) -> None:
        """Get the hardware ready for `sweep`. The laser is still off."""

    def expose(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        """Take one sweep and return its counts as (delay, y, x), of the type that `dtype` gives.

        Once `cancelled` is set, stop the hardware and return soon; what is returned then is dropped.
        """
        raise NotImplementedError

    def dtype(self, sweep: Sweep) -> np.dtype[Any]:
        """Return the type of the counts: the smallest that holds `frames`."""
        return np.min_scalar_type(self.frames(sweep))

    def achievable(self, sweep: Sweep) -> Sweep:
        """Return `sweep` with each gate at the nearest delay that the camera has, or refuse it."""
        asked_ns = np.array(sweep.delays_ns)
        if not ((asked_ns >= 0) & (asked_ns <= self.period_ns)).all():
            raise InputError(
                f"The delays run from {asked_ns.min():g} to {asked_ns.max():g} ns, but {self.name} gates "
                f"between 0 and the laser's period of {self.period_ns:g} ns. Use fewer or closer gates."
            )
        delays_ns = (np.rint(asked_ns / self.delay_step_ns) * self.delay_step_ns).round(6)
        if np.unique(delays_ns).size < np.unique(asked_ns).size:
            raise InputError(
                f"Some delays are closer than the smallest step of {self.name}, {self.delay_step_ns:g} ns. "
                "Space them further apart."
            )
        shortest_s, longest_s = self.exposure_limits_s
        for exposure_s in sweep.exposures_s:
            if not shortest_s <= exposure_s <= longest_s:
                raise InputError(
                    f"exposure_s is {exposure_s:g}, but {self.name} exposes a gate for "
                    f"{shortest_s:g} to {longest_s:g} s."
                )
        size = asked_ns.size * self.shape[0] * self.shape[1] * self.dtype(sweep).itemsize
        if size > MAX_SWEEP_BYTES:
            raise InputError(
                f"A sweep of {asked_ns.size} gates takes {size / 1e9:.1f} GB, over the limit of "
                f"{MAX_SWEEP_BYTES / 1e9:g} GB. Use fewer gates."
            )
        return Sweep(tuple(delays_ns.tolist()), sweep.exposures_s)

    def configure(self, sweep: Sweep) -> tuple[Any, Any]:
        """Take `sweep` from now on, and return the old and the new configuration."""
        self._check_unstaged()
        old = self.read_configuration()
        self.sweep = self.achievable(sweep)
        return old, self.read_configuration()

    def _configuration(self) -> dict[str, Any]:
        return {
            "delays_ns": list(self.sweep.delays_ns),
            "exposures_s": list(self.sweep.exposures_s),
            "period_ns": self.period_ns,
            **asdict(self.noise(self.sweep)),
            "gate_order": self.gate_order,
            "pixel_um": self.pixel_um,
        }

    def _new_stream(self) -> ZarrStream:
        return ZarrStream(
            self.data_dir,
            f"{self.name}_counts",
            dims=("delay", "y", "x"),
            shape=(len(self.sweep.delays_ns), *self.shape),
            dtype=self.dtype(self.sweep),
        )

    def stage(self) -> Any:
        self._check_connections()
        self.sweep = self.achievable(self.sweep)
        self.arm(self.sweep)
        staged = super().stage()
        self._burst, self._storing, self._expected_rows = None, None, 0
        return staged

    def prepare(self, sweeps: int) -> Any:
        """Expect this many triggers with nothing between them, so that exposing may run ahead of storing."""
        self._expected_rows = self._staged_stream().rows + sweeps
        return finished()

    def trigger(self) -> Task:
        """Return a status that finishes when the next sweep is on disk."""
        stream = self._staged_stream()
        if not (self._burst and self._burst.waiting):
            self._burst = Burst(
                partial(self._take, self.sweep), self._light(), self._expected_rows - stream.rows
            )
        burst, coming = self._burst, self._burst.waiting.popleft()

        def store() -> None:
            if exposure := coming.result():
                stream.write(exposure.counts)
                burst.unstored.popleft()
                self.started.put(exposure.started)
                self.ended.put(exposure.ended)

        timeout_s = self.duration_s(self.sweep) + self.settings.timeout_s
        self._storing = Task(f"A sweep of {self.name}", store, timeout_s=timeout_s, on_failure=burst.cancel)
        return self._storing

    def _take(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        counts = self.expose(sweep, cancelled)
        if self.settings.max_counts_per_s and not cancelled.is_set():
            for image, exposure_s in zip(counts, sweep.exposures_s, strict=True):
                self.check_image(image, exposure_s)
        return counts

    def check_image(self, image: NDArray[Any], exposure_s: float) -> None:
        """Hold one gate to the count-rate limit. A driver that gets gates one by one may call this sooner."""
        if self.settings.max_counts_per_s:
            mean, noise = float(image.mean()), self.noise(self.sweep)
            photons = np.mean(noise.photons(mean)) if isinstance(noise, Analog) else mean
            self.check_count_rate(float(photons) * image.size, exposure_s)

    def snapshot_s(self, sequence: Sweep) -> float:
        return _thinned(sequence).duration_s

    def _snap(self, keep: Keep) -> Task:
        self._staged_stream()
        sweep = self.achievable(_thinned(self.sweep))
        self.arm(sweep)
        burst = self._burst = Burst(partial(self._take, sweep), self._light(), 1, keeps=False)
        coming = burst.waiting.popleft()

        def finish() -> None:
            if exposure := coming.result():
                keep(exposure.counts.sum(axis=0, dtype=np.float32))
            self.arm(self.sweep)

        timeout_s = self.duration_s(sweep) + self.settings.timeout_s
        self._storing = Task(f"A look of {self.name}", finish, timeout_s=timeout_s, on_failure=burst.cancel)
        return self._storing

    def collect_asset_docs(self) -> Iterator[tuple[str, Any]]:
        """Yield the documents that point to the latest sweep."""
        return self._staged_stream().documents()

    def stop(self, *, success: bool = False) -> None:
        if self._burst and self._storing:
            self._burst.cancel()
            self._burst.join(self.settings.timeout_s)
            self._storing.join(self.settings.timeout_s)

    def _close_stream(self, stream: ZarrStream) -> None:
        # A run that ends early can emit no more events, but what was exposed for it is not thrown away.
        with contextlib.suppress(DeviceError, OSError):
            for counts in list(self._burst.unstored) if self._burst else ():
                stream.append(counts)
        if spare := stream.written - stream.rows:
            logger.warning(
                "%d sweep(s) came too late for the run. They are the last of %s.", spare, stream.path
            )
        super()._close_stream(stream)

    def unstage(self) -> Any:
        try:
            return super().unstage()
        finally:
            self._burst = self._storing = None


def _thinned(sweep: Sweep) -> Sweep:
    # Evenly, because some cameras take only even sweeps.
    some = slice(None, None, -(-len(sweep.delays_ns) // _SNAPSHOT_GATES))
    return Sweep(sweep.delays_ns[some], sweep.exposures_s[some])
