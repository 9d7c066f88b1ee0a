"""Sending this computer's runs on to a server, so that an outage only delays them."""

import logging
import shutil
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow
from filelock import FileLock
from tiled.client.container import Container

from flimctl.store.address import Address
from flimctl.store.arrays import open_rows
from flimctl.store.catalog import Store
from flimctl.store.nodes import ORIGIN_KEY, rows_of, table_of
from flimctl.store.parts import RECORDS
from flimctl.store.records import files_of, records_beside
from flimctl.store.runs import NAMES
from flimctl.store.server import Server, Unreachable, check_answers

logger = logging.getLogger(__name__)

KEEP_DAYS = 7
_RETRY_S = 5.0
# Events that come faster than this are sent together.
_GATHER_S = 1.0


class Forwarder:
    """Copies the runs of `outbox` to a server in a thread, row by row, and goes on where it broke off."""

    def __init__(self, outbox: Store, address: Address, server: Server | None) -> None:
        self._outbox, self._address, self._server = outbox, address, server
        self._sent = outbox.folder.root / "sent"
        self._sent.mkdir(exist_ok=True)
        self._origin = _origin(outbox.folder.root)
        self._confirmed: dict[str, int] = {}
        self._changed = threading.Condition()
        self._asked, self._done = 1, 0
        self._urgent = self._failing = self._closing = False
        self._progress = time.monotonic()
        if server:
            self._prune(server)
        self._thread = threading.Thread(target=self._run, name="Forwarding", daemon=True)
        self._thread.start()

    def note(self) -> None:
        """Hear that there is more to send."""
        with self._changed:
            self._asked += 1
            self._changed.notify_all()

    def wait(self, patience_s: float = 10.0) -> bool:
        """Return whether all has been sent, as soon as it has, or sending fails or stalls for this long."""
        with self._changed:
            self._asked += 1
            asked, self._urgent, self._progress = self._asked, True, time.monotonic()
            self._changed.notify_all()
            while self._done < asked and not self._failing and time.monotonic() < self._progress + patience_s:
                self._changed.wait(0.1)
            return self._done >= asked

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self._failing = False
        if kind is KeyboardInterrupt or not self.wait(30):
            logger.warning(
                "%s may lack some runs. They are safe in %s: the next Session sends them, or flimctl send.",
                *(self._address.url, self._outbox.folder.root),
            )
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(_RETRY_S)

    def _run(self) -> None:
        has_warned = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._urgent or self._closing, _GATHER_S)
                self._changed.wait_for(lambda: self._asked > self._done or self._closing, _RETRY_S)
                if self._closing:
                    return
                asked, self._urgent = self._asked, False
            try:
                self._send_all()
            except Exception as error:
                if not has_warned and not self._closing:
                    logger.warning("Runs wait on this computer until the server takes them. %s", error)
                with self._changed:
                    self._server, self._failing, has_warned = None, True, True
                    self._confirmed.clear()
                    self._changed.wait_for(lambda: self._urgent or self._closing, _RETRY_S)
            else:
                if has_warned:
                    logger.warning("%s has all runs again.", self._address.url)
                with self._changed:
                    self._done, self._failing, has_warned = asked, False, False
                    self._changed.notify_all()

    def _send_all(self) -> None:
        check_answers(self._address)
        server = self._server = self._server or Server(self._address, create=True)
        with FileLock(self._outbox.folder.root / "sending.lock"):
            sent = {path.name for path in self._sent.iterdir()}
            # Calibrations first, so that no run is ever read without its own.
            for name in ("calibrations", "acquisitions", "results"):
                own, theirs = _plain(getattr(self._outbox, name)), _plain(getattr(server, name))
                for uid in [uid for uid in own if f"{name}-{uid}" not in sent]:
                    run = own.get(uid)
                    is_due = run is not None and (name == "acquisitions" or "stop" in run.metadata)
                    if is_due and self._send_run(run, theirs, uid):
                        (self._sent / f"{name}-{uid}").touch()

    def _send_run(self, run: Any, catalog: Any, uid: str) -> bool:
        """Send what the server lacks of a run, and return whether that was the end of it."""
        metadata = dict(run.metadata) | {ORIGIN_KEY: self._origin}
        stop = metadata.pop("stop", None)
        copy = _container(catalog, uid, metadata, run.specs)
        for name, stream in run.items():
            parts = dict(stream.include_data_sources().items())
            target = _container(copy, name, dict(stream.metadata), stream.specs)
            # The events are read first and sent last, so that none arrives ahead of its data.
            table = table_of(parts.pop("internal")) if "internal" in parts else None
            for key, part in parts.items():
                if name != RECORDS:
                    dims = part.dims if part.dims and len(part.dims) == part.ndim else None
                    self._send_rows(rows_of(part), part.shape[0], target, key, dims)
            if name == "primary" and table is not None and RECORDS in run:
                records = _container(copy, RECORDS, dict(run[RECORDS].metadata), run[RECORDS].specs)
                for key, (path, rows) in records_beside(parts, table).items():
                    self._send_rows(path, rows, records, key, ("row", "record"))
            if table is not None:
                _send_events(table, target)
            if stop and dict(target.metadata) != dict(stream.metadata):
                target.replace_metadata(dict(stream.metadata), drop_revision=True)
        if stop:
            copy.replace_metadata(metadata | {"stop": stop}, drop_revision=True)
            self._confirmed = {key: rows for key, rows in self._confirmed.items() if uid not in key}
        return bool(stop)

    def _send_rows(self, own: Any, rows: int, stream: Any, key: str, dims: Any) -> None:
        name = f"{stream.uri}/{key}"
        if rows <= self._confirmed.get(name, 0):
            return
        array, copy = open_rows(own), stream.get(key)
        # The last row that the server lists may have been cut off on its way.
        first = 0 if copy is None else self._confirmed.get(name, copy.shape[0] - 1)
        for index in range(first, rows):
            if self._closing:
                raise Unreachable("The Session has closed.")
            row = np.asarray(array[index : index + 1])
            if copy is None:
                copy = stream.write_array(row, key=key, dims=dims)
            else:
                copy.patch(row, offset=(index,), extend=True)
            self._confirmed[name], self._progress = index + 1, time.monotonic()

    def _prune(self, server: Server) -> None:
        """Delete this computer's copy of runs that the server has had for `KEEP_DAYS`, and still has."""
        folder = self._outbox.folder
        # Scan numbers go on from the last run.
        last = self._outbox.acquisitions.keys().tail(1)
        for mark in self._sent.iterdir():
            name, _, uid = mark.name.partition("-")
            if (
                name not in NAMES[:2]
                or uid in last
                or mark.stat().st_mtime > time.time() - KEEP_DAYS * 86_400
            ):
                continue
            run, copy = (getattr(store, name).get(uid) for store in (self._outbox, server))
            if run is not None and copy is not None and "stop" in copy.metadata:
                files = files_of(run) if name == "acquisitions" else [folder.results / uid]
                with folder.writing():
                    run.delete(recursive=True, external_only=False)
                for path in files:
                    if path.is_relative_to(folder.root):
                        shutil.rmtree(path, ignore_errors=True)
            # A run that the server has lost is sent again.
            mark.unlink(missing_ok=True)


def _origin(root: Path) -> str:
    """Return a name for this outbox. Its calibrations must not serve another instrument's runs."""
    path = root / "origin"
    if not path.exists():
        path.write_text(str(uuid.uuid4()), encoding="utf-8")
    return path.read_text(encoding="utf-8")


def _plain(catalog: Any) -> Any:
    """Return a catalogue as Tiled's own nodes, which hide nothing."""
    clients = {family: catalog.structure_clients[family] for family in ("array", "table")}
    return Container(catalog.context, item=catalog.item, structure_clients=clients | {"container": Container})


def _container(parent: Any, key: str, metadata: Any, specs: Any) -> Any:
    found = parent.get(key)
    return parent.create_container(key, metadata=metadata, specs=list(specs)) if found is None else found


def _send_events(events: Any, stream: Any) -> None:
    table = pyarrow.Table.from_pandas(events, preserve_index=False).replace_schema_metadata()
    copy = stream.get("internal")
    if copy is None:
        copy, listed = stream.create_appendable_table(table.schema, key="internal"), 0
    else:
        listed = len(table_of(copy, ["seq_num"]))
    if listed < len(table):
        copy.append_partition(0, table.slice(listed))
