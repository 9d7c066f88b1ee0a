"""Fresh interpreters, which import what this process can but never run its script."""

import os
import signal
import subprocess
import sys


def start_module(
    module: str, *arguments: str, stdout: int, detached: bool = False
) -> subprocess.Popen[bytes]:
    """Run a module. Its standard input closes when this one ends.

    A `detached` one is out of reach of whatever ends this process's group or its terminal.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=stdout,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(str(entry or os.curdir) for entry in sys.path)},
        start_new_session=detached,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0) if detached else 0,
    )


def ending(code: int) -> str:
    """Return how a process ended unasked, in words."""
    return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"crashed with exit code {code}"
