"""The store as databroker shows it. Only this module knows how Tiled is embedded."""

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
import uuid
from collections import ChainMap
from pathlib import Path
from typing import Any, ClassVar, Self

import xarray as xr
from bluesky_tiled_plugins import CatalogOfBlueskyRuns
from bluesky_tiled_plugins.clients.bluesky_event_stream import DATAVALUES, BlueskyEventStreamV3
from bluesky_tiled_plugins.exporters import json_seq_exporter
from tiled.catalog import from_uri
from tiled.client import Context, from_context
from tiled.media_type_registration import default_serialization_registry
from tiled.server.app import build_app
from tiled.structures.core import Spec

from flimctl.errors import InputError
from flimctl.store.arrays import uri_of
from flimctl.store.folder import DATABASES, Claim, Folder, follow, tables_uri

default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
# The server has a handler of its own, and would announce itself on the terminal.
logging.getLogger("tiled.server.app").setLevel(logging.WARNING)


def open_store(path: str | os.PathLike[str] = "runs") -> Runs:
    """Return the acquisitions in a store, as a databroker catalogue.

    The store may be in use by another process, and may have been moved, copied or left by a crash.
    """
    return Store.open(path, create=False).runs()


class Store:
    """An open store. A process has one for each folder, because Tiled shares its connections by path."""

    _open: ClassVar[dict[Path, Store]] = {}
    _opening: ClassVar = threading.RLock()

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, create: bool) -> Store:
        """Open the store at `path`, with `create` for writing. Each call needs a `release`."""
        folder = Folder.checked(path, create=create)
        writable = folder.writable and not folder.written_by_another_path()
        if create and not writable:
            raise InputError(
                f"{folder.root} is read-only, or is being written under another path. "
                "Read it with open_store, or write to another store."
            )
        with cls._opening:
            store = cls._open.get(folder.root)
            if store and (store._identity != _identity(folder) or writable > store.writable):
                # The old connections lead to deleted files, or to a copy that is about to fall behind.
                store._close()
            if folder.root not in cls._open:
                cls._open[folder.root] = cls(folder, writable)
            store = cls._open[folder.root]
            if writable:
                store._recover()
            store._users += 1
            return store

    @classmethod
    def of(cls, run: Any) -> Store:
        """Return the open store that a run came from."""
        for store in list(cls._open.values()):
            if getattr(run, "context", None) is store.acquisitions.context:
                return store
        raise InputError(f"{run!r:.80} is not a run of an open store. Give one such as open_store(...)[-1].")

    def __init__(self, folder: Folder, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self._users = 0
        self.publishing = threading.RLock()
        """Held while a result that the user may already have is entered in the catalogue."""
        with contextlib.ExitStack() as resources:
            if writable:
                with folder.writing():
                    root = _serve(folder, folder.root, resources)
            else:
                # SQLite writes even to read, so a read-only store is read through a copy of its databases.
                databases = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="flimctl-")))
                for name in DATABASES:
                    for file in filter(Path.exists, (folder.root / name, folder.root / f"{name}-wal")):
                        shutil.copyfile(file, databases / file.name)
                root = _serve(folder, databases, resources)
            clients = {"BlueskyEventStream": _Stream, "CatalogOfBlueskyRuns": Runs}
            root.structure_clients = _Clients(clients, root.structure_clients)
            self.acquisitions, self.results = root["acquisitions"], root["results"]
            self._identity = _identity(folder)
            self._resources = resources.pop_all()

    def runs(self) -> Runs:
        """Return a catalogue of the acquisitions that releases this store when it is closed."""
        runs: Runs = self.acquisitions.new_variation()
        runs.store = self
        return runs

    def settled_results(self) -> Any:
        """Return the catalogue of results, once it lists all that this process has handed out."""
        with self.publishing:
            return self.results

    def _recover(self) -> None:
        """Close the runs of writers that died, and delete the results that they left half done."""
        for claim in filter(Claim.lock, self.folder.claims()):
            with self.folder.writing():
                run, result = self.acquisitions.get(claim.uid), self.results.get(claim.uid)
                if run is not None and "stop" not in run.metadata:
                    stop = {
                        "uid": str(uuid.uuid4()),
                        "run_start": claim.uid,
                        "time": time.time(),
                        "exit_status": "abort",
                        "reason": "The acquiring process ended before the run did.",
                    }
                    run.update_metadata({"stop": stop})
                elif run is None and (result is None or "stop" not in result.metadata):
                    if result is not None:
                        result.delete(recursive=True, external_only=False)
                    shutil.rmtree(self.folder.results / claim.uid, ignore_errors=True)
            claim.finish()

    def release(self) -> None:
        """Undo one `open`. The last closes the files."""
        with self._opening:
            self._users -= 1
            if self._users == 0 and self._open.get(self.folder.root) is self:
                self._close()

    def _close(self) -> None:
        del self._open[self.folder.root]
        self._resources.close()


