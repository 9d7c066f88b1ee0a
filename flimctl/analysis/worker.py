"""A process that analyses stored images, so that a plugin can crash or hang without harm.

It is a fresh interpreter that never imports the user's script: classes reach it by cloudpickle. Unlike
the workers of a process pool, it ends when its parent is killed and leaves no helper process behind.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from typing import Any, BinaryIO

import cloudpickle
from tqdm import tqdm

from flimctl.errors import AnalysisError
from flimctl.processes import ending, start_module


class Worker:
    """Holds an object in another process, and calls it."""

    def __init__(self) -> None:
        self._process = start_module(__name__, stdout=subprocess.PIPE)

    @property
    def alive(self) -> bool:
        """Whether the process can take a call."""
        return self._process.poll() is None

    def call(self, request: bytes, timeout_s: float) -> Any:
        """Send a cloudpickled request, and return the answer or raise the error that it caused.

        The first request is an object with a ``start`` method, and each later one its argument.
        """
        assert self._process.stdin
        assert self._process.stdout
        late = threading.Event()

        def give_up() -> None:
            late.set()
            self.kill()

        watchdog = threading.Timer(timeout_s, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer, failure = pickle.load(self._process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            self.kill()
            if late.is_set():
                raise AnalysisError(
                    f"It took over {timeout_s:g} s. If that is normal for it, "
                    "raise analysis_timeout_s of the Session, or --timeout of the command."
                ) from None
            raise AnalysisError(f"Its process {ending(self._process.returncode)}.") from None
        except KeyboardInterrupt:
            # Its answer would be taken for that of the next call.
            self.kill()
            raise
        finally:
            watchdog.cancel()
            watchdog.join()
        if failure:
            raise _rebuilt(*failure)
        return pickle.loads(answer)

    def kill(self) -> None:
        """End the process, from any thread."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process and close its pipes."""
        with contextlib.suppress(OSError), self._process:
            self.kill()


def _rebuilt(pickled: bytes, summary: str, trace: str) -> BaseException:
    """Return the worker's exception, or one that describes it where its class does not survive pickling."""
    try:
        error: object = pickle.loads(pickled)
    except Exception:
        error = None
    if not isinstance(error, Exception):
        error = AnalysisError(summary)
    error.add_note(f"In the analysis process:\n{trace}")
    return error


def _serve() -> None:
    # Ctrl-C at the terminal reaches this process too, but is meant for the RunEngine.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A plugin that prints or asks for input must not touch the pipes.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # The default lock of a progress bar starts a helper process, which complains when this one is killed.
    tqdm.set_lock(threading.RLock())
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    held: Any = None
    gc.disable()
    while True:
        request = requests.get()
        answer, failure = pickle.dumps(None), None
        try:
            if held is None:
                held = pickle.loads(request)
                held.start()
                # Otherwise collections would walk all that is imported, and delay the start and some answers.
                gc.freeze()
                gc.enable()
            else:
                answer = cloudpickle.dumps(held(pickle.loads(request)))
        except BaseException as error:
            pickled = b""
            with contextlib.suppress(Exception):
                pickled = cloudpickle.dumps(error)
            failure = (pickled, f"{type(error).__name__}: {error}", traceback.format_exc())
        sys.stdout.flush()
        pickle.dump((answer, failure), outgoing)
        outgoing.flush()


def _listen(incoming: BinaryIO, requests: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        # The parent has gone, and the plugin may be stuck.
        os._exit(0)


if __name__ == "__main__":
    _serve()
