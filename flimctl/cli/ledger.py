"""What ``flimctl analyze`` has written into a folder, so that a rerun does only the rest."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from flimctl.io.atomic import writing


@dataclass(frozen=True)
class Entry:
    """The record of one task. It counts only while every file that it lists is as it was written."""

    path: Path

    @classmethod
    def of(cls, folder: Path, *task: object) -> Self:
        """Return the entry for all that decides a result. A path stands for its file as it is now."""
        described = json.dumps(task, default=_fingerprint, sort_keys=True)
        return cls(folder / ".flimctl" / f"{hashlib.sha256(described.encode()).hexdigest()[:32]}.json")

    def files(self) -> list[Path]:
        """Return the files that were written so far."""
        return [self.path.parent.parent / name for name in self._intact().get("files", ())]

    def is_finished(self) -> bool:
        """Tell whether nothing is left to do."""
        return bool(self._intact().get("finished"))

    def note(self, files: list[Path], *, finished: bool) -> None:
        """Record complete files."""
        record = {"files": {file.name: _state(file) for file in files}, "finished": finished}
        with writing(self.path, overwrite=True) as draft:
            draft.write_text(json.dumps(record), encoding="utf-8")

    def _intact(self) -> Any:
        try:
            record = json.loads(self.path.read_bytes())
            folder = self.path.parent.parent
            return (
                record if all(_state(folder / name) == was for name, was in record["files"].items()) else {}
            )
        except FileNotFoundError, ValueError:
            return {}


def _state(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _fingerprint(path: Path) -> object:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [str(path.resolve()), *([file.name, *_state(file)] for file in files if file.is_file())]