class Runs(CatalogOfBlueskyRuns):  # type: ignore[misc]
    """A databroker catalogue of a store's acquisitions, or of its results."""

    store: Store | None = None

    def __len__(self) -> int:
        # Tiled remembers a length for a second, in which a run may be added.
        self._cached_len = None
        return int(super().__len__())

    @property
    def results(self) -> Any:
        """The sibling catalogue, where each run holds the maps of one analysis of one acquisition."""
        return self.store.settled_results() if self.store else self.parent["results"]

    def close(self) -> None:
        """Let go of the store's files. Lazy arrays that were read from it still load."""
        store, self.store = self.store, None
        if store:
            store.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Clients(ChainMap[str, Any]):
    """Tiled's table of client classes, with ours in front."""

    def set(self, name: str, load: Any) -> None:
        self[name] = load()


class _Stream(BlueskyEventStreamV3):  # type: ignore[misc]
    """An event stream that also reads while it grows, or after a crash: it stops at its shortest part."""

    def read(self, variables: Any = (DATAVALUES,), dim0: str | None = None) -> xr.Dataset:
        arrays = {
            name: part
            for name, part in self.base.items()
            if part.structure_family == "array" and (name in variables or DATAVALUES in variables)
        }
        columns = set(variables) - set(arrays) - {DATAVALUES}
        if DATAVALUES in variables:
            columns |= self._var_keys - set(arrays)
        table: xr.Dataset = super().read(columns, dim0) if columns else xr.Dataset()
        rows = min([*(part.shape[0] for part in arrays.values()), *list(table.sizes.values())[:1]], default=0)
        data = table.isel({dim0 or "time": slice(rows)}, missing_dims="ignore")
        for name, part in arrays.items():
            dims = part.dims or (dim0 or "time", *(f"{name}_dim{axis}" for axis in range(1, part.ndim)))
            data[name] = (dims, part[:rows])
        return data


def _identity(folder: Folder) -> int | None:
    catalog = folder.root / "catalog.db"
    return catalog.stat().st_ino if catalog.exists() else None


def _serve(folder: Folder, databases: Path, resources: contextlib.ExitStack) -> Any:
    """Return a client of a Tiled server that runs in this process and has no socket."""
    try:
        for name in DATABASES:
            with contextlib.closing(sqlite3.connect(databases / name)) as db:
                # Without this, a reader and the writer lock each other out.
                db.execute("PRAGMA journal_mode=WAL")
    except sqlite3.DatabaseError as error:
        raise InputError(f"{folder.root / name} cannot be read: {error}. Restore it from a backup.") from None
    tree = from_uri(
        f"sqlite:///{databases.as_posix()}/catalog.db",
        init_if_not_exists=True,
        writable_storage=[uri_of(databases / "data"), tables_uri(databases)],
        readable_storage=[uri_of(folder.root)],
    )
    follow(folder.root, databases)
    context = Context.from_app(build_app(tree), show_progress=False)
    resources.callback(context.close)
    context.http_client.headers["accept-encoding"] = "identity"
    root = from_context(context)
    for name in {"acquisitions", "results"} - set(root):
        root.create_container(name, specs=[Spec("CatalogOfBlueskyRuns", version="3.0")])
    return root
