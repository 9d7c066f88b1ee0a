"""Interbus telegrams, which read and write the registers of NKT's modules."""

import binascii
import re

START, END = b"\r", b"\n"
READ, WRITE, DATA, DONE = 4, 5, 8, 3
_ESCAPE = 0x5E


def encode(body: bytes) -> bytes:
    """Return the telegram of destination, source, type, register and data."""
    checked = body + binascii.crc_hqx(body, 0).to_bytes(2)
    return START + re.sub(rb"[\n\r^]", lambda byte: bytes([_ESCAPE, byte[0][0] + 0x40]), checked) + END


def decode(telegram: bytes) -> bytes:
    """Invert `encode`, or raise `ValueError`."""
    if not telegram.endswith(END):
        raise ValueError("its reply is cut short" if telegram else "it did not answer")
    inner = telegram[telegram.rfind(START) + 1 : -1]
    checked = re.sub(rb"\^([\x4a\x4d\x9e])", lambda pair: bytes([pair[1][0] - 0x40]), inner)
    if len(checked) < 6 or binascii.crc_hqx(checked, 0):
        raise ValueError("its reply is garbled")
    return checked[:-2]
