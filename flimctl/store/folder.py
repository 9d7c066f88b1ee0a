"""The files of a store: its format version, its locks, and following it when it moves."""

import contextlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock, Timeout

from flimctl.errors import FlimctlError, InputError
from flimctl.store.address import Address
from flimctl.store.arrays import uri_of

FORMAT_VERSION = 1
LOCK_TIMEOUT_S = 60
_ROOM_BYTES = 10_000_000
DATABASES = ("catalog.db", "tables.db")


@dataclass(frozen=True)
class Folder:
    """A store's folder."""

    root: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Folder:
        """Return the place of a store, whether or not there is one."""
        return cls(Path(path).expanduser().resolve())

    @classmethod
    def checked(cls, path: str | os.PathLike[str], *, create: bool) -> Folder:
        """Return the store at `path`, or refuse it. Only with `create` is anything written."""
        if Address.of(path):
            raise InputError("This needs the folder of a store, not a server.")
        root = cls.at(path).root
        if set(str(root)) & set("#?") or unquote(str(root)) != str(root):
            raise InputError(f"A store's path cannot hold '#', '?' or a code like '%20', but it is {root}.")
        marker = root / "flimctl-store.json"
        if create and not marker.exists():
            # Hidden files come from file managers; the others from a process that is making this store.
            known = (".", "flimctl-store", "write.lock")
            occupied = root.is_file() or any(not entry.name.startswith(known) for entry in root.glob("*"))
            if occupied and not marker.exists():
                raise InputError(f"{root} holds other files. Choose a new or empty folder for the store.")
            root.mkdir(parents=True, exist_ok=True)
            with cls(root).writing():
                if not marker.exists():
                    draft = marker.with_suffix(".tmp")
                    draft.write_text(json.dumps({"format": FORMAT_VERSION}), encoding="utf-8")
                    draft.replace(marker)
        if not marker.is_file():
            raise InputError(f"{root} is not a flimctl store. Give the folder that a Session wrote to.")
        try:
            version = int(json.loads(marker.read_bytes())["format"])
        except ValueError, KeyError, TypeError:
            raise InputError(f"{marker} is damaged. Restore it from a backup.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{root} has store format {version}, and this flimctl reads up to {FORMAT_VERSION}. "
                "Upgrade flimctl."
            )
        if not create and not (root / "catalog.db").is_file():
            raise InputError(f"{root} has no catalog.db. Copy the whole folder of the store.")
        return cls(root)

    @property
    def assets(self) -> Path:
        """Raw data, as detectors write it."""
        return self.root / "assets"

    @property
    def results(self) -> Path:
        """Maps, with a folder for each result."""
        return self.root / "results"

    @property
    def writable(self) -> bool:
        """Whether this user may change the store."""
        paths = [self.root, *(self.root / name for name in (*DATABASES, "write.lock"))]
        return all(os.access(path, os.W_OK) for path in paths if path.exists())

    @property
    def is_full(self) -> bool:
        """Whether its disk has too little room even for the catalogue."""
        return shutil.disk_usage(self.root).free < _ROOM_BYTES

    def full_error(self) -> InputError:
        """Return the error for a disk that `is_full`."""
        return InputError(f"The disk of {self.root} is full. Make room on it.")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep out every other writer, in any process: SQLite fails rather than waits for one."""
        lock = FileLock(self.root / "write.lock", timeout=LOCK_TIMEOUT_S, thread_local=False)
        try:
            lock.acquire(poll_interval=0.002)
        except Timeout:
            raise FlimctlError(
                f"Another process has held {self.root} for {LOCK_TIMEOUT_S} s. End that process."
            ) from None
        try:
            yield
        except Exception as error:
            if self.is_full:
                raise self.full_error() from error
            raise
        finally:
            lock.release()

    def claim(self, uid: str) -> Claim:
        """Mark a run, a result or a recorder as unfinished, with this process as its writer."""
        claim = Claim(self.root / "unfinished" / uid)
        claim.lock()
        claim.mark.write_text(str(self.root), encoding="utf-8")
        return claim

    def claims(self) -> list[Claim]:
        """Return the marks of everything unfinished, whether or not its writer lives."""
        return [Claim(path) for path in sorted(self.root.glob("unfinished/*")) if not path.suffix]

    def written_by_another_path(self) -> bool:
        """Whether a living writer knows this store by another path, as through a second mount."""
        for claim in self.claims():
            if not claim.lock():
                return claim.writers_root() not in (str(self.root), "")
            claim.abandon()
        return False


class Claim:
    """Marks something as unfinished. The system releases its lock when the writer dies; the mark stays."""

    def __init__(self, mark: Path) -> None:
        self.uid = mark.name
        self.mark = mark
        self.journal = mark.with_suffix(".jsonl")
        self._lock = FileLock(mark.with_suffix(".lock"), blocking=False, thread_local=False)

    def lock(self) -> bool:
        """Become the writer, unless a living process is."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        return True

    def writers_root(self) -> str:
        """Return the path by which the writer knows the store, or nothing if it has just finished."""
        try:
            return self.mark.read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""

    def abandon(self) -> None:
        """Leave the mark, so that the store's next user tidies up."""
        self._lock.release()

    def finish(self) -> None:
        """Remove the mark."""
        self.journal.unlink(missing_ok=True)
        self.mark.unlink(missing_ok=True)
        self._lock.release()
        # Windows refuses while another process is trying the lock.
        with contextlib.suppress(OSError):
            Path(self._lock.lock_file).unlink()


def tables_uri(databases: Path) -> str:
    """Return the URI of the database of events, spelled as Tiled records it."""
    return f"sqlite://localhost/{databases.as_posix()}/tables.db"


def follow(root: Path, databases: Path) -> None:
    """Point the catalogue in `databases` at the files in `root`. Tiled records absolute paths."""
    now = {"files": f"{uri_of(root)}/", "tables": tables_uri(databases)}
    with contextlib.closing(sqlite3.connect(databases / "catalog.db", timeout=LOCK_TIMEOUT_S)) as db, db:
        # In the catalogue itself, so that one transaction changes both the paths and this record of them.
        db.execute("CREATE TABLE IF NOT EXISTS flimctl_location (kind TEXT PRIMARY KEY, uri TEXT)")
        before = dict(db.execute("SELECT kind, uri FROM flimctl_location"))
        for kind, uri in now.items():
            if before.get(kind) != uri:
                db.execute(
                    "UPDATE assets SET data_uri = :new || substr(data_uri, length(:old) + 1) "
                    "WHERE substr(data_uri, 1, length(:old)) = :old",
                    {"old": before.get(kind, uri), "new": uri},
                )
                db.execute("INSERT OR REPLACE INTO flimctl_location VALUES (?, ?)", (kind, uri))
