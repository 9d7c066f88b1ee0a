"""Calls into a vendor's library, which may never return."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any


class Caller:
    """Runs calls one at a time in a thread of its own, so that whoever waits for one can give up.

    Not an executor: those refuse work while the interpreter exits, which is when a laser must go off.
    """

    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._overdue: Future[Any] | None = None
        threading.Thread(target=self._serve, name=f"Calling {name}", daemon=True).start()

    def _serve(self) -> None:
        for work, outcome in iter(self._queue.get, None):
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:
                    outcome.set_exception(error)

    def __call__[Result](self, work: Callable[[], Result], timeout_s: float, *, insist: bool) -> Result:
        """Return what `work` returns, or raise `TimeoutError`.

        Work that has not begun by then is dropped, unless `insist` keeps it for when the library wakes up.
        """
        outcome: Future[Result] = Future()
        # Each step of a clean-up would otherwise wait out its own time-out.
        stuck = self._overdue is not None and not self._overdue.done()
        if insist or not stuck:
            self._queue.put((work, outcome))
        if stuck:
            raise TimeoutError("it has not answered an earlier command")
        if wait([outcome], timeout_s).done:
            return outcome.result()
        if insist or not outcome.cancel():
            self._overdue = outcome
        raise TimeoutError(f"it did not answer within {timeout_s:.3g} s")

    def close(self) -> None:
        """End the thread once it has nothing left to do."""
        self._queue.put(None)
