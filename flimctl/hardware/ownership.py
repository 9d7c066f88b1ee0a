"""One owner for each piece of hardware. The operating system frees it if its owner crashes."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from flimctl.model.devices import DeviceError

# Not the temporary folder, which may differ between the users of one computer.
_FOLDER = Path(os.environ["PROGRAMDATA"] if os.name == "nt" else "/tmp", "flimctl-instruments")


def own(device: str, hardware: Iterable[str]) -> contextlib.ExitStack:
    """Take every piece of `hardware` for `device`, until the returned stack is closed."""
    with contextlib.ExitStack() as held:
        for piece in sorted(set(hardware)):
            with contextlib.suppress(FileExistsError):
                _FOLDER.mkdir()
                _FOLDER.chmod(0o777)
            path = _FOLDER / f"{hashlib.sha256(piece.encode()).hexdigest()[:32]}.lock"
            try:
                held.enter_context(FileLock(path, blocking=False, mode=0o666, thread_local=False))
            except Timeout:
                raise DeviceError(
                    f"{device}: {piece} is in use by another Session or device. Close that one first."
                ) from None
        return held.pop_all()
