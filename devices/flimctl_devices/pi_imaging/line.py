"""The camera program's socket. Its text replies have no terminator, and its images no header."""

import contextlib
import socket
import threading
import time

import numpy as np
from numpy.typing import NDArray

_POLL_S = 0.02
_MAX_TEXT = 1 << 16
_DONE, _ERROR = b"DONE", b"ERROR"
# A stream that ends in one of those two between image boundaries, and then stays silent this long, is over.
_ENDED_S = 0.25


class ReplyError(Exception):
    """The program's answer was not the one that the protocol promises."""


class Line:
    """One connection. A text reply is over once nothing has come for `gap_s`."""

    def __init__(self, host: str, port: int, timeout_s: float, gap_s: float) -> None:
        self._timeout_s, self._gap_s = timeout_s, gap_s
        self._socket = socket.create_connection((host, port), timeout_s)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, command: str) -> None:
        """Send a command in a single write."""
        self._socket.settimeout(self._timeout_s)
        self._socket.sendall(command.encode("ascii"))

    def _receive(self, room: memoryview, wait_s: float) -> int:
        self._socket.settimeout(wait_s)
        with contextlib.suppress(TimeoutError):
            if count := self._socket.recv_into(room):
                return count
            raise ConnectionError("the camera's program closed the connection")
        return 0

    def text(self, *, after_s: float = 0.0, usual: str | None = None) -> str:
        """Return the next reply, which may come `after_s` late. The `usual` one needs no silence after it."""
        room, filled = memoryview(bytearray(_MAX_TEXT)), 0
        wait_s, reply = self._timeout_s + after_s, ""
        deadline = time.monotonic() + wait_s
        while reply != usual and (count := self._receive(room[filled:], self._gap_s if filled else wait_s)):
            filled += count
            reply = bytes(room[:filled]).decode("latin-1")
            if filled == _MAX_TEXT or time.monotonic() > deadline + self._gap_s:
                raise ReplyError(f"its reply {reply!r:.80} does not end")
        if not filled:
            raise TimeoutError(f"it did not answer within {wait_s:.3g} s")
        if reply.rstrip().endswith("ERROR"):
            raise ReplyError(f"it answered {reply[-160:]!r}")
        return reply

    def images(self, into: NDArray[np.generic], takes_s: float, cancelled: threading.Event) -> bool:
        """Fill `into` from the stream. Return False if `cancelled`, which leaves the line unusable."""
        pixels, ending = into.data.cast("B"), memoryview(bytearray(len(_DONE)))
        filled, heard = 0, time.monotonic()
        deadline = heard + takes_s + self._timeout_s
        # The size decides where the pixels end, because they can spell DONE or ERROR.
        while filled < len(pixels) + len(ending):
            if cancelled.is_set():
                return False
            room = pixels[filled:] if filled < len(pixels) else ending[filled - len(pixels) :]
            if count := self._receive(room, _POLL_S):
                filled, heard = filled + count, time.monotonic()
            late = time.monotonic() > deadline
            if late or (time.monotonic() > heard + _ENDED_S and filled % into[0].nbytes):
                latest = bytes(pixels[max(filled - 160, 0) : filled]) + bytes(ending).rstrip(b"\0")
                progress = f"after {filled:,} of {len(pixels):,} bytes"
                if latest.endswith(_ERROR):
                    raise ReplyError(f"it answered {_printable(latest)!r} {progress}")
                if latest.endswith(_DONE):
                    raise ReplyError(f"its images ended early, {progress}")
                if late:
                    raise TimeoutError(f"it stalled {progress}")
        if ending != _DONE:
            raise ReplyError(
                f"it sent more than the {len(pixels):,} bytes of its images, or an error after them"
            )
        return True

    def close(self) -> None:
        self._socket.close()


def _printable(data: bytes) -> str:
    """Return the text at the end of `data`."""
    start = max(
        (at + 1 for at, byte in enumerate(data) if not (32 <= byte < 127 or byte in b"\r\n")), default=0
    )
    return data[start:].decode("ascii")
