"""A second process that switches the light off if the first is killed."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flimctl.processes import start_module

if TYPE_CHECKING:
    from flimctl.profile import Profile

# A Session that is closed before this never pays for loading the drivers twice.
_LOAD_AFTER_S = 1.0
_KEEP_TRYING_S = 10.0
_POLL_S = 0.05


@contextlib.contextmanager
def watching(lights: Profile) -> Iterator[None]:
    """Have the devices of `lights` connected, which darkens them, if this process ends within the block."""
    if not lights.devices:
        yield
        return
    with start_module(__name__, str(os.getpid()), stdout=subprocess.DEVNULL, detached=True) as process:
        assert process.stdin
        try:
            process.stdin.write(pickle.dumps(lights))
            process.stdin.flush()
            yield
        finally:
            process.kill()


def _watch(parent: int) -> None:
    received, died = bytearray(), threading.Event()

    def listen() -> None:
        while chunk := os.read(0, 1 << 16):
            received.extend(chunk)
        died.set()

    threading.Thread(target=listen, daemon=True).start()
    died.wait(_LOAD_AFTER_S)
    lights: Profile = pickle.loads(received)
    lights.drivers()
    # A child that was forked would keep the pipe open.
    while not died.wait(_POLL_S) and (os.name == "nt" or os.getppid() == parent):
        pass
    deadline = time.monotonic() + _KEEP_TRYING_S
    while True:
        with lights.attempt(os.curdir) as attempt:
            errors = " ".join(map(str, attempt.errors.values()))
        if not errors or time.monotonic() > deadline:
            break
        time.sleep(_POLL_S)
    outcome = f"THE LIGHT MAY STILL BE ON. {errors}" if errors else "The light has been switched off."
    sys.stderr.write(f"flimctl: the acquiring process died. {outcome}\n")


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
