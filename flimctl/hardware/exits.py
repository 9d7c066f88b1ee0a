"""Darkness when the process is told to end, and a prompt pause on Ctrl-C."""

import atexit
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any

from bluesky.utils import DefaultDuringTask

from flimctl.errors import FlimctlError

if TYPE_CHECKING:
    from flimctl.hardware.shutter import Emission

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
# Bluesky's users press Ctrl-C twice out of habit.
_DOUBLE_PRESS_S = 3.0
_POLL_S = 0.05

_guarded: list[Emission] = []


@atexit.register
def _darken(*, for_good: bool = True) -> None:
    for emission in _guarded.copy():
        emission.forbidden |= for_good
        # It has been logged, and the other lasers must still go off.
        with contextlib.suppress(FlimctlError):
            emission.put(False)


@dataclass(frozen=True)
class _Handler:
    earlier: Any

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _darken(for_good=not callable(self.earlier))
        if not callable(self.earlier):
            # Unlike the default action, this lets a Session close its run and its devices.
            raise SystemExit(128 + number)
        self.earlier(number, frame)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def guard(emission: Emission) -> None:
    """Switch `emission` off at exit, and on any signal that ends or interrupts the process."""
    if emission not in _guarded:
        _guarded.append(emission)
    for number in _SIGNALS if _on_main_thread() else ():
        earlier = signal.getsignal(number)
        if earlier not in (signal.SIG_IGN, None) and not isinstance(earlier, _Handler):
            signal.signal(number, _Handler(earlier))


def release(emission: Emission) -> None:
    """Undo `guard`."""
    if emission in _guarded:
        _guarded.remove(emission)
    for number in _SIGNALS if _on_main_thread() and not _guarded else ():
        if isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.earlier)


@dataclass(frozen=True)
class _Polled:
    event: threading.Event

    def wait(self, timeout: float | None = None) -> bool:
        while not self.event.wait(timeout or _POLL_S) and timeout is None:
            pass
        return self.event.is_set()


class Attentive(DefaultDuringTask):
    """Keeps waking the main thread, or a signal that lands in another would wait for the plan's end."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def block(self, blocking_event: Any) -> None:
        super().block(_Polled(blocking_event))  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def pause_on_ctrl_c(engine: Any) -> Iterator[None]:
    """Pause at once. Bluesky's own handler waits for a checkpoint, and so for a whole scan to end."""
    first_press: float | None = None

    def pause() -> None:
        # The plan may have ended meanwhile.
        with contextlib.suppress(RuntimeError):
            engine.request_pause()

    def pressed(number: int, frame: FrameType | None) -> None:
        nonlocal first_press
        if first_press is None:
            first_press = time.monotonic()
            threading.Thread(target=pause, name="Pausing", daemon=True).start()
        elif time.monotonic() > first_press + _DOUBLE_PRESS_S:
            _Handler(signal.default_int_handler)(number, frame)

    earlier = signal.signal(signal.SIGINT, pressed)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
