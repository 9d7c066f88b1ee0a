"""The keys of what listens on a port. They lie in the user's own folder, never in a store or a log."""

from collections.abc import Callable
from pathlib import Path

from platformdirs import user_config_path


def key_folder(name: str) -> Path:
    """Return the folder of one server's keys."""
    return user_config_path("flimctl") / "keys" / name


def kept_key(path: Path, make: Callable[[], str]) -> str:
    """Return the key in a file, which is made on first use so that only this user can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if not path.read_text(encoding="utf-8").strip():
        path.write_text(make(), encoding="utf-8")
    return path.read_text(encoding="utf-8").strip()
