"""Sweeps that follow one another with no gap, while earlier ones are being stored."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from numpy.typing import NDArray

from flimctl.hardware.light import Light
from flimctl.model.devices import DeviceError

# Exposing stops, and the laser with it, when this many sweeps are waiting to be stored.
_MAX_WAITING = 3


class Exposure(NamedTuple):
    """A finished sweep. Its times are in seconds since the epoch."""

    counts: NDArray[Any]
    started: float
    ended: float


class Burst:
    """Exposes up to `sweeps` sweeps in a thread. The light lasts just that long.

    Attributes
    ----------
    waiting
        The sweeps that have begun and that nobody has taken yet. Each ends as None if it is cancelled.
        A sweep is listed before the one ahead of it ends, so an empty list means that the burst is over.
    unstored
        If it `keeps` them, the counts of each sweep that ran to its end, until whoever stores it removes it.
    """

    def __init__(
        self,
        expose: Callable[[threading.Event], NDArray[Any]],
        light: Light,
        sweeps: int,
        *,
        keeps: bool = True,
    ) -> None:
        self._expose = expose
        self._light = light
        self._cancelled = threading.Event()
        self.waiting: deque[Future[Exposure | None]] = deque([Future()])
        self.unstored: deque[NDArray[Any]] = deque(maxlen=None if keeps else 0)
        self._thread = threading.Thread(
            target=self._run, args=(self.waiting[0], sweeps), name="Exposing", daemon=True
        )
        self._thread.start()

    def _run(self, current: Future[Exposure | None], sweeps: int) -> None:
        try:
            while True:
                exposure = self._one_sweep()
                sweeps -= 1
                if exposure is None or sweeps <= 0 or len(self.waiting) >= _MAX_WAITING:
                    break
                following: Future[Exposure | None] = Future()
                self.waiting.append(following)
                current.set_result(exposure)
                current = following
        except Exception as error:
            with contextlib.suppress(DeviceError):
                # A failure is logged, and comes up again when the laser is unstaged.
                self._light.off()
            current.set_exception(error)
            return
        try:
            self._light.off()
        except Exception as error:
            # This sweep is good, so it is the next trigger that fails.
            following = Future()
            following.set_exception(error)
            self.waiting.append(following)
        current.set_result(exposure)

    def _one_sweep(self) -> Exposure | None:
        started = time.time()
        counts = self._expose(self._cancelled)
        ended = time.time()
        if not self._cancelled.is_set():
            self.unstored.append(counts)
        if not self._light.held() or self._cancelled.is_set():
            return None
        return Exposure(counts, started, ended)

    def cancel(self) -> None:
        """Switch the light off, and drop every sweep that has not been taken."""
        self._cancelled.set()
        self.waiting.clear()
        self._light.off()

    def join(self, timeout_s: float) -> None:
        """Wait until the camera is free."""
        self._thread.join(timeout_s)
        self.waiting.clear()
