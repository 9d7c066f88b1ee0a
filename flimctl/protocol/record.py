"""What a store remembers of each protocol that was started, so that it can be resumed."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from flimctl.errors import InputError
from flimctl.protocol.reading import Text
from flimctl.protocol.sequence import Site
from flimctl.store.syncing import sync


class Rates(BaseModel):
    """What a protocol took beyond its exposures and moves. A dry run of a like one extrapolates these."""

    likeness: str
    fixed_s: float
    image_s: float
    finishing_image_s: float
    stored_image_bytes: float
    exported_image_bytes: float
    fixed_bytes: float


class Record(BaseModel):
    """One execution of a protocol. Its runs name `uid` in their start documents; they hold the progress."""

    uid: str = Field(default_factory=lambda: str(uuid.uuid4()))
    time: float = Field(default_factory=time.time)
    text: Text
    out: Path
    sites: list[Site] = []
    """Fixed at the first start: random points and the stage's position would differ later."""
    instrument: str = ""
    """The detector's and the laser's settings at the first start."""
    calibrated: bool = False
    finished: bool = False
    rates: Rates | None = None

    def save(self, store: Path) -> None:
        """Write it in one step, and force it to the disk."""
        path = self._path(store)
        draft = path.with_suffix(".tmp")
        draft.write_text(self.model_dump_json(), encoding="utf-8")
        sync([draft], [])
        draft.replace(path)
        sync([], [path.parent, store])

    @contextlib.contextmanager
    def held(self, store: Path) -> Iterator[None]:
        """Be the only process that executes it."""
        lock = FileLock(self._path(store).with_suffix(".lock"), blocking=False, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"Protocol {self.uid[:8]} is still running. Wait for it, or end it.") from None
        try:
            yield
        finally:
            lock.release()

    def _path(self, store: Path) -> Path:
        (store / "protocols").mkdir(exist_ok=True)
        return store / "protocols" / f"{self.time:017.6f}-{self.uid}.json"


def records(store: Path, uid: str = "") -> Iterator[Record]:
    """Yield the records whose uid begins so, newest first."""
    for path in sorted(store.glob("protocols/*.json"), reverse=True):
        if path.stem.partition("-")[2].startswith(uid):
            try:
                yield Record.model_validate_json(path.read_bytes())
            except ValidationError:
                raise InputError(f"{path} is damaged. Restore it from a backup, or delete it.") from None
