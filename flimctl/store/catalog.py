"""A store in a folder. Only this module knows how Tiled is embedded."""

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
from pathlib import Path
from typing import Any, ClassVar

from bluesky_tiled_plugins.exporters import json_seq_exporter
from tiled.catalog import from_uri
from tiled.client import Context, from_context
from tiled.media_type_registration import default_serialization_registry
from tiled.server.app import build_app

from flimctl.errors import InputError
from flimctl.store.arrays import uri_of
from flimctl.store.calibrations import is_calibration, records
from flimctl.store.folder import DATABASES, Claim, Folder, follow, tables_uri
from flimctl.store.journal import aborted, catch_up
from flimctl.store.nodes import list_maps
from flimctl.store.records import list_records
from flimctl.store.runs import Catalogues, make_catalogues

logger = logging.getLogger(__name__)

default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
# The server has a handler of its own, and would announce itself on the terminal.
logging.getLogger("tiled.server.app").setLevel(logging.WARNING)


class Store(Catalogues):
    """An open store. A process has one for each folder, because Tiled shares its connections by path."""

    _open: ClassVar[dict[Path, Store]] = {}
    _opening: ClassVar = threading.RLock()

    @classmethod
    def open(cls, path: str | os.PathLike[str], *, create: bool) -> Store:
        """Open the store at `path`, with `create` for writing. Each call needs a `release`."""
        folder = Folder.checked(path, create=create)
        if create and folder.is_full:
            raise folder.full_error()
        writable = folder.writable and not folder.is_full and not folder.written_by_another_path()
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
                store.recover()
            store._users += 1
            return store

    def __init__(self, folder: Folder, writable: bool) -> None:
        self.folder = folder
        self.writable = writable
        self._users = 0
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
            super().__init__(root)
            self._identity = _identity(folder)
            self._resources = resources.pop_all()

    def list_calibrations(self) -> None:
        """Enter new calibrations in the catalogue, where readers on other computers find them."""
        listed = dict(self.calibrations.items())
        for record in records(self.folder.assets):
            if (run := listed.get(record.uid)) is None or "stop" not in run.metadata:
                if run is not None:
                    with self.folder.writing():
                        run.delete(recursive=True, external_only=False)
                blocks = int((record.place / "maps.json").exists())
                list_maps(self.folder, self.calibrations, record.uid, record.place, blocks, record.entry())

    def recover(self) -> None:
        """Close the runs of writers that died, and delete the results that they left half done."""
        for claim in filter(Claim.lock, self.folder.claims()):
            try:
                self._tidy(claim)
            except BaseException:
                claim.abandon()
                raise
            claim.finish()

    def _tidy(self, claim: Claim) -> None:
        with self.folder.writing():
            try:
                catch_up(self.acquisitions, claim, self.folder.root)
            except Exception as error:
                if self.folder.is_full:
                    raise
                # A document that Tiled refuses must not lock everybody out of the store.
                kept = claim.journal.replace(self.folder.root / f"refused-{claim.journal.name}")
                logger.warning(
                    "Run %s is not whole: %r. Its documents are in %s.", claim.uid[:8], error, kept
                )
            run, result = self.acquisitions.get(claim.uid), self.results.get(claim.uid)
            if run is not None:
                list_records(run)
                if "stop" not in run.metadata:
                    run.update_metadata({"stop": aborted(claim.uid)})
            elif result is None or "stop" not in result.metadata:
                if result is not None:
                    result.delete(recursive=True, external_only=False)
                shutil.rmtree(self.folder.results / claim.uid, ignore_errors=True)
        if run is not None and is_calibration(run.metadata["start"]):
            self.list_calibrations()

    def release(self) -> None:
        """Undo one `open`. The last closes the files."""
        with self._opening:
            self._users -= 1
            if self._users == 0 and self._open.get(self.folder.root) is self:
                self._close()

    def _close(self) -> None:
        del self._open[self.folder.root]
        self._forget()
        self._resources.close()


def _identity(folder: Folder) -> int | None:
    catalog = folder.root / "catalog.db"
    return catalog.stat().st_ino if catalog.exists() else None


class _Applied(dict[Any, Any]):
    """Overrides that FastAPI takes for none. With any, it inspects every dependency again in each request."""

    def __bool__(self) -> bool:
        return False


def tiled_application(folder: Folder, databases: Path, authentication: Any = None) -> Any:
    """Return Tiled's server for a store whose catalogue is in `databases`."""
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
    application = build_app(tree, authentication)
    # Its only override fills in the settings that the original returns, so one call is enough.
    for override in application.dependency_overrides.values():
        override()
    application.dependency_overrides = _Applied(application.dependency_overrides)
    return application


def _serve(folder: Folder, databases: Path, resources: contextlib.ExitStack) -> Any:
    """Return a client of a Tiled server that runs in this process and has no socket."""
    context = Context.from_app(tiled_application(folder, databases), show_progress=False)
    resources.callback(context.close)
    context.http_client.headers["accept-encoding"] = "identity"
    root = from_context(context)
    make_catalogues(root)
    return root
