"""Putting a RunEngine's documents into the catalogue."""

import contextlib
import importlib
import threading
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, BinaryIO

from bluesky_tiled_plugins import TiledWriter

from flimctl.errors import InputError
from flimctl.store.calibrations import is_calibration
from flimctl.store.catalog import Store
from flimctl.store.folder import Claim
from flimctl.store.journal import journal_line

# Beyond this, acquisition waits for the catalogue.
_MAX_PENDING = 40
# A reader that holds the store's lock would otherwise wait for ever.
_SETTLE_S = 5.0


class Recorder:
    """A RunEngine callback that stores acquisitions, and marks each as unfinished until it stops.

    An event takes Tiled a tenth of a second. So documents go to a journal, which outlasts a kill, and
    from a thread into the catalogue. A run's start and stop wait for that, as do readers in this process.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        # Readers would not see a batch, and SQLite tables cannot hold arrays of any size.
        self._writer = TiledWriter(store.acquisitions, batch_size=1, max_array_size=0)
        # Tiled would load these for the first event, and delay the first maps.
        for module in ("tiled.adapters.sql", "tiled.adapters.zarr", "adbc_driver_sqlite.dbapi"):
            importlib.import_module(module)
        self._thread = ThreadPoolExecutor(1, "Recording")
        self._pending: deque[Future[None]] = deque()
        self._runs: dict[str, tuple[Claim, BinaryIO]] = {}
        self._broken: set[str] = set()
        self._has_calibrated = False
        self._descriptors: dict[str, Any] = {}
        self._stream_of_resource: dict[str, str] = {}
        # Between runs too, nobody may point the catalogue at another path.
        self._presence = store.folder.claim(str(uuid.uuid4()))
        self._hooks = store.acquisitions.context.http_client.event_hooks["request"]
        self._hooks.append(self._settle)

    def __call__(self, name: str, document: Any) -> None:
        uid = self._note(name, document)
        self._pending.append(self._thread.submit(self._write, uid, name, document))
        try:
            self._runs[uid][1].write(journal_line(name, document))
            waits = name in ("start", "stop")
            while self._pending and (waits or self._pending[0].done() or len(self._pending) > _MAX_PENDING):
                # It stays listed while it runs, for readers to wait on.
                wait([self._pending[0]])
                self._pending.popleft().result()
        finally:
            if name == "stop":
                self._finish(uid)

    def _note(self, name: str, document: Any) -> str:
        """Return the uid of the run that a document belongs to."""
        if name == "start":
            claim = self._store.folder.claim(document["uid"])
            self._runs[claim.uid] = claim, claim.journal.open("wb", buffering=0)
            self._has_calibrated |= is_calibration(document)
            return claim.uid
        if name == "descriptor":
            self._descriptors[document["uid"]] = document
        owner = self._descriptors.get(document.get("descriptor"), document)
        if name == "stream_datum":
            self._check_one_stream(document["stream_resource"], owner["name"])
        return str(owner.get("run_start") or next(reversed(self._runs)))

    def _write(self, uid: str, name: str, document: Any) -> None:
        # Later rows would slip into the place of one that is missing.
        if uid not in self._broken:
            try:
                with self._store.folder.writing():
                    self._writer(name, document)
            except BaseException:
                self._broken.add(uid)
                raise

    def _finish(self, uid: str) -> None:
        wait(self._pending)
        claim, journal = self._runs.pop(uid)
        journal.close()
        if uid in self._broken:
            claim.abandon()
            # If this fails too, the store's next user tries again.
            with contextlib.suppress(Exception):
                self._store.recover()
        else:
            if self._has_calibrated:
                self._store.list_calibrations()
            claim.finish()
        if not self._runs:
            self._has_calibrated = False
            self._descriptors.clear()
            self._stream_of_resource.clear()

    def _settle(self, request: Any) -> None:
        is_reader = request.method == "GET" and not threading.current_thread().name.startswith("Recording")
        if is_reader and "/acquisitions" in request.url.path:
            wait(self._pending.copy(), _SETTLE_S)

    def _check_one_stream(self, resource: str, stream: str) -> None:
        """Refuse an array that feeds two streams: the catalogue would show its first rows in both."""
        if (first := self._stream_of_resource.setdefault(resource, stream)) != stream:
            raise InputError(
                f"A detector was read into both {first!r} and {stream!r}. Give each its own run."
            )

    def close(self) -> None:
        """Leave any run that never got its stop document for the store's next user to close."""
        self._thread.shutdown()
        self._hooks.remove(self._settle)
        while self._runs:
            claim, journal = self._runs.popitem()[1]
            journal.close()
            claim.abandon()
        self._presence.finish()
