"""Showing pictures that another process draws, so that whoever offers them never waits."""

import logging
import os
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import cloudpickle

from flimctl.analysis.worker import Worker
from flimctl.errors import FlimctlError, InputError
from flimctl.progress import in_notebook
from flimctl.viewing.easel import Easel, Frame, Scene

logger = logging.getLogger(__name__)

_TIMEOUT_S = 600
_RESPOND_S, _LONGEST_BATCH_S, _LONGEST_REST_S = 0.05, 2.0, 3.0


class Screen:
    """A notebook's output, or else a window; and a PNG file if one is named.

    After each picture it rests for `rest` times as long as that took, unless somebody waits.

    Attributes
    ----------
    png
        The latest picture.
    shown, dropped
        The items that have been drawn, and those that a newer one replaced first.
    has_window
        Whether a window is open.
    """

    def __init__(self, scene: Scene, file: str | os.PathLike[str] | None, *, rest: float = 0) -> None:
        self._rest, self._rested_at = rest, 0.0
        self._file = Path(file).absolute() if file else None
        if self._file and not (self._file.suffix.lower() == ".png" and self._file.parent.is_dir()):
            raise InputError(f"file is {file}. Give a name that ends in .png, in a folder that exists.")
        try:
            self._easel = cloudpickle.dumps(Easel(scene, wants_window=not (in_notebook() or file)))
        except Exception as error:
            raise InputError(f"The view's analysis cannot be sent to another process: {error}.") from error
        self.png: bytes | None = None
        self.shown = self.dropped = self._waiters = 0
        self.has_window = False
        self._pending: dict[Hashable, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._busy, self._closed, self._opening, self._warned = True, False, False, False
        self._output: Any = None
        self._worker: Worker | None = None
        self._thread = threading.Thread(target=self._run, name="Viewing", daemon=True)
        self._thread.start()

    @property
    def is_unseen(self) -> bool:
        """Whether a picture has been drawn that has nowhere to appear."""
        return bool(self.shown) and not (self.has_window or self._file or self._output)

    def begin(self) -> None:
        """Start anew: in the notebook's present cell, or in a window even if the last was closed."""
        with self._changed:
            self.dropped += len(self._pending)
            self._pending.clear()
            self._opening, self._warned = True, False
        if in_notebook():
            from IPython.display import display

            self._output = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def offer(self, key: Hashable, item: Callable[[], object]) -> None:
        """Have what `item` returns drawn, in place of any with this key that is still waiting."""
        with self._changed:
            if not self._closed:
                self.dropped += key in self._pending
                self._pending[key] = item
                self._changed.notify_all()

    def wait(self) -> None:
        """Wait until the process has started, and all that was offered is drawn."""
        with self._changed:
            self._waiters += 1
            self._changed.notify_all()
            try:
                self._changed.wait_for(lambda: self._closed or not (self._busy or self._pending))
            finally:
                self._waiters -= 1

    def close(self) -> None:
        """End the process and its window at once."""
        with self._changed:
            self._closed = True
            if self._worker:
                self._worker.kill()
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        self._attempt(self._ask, "respond")
        while (keys := self._next()) is not None:
            began, taken = time.monotonic(), 0
            for key in keys:
                with self._changed:
                    item = self._pending.pop(key, None)
                if item:
                    taken += self._attempt(self._take, item)
                if time.monotonic() > began + _LONGEST_BATCH_S:
                    break
            if taken and self._attempt(self._draw):
                self.shown += taken
                now = time.monotonic()
                self._rested_at = now + min(self._rest * (now - began), _LONGEST_REST_S)
            elif self.has_window:
                self._attempt(self._ask, "respond")
        if self._worker:
            self._worker.close()

    def _next(self) -> list[Hashable] | None:
        def is_due() -> bool:
            return bool(self._pending and (self._waiters or time.monotonic() >= self._rested_at))

        with self._changed:
            self._busy = False
            self._changed.notify_all()
            timeout_s = _RESPOND_S if self.has_window or time.monotonic() < self._rested_at else None
            self._changed.wait_for(lambda: is_due() or self._closed, timeout_s)
            self._busy = is_due()
            return None if self._closed else list(self._pending) * self._busy

    def _attempt(self, action: Callable[..., object], *arguments: object) -> bool:
        try:
            action(*arguments)
        except Exception as error:
            self._warn(f"An image is not shown: {error if isinstance(error, FlimctlError) else repr(error)}")
            return False
        return True

    def _warn(self, message: str) -> None:
        if not (self._warned or self._closed):
            self._warned = True
            logger.warning("%s", message)

    def _take(self, item: Callable[[], object]) -> None:
        self._ask("take", item())

    def _draw(self) -> None:
        is_first, self._opening = self._opening, False
        if is_first:
            self._ask("open")
        self.png = png = self._ask("draw")
        assert png
        if self._file:
            # A viewer never sees half a picture.
            draft = self._file.with_name(f".{self._file.name}.partial")
            draft.write_bytes(png)
            draft.replace(self._file)
        if self._output:
            self._output.update({"image/png": png}, raw=True)
        elif is_first and not (self.has_window or self._file):
            self._warn("No window can be opened here. Give file='live.png', and watch that.")

    def _ask(self, *request: object) -> bytes | None:
        if not (self._worker and self._worker.alive):
            with self._changed:
                if self._closed:
                    return None
                if self._worker:
                    self._worker.close()
                self._worker, self._opening, self.has_window = Worker(), True, False
            try:
                self._worker.call(self._easel, _TIMEOUT_S)
            except Exception:
                self._worker.kill()
                raise
        frame: Frame = self._worker.call(cloudpickle.dumps(request), _TIMEOUT_S)
        self.has_window = frame.has_window
        return frame.png
