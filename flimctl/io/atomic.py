"""Writing a file or a folder so that it appears whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from flimctl.errors import FlimctlError, InputError
from flimctl.store.syncing import sync


def check_unused(path: Path) -> None:
    """Refuse a path that holds something already."""
    if path.exists(follow_symlinks=False):
        raise InputError(f"{path} exists. Choose another name, or delete it first.")


@contextlib.contextmanager
def writing(path: str | os.PathLike[str], *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. What is written there becomes `path` if all goes well.

    A killed process leaves only a hidden folder, which the next writer of that path deletes.
    """
    path = Path(path)
    if not overwrite:
        check_unused(path)
    try:
        with _scratch(path) as scratch:
            draft = scratch / f"unfinished{path.suffix}"
            yield draft
            parts = [draft, *draft.rglob("*")]
            sync([part for part in parts if part.is_file()], [part for part in parts if part.is_dir()])
            if not overwrite:
                check_unused(path)
            elif draft.is_dir() and path.exists():
                # Only a file can replace another in one step.
                path.rename(scratch / "replaced")
            draft.replace(path)
    except OSError as error:
        raise FlimctlError(f"{path} was not written: {error}") from error


@contextlib.contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    """Yield an empty folder beside `path`, which no other writer of it can have meanwhile."""
    hidden = path.with_name(f".{path.name}.partial")
    scratch, lock = hidden / "scratch", hidden / "lock"
    hidden.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise InputError(f"{path} is being written already. Wait, or choose another name.") from None
    try:
        with held:
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                scratch.mkdir()
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        with contextlib.suppress(OSError):
            lock.unlink(missing_ok=True)
            hidden.rmdir()
