"""A raster scan in progress: a thread that empties the module's FIFO onto the disk."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from flimctl.hardware.cutter import Cutter, Order, Tally
from flimctl.hardware.light import Light
from flimctl.io.t3.kernels import Records, count_records
from flimctl.model.devices import DeviceError
from flimctl.store.parts import BLOCK_RECORDS, Part

if TYPE_CHECKING:
    from flimctl.hardware.tcspc import TcspcBase

# The count rate is a mean over at least this time.
_RATE_WINDOW_S = 0.02


class _RateMeter:
    """Holds a measurement to its module's count-rate limit, by the clock in the records."""

    def __init__(self, module: TcspcBase, order: Order) -> None:
        self._module, self._timing = module, order.timing
        self._photons = self._pulses = 0

    def feed(self, records: Records) -> None:
        if self._module.settings.max_counts_per_s:
            # The kernel is compiled for read-only arrays, and this is no time to compile it again.
            records = records.view()
            records.flags.writeable = False
            photons, _, _, pulses = count_records(records, int(self._timing.record_format))
            self._photons, self._pulses = self._photons + photons, self._pulses + pulses
            elapsed_s = self._pulses * self._timing.period_ns * 1e-9
            self._module.check_count_rate(self._photons, max(elapsed_s, _RATE_WINDOW_S))
            if elapsed_s >= _RATE_WINDOW_S:
                self._photons = self._pulses = 0


class Scan:
    """Records one order. It never waits for the RunEngine, and after `cancel` it can go on.

    Attributes
    ----------
    waiting
        The stored parts that have no event yet, each with its row of the intensities.
    complete, error
        How it ended, if it has.
    """

    def __init__(self, module: TcspcBase, order: Order) -> None:
        self._module, self._order = module, order
        self._tally = Tally()
        self._changed = threading.Condition()
        self._cancelled = threading.Event()
        self._light: Light | None = None
        self._thread: threading.Thread | None = None
        self._running = False
        self.waiting: deque[tuple[int, Part]] = deque()
        self.complete = False
        self.error: Exception | None = None

    @property
    def order(self) -> Order:
        """What it records."""
        return self._order

    @property
    def idle(self) -> bool:
        """Whether it has frames left, and is not taking them."""
        return not (self._running or self.complete or self.error)

    def start(self, light: Light) -> None:
        """Take the remaining frames, and switch `light` off afterwards."""
        self._light, self._cancelled, self._running = light, threading.Event(), True
        self._thread = threading.Thread(
            target=self._run, args=(light, self._cancelled), name="Scanning", daemon=True
        )
        self._thread.start()

    def _run(self, light: Light, cancelled: threading.Event) -> None:
        module, cutter = self._module, None
        try:
            with contextlib.ExitStack() as running:
                # They are undone in reverse: the light goes first.
                for undo in (module.end, module.scanner.park, light.off):
                    running.callback(undo)
                cutter = Cutter(self._order, self._tally)
                raster = replace(self._order.raster, frames=self._order.raster.frames - self._tally.frames)
                module.begin(raster)
                module.scanner.start(raster)
                self._drain(cutter, light, cancelled)
            if cutter.complete:
                self._offer(cutter.flush())
            self._order.records.drain()
            self.complete = cutter.complete
        except Exception as error:
            # The lines before a fault are good. If the disk is the fault, it is the first error that tells.
            with contextlib.suppress(Exception):
                if cutter and self._order.in_parts and not cancelled.is_set():
                    cutter.complete = False
                    self._offer(cutter.flush())
                self._order.records.drain()
            self.error = error
        finally:
            with self._changed:
                self._running = False
                self._changed.notify_all()

    def _drain(self, cutter: Cutter, light: Light, cancelled: threading.Event) -> None:
        patience_s = self._order.raster.line_s + self._module.settings.timeout_s
        lines, deadline = 0, time.monotonic() + patience_s
        meter = _RateMeter(self._module, self._order)
        while not cutter.complete:
            records = self._module.read_records()
            # Records from after the light failed would count empty pulses that never were.
            if not light.held() or cancelled.is_set():
                return
            meter.feed(records)
            self._module.scanner.check_running()
            self._offer(cutter.feed(records))
            if cutter.lines > lines:
                lines, deadline = cutter.lines, time.monotonic() + patience_s
            elif time.monotonic() > deadline:
                raise DeviceError(
                    f"No line ended for {patience_s:.3g} s. Check the laser's sync, the scanner, and the "
                    "cables to the marker inputs."
                )

    def _offer(self, parts: Iterable[Part]) -> None:
        for part in parts:
            with self._changed:
                self.waiting.append((self._order.intensity.written - 1, part))
                self._changed.notify_all()

    def next_part(self) -> Part | None:
        """Wait for the oldest part that has no event. Return None if the scan was cancelled before it."""
        with self._changed:
            self._changed.wait_for(lambda: self.has_news() or not self._running)
            part = self.waiting[0][1] if self.has_news() else None
        if part is None:
            self.wait()
        else:
            self._order.records.drain(part.first_block + math.ceil(part.records / BLOCK_RECORDS))
        # After a power cut, an event without its records would spoil all the frames of its scan.
        self._order.records.sync()
        self._order.intensity.sync()
        return part

    def has_news(self) -> bool:
        """Whether a stored part has no event yet."""
        with self._changed:
            while self.waiting and self.waiting[0][0] < self._order.intensity.rows:
                self.waiting.popleft()
            return bool(self.waiting)

    def wait(self) -> None:
        """Wait until the hardware is at rest, and raise what went wrong."""
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
        if self.error:
            raise self.error

    def cancel(self) -> None:
        """Switch the light off, and drop what is in no part yet."""
        self._cancelled.set()
        if self._light:
            self._light.off()

    def join(self, timeout_s: float) -> None:
        """Wait until the module is free."""
        if self._thread:
            self._thread.join(timeout_s)
