"""Calling other packages' plugins in a helper process, where a crash or a hang costs only their result."""

import contextlib
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flimctl.errors import InputError

if TYPE_CHECKING:
    from flimctl.analysis.worker import Worker

DEFAULT_TIMEOUT_S = 600.0
MAX_TIMEOUT_S = 1e6


class _Caller:
    """What the helper holds."""

    def start(self) -> None:
        """Import flimctl's own libraries, so that their time is not held against a plugin."""
        importlib.import_module("flimctl.api")

    def __call__(self, request: tuple[Path, Callable[..., object], tuple[object, ...]]) -> object:
        folder, function, arguments = request
        os.chdir(folder)
        return function(*arguments)


class _Helper:
    """A process that is started by the first call, and again after a plugin has ended it."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._worker: Worker | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
        import cloudpickle

        from flimctl.analysis.worker import Worker

        request = cloudpickle.dumps((Path.cwd(), function, arguments))
        with self._lock:
            if not (self._worker and self._worker.alive):
                self.close()
                self._worker = Worker()
                self._worker.call(cloudpickle.dumps(_Caller()), DEFAULT_TIMEOUT_S)
            return self._worker.call(request, self.timeout_s)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


_helpers: list[_Helper] = []


@contextlib.contextmanager
def isolating(timeout_s: float) -> Iterator[None]:
    """Have `apart` use a helper process, on every thread. A Session and each command do this."""
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise InputError(f"analysis_timeout_s or --timeout is {timeout_s}. Give up to a million seconds.")
    with contextlib.closing(_Helper(timeout_s)) as helper:
        _helpers.append(helper)
        try:
            yield
        finally:
            _helpers.remove(helper)


def time_limit_s() -> float:
    """Return how long a call of `apart` may take, or 0 if it runs in this process."""
    return _helpers[-1].timeout_s if _helpers else 0


def apart[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function, in the helper if there is one. A crash or a hang there raises `AnalysisError`."""
    result: Result = _helpers[-1].call(function, arguments) if _helpers else function(*arguments)
    return result
