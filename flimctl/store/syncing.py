"""Forcing written files to the disk without making their writer wait."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


class Syncer:
    """Syncs files in a thread. A failure is raised by the next call."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "Syncing")
        self._pending: deque[Future[None]] = deque()

    def add(self, files: Sequence[Path], folders: Sequence[Path]) -> None:
        """Sync `files`, and then the `folders` that hold their names."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        self._pending.append(self._thread.submit(sync, files, folders))

    def wait(self) -> None:
        """Return once all that was added so far is on the disk. Any thread may call this."""
        for step in self._pending.copy():
            step.result()

    def close(self, timeout_s: float) -> None:
        """Return once everything is on the disk. `timeout_s` applies to each step."""
        self._thread.shutdown(wait=False)
        while self._pending:
            self._pending.popleft().result(timeout_s)


def sync(files: Sequence[Path], folders: Sequence[Path]) -> None:
    """Force files to the disk, and then the folders that hold their names."""
    # Windows syncs only what is open for writing, and cannot open a folder.
    for path in files if os.name == "nt" else (*files, *folders):
        handle = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
