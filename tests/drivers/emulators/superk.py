"""A SuperK Extreme at the far end of a pseudo-terminal."""

import binascii
import os
import select
import threading
import time
import tty

EMISSION, WATCHDOG, POWER, MODULE, STATUS = 0x30, 0x36, 0x37, 0x61, 0x66


class SuperKEmulator:
    """Its framing shares no code with the driver's.

    Attributes
    ----------
    fault
        silence, short, garbled, busy, flood, or None.
    """

    def __init__(self):
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        self.port = os.ttyname(self._far)
        self.registers = {EMISSION: 0, WATCHDOG: 0, POWER: 1000, MODULE: 0x60}
        self.fault, self.interlock_open, self.heard = None, False, []
        self._running, self._last_heard = True, time.monotonic()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def lit(self):
        return self.registers[EMISSION] == 3 and not self.interlock_open

    def light(self):
        return self.lit() * self.registers[POWER] / 1000

    def heal(self):
        self.fault, self.interlock_open = None, False

    def close(self):
        self._running = False
        self._thread.join()
        os.close(self._near)
        os.close(self._far)

    def _serve(self):
        received = b""
        while self._running:
            if 0 < self.registers[WATCHDOG] < time.monotonic() - self._last_heard:
                self.registers[EMISSION] = 0
            if select.select([self._near], [], [], 0.02)[0]:
                *telegrams, received = (received + os.read(self._near, 256)).split(b"\n")
                for telegram in telegrams if self.fault != "silence" else ():
                    self._last_heard = time.monotonic()
                    self.heard.append(telegram + b"\n")
                    os.write(self._near, self._answer(telegram))

    def _answer(self, telegram):
        first, *escaped = telegram[1:].split(b"^")
        body = first + b"".join(bytes([piece[0] - 0x40]) + piece[1:] for piece in escaped)
        destination, source, kind, register, *data = body[:-2]
        self.registers[STATUS] = self.lit() | self.interlock_open << 1
        if binascii.crc_hqx(body[:-2], 0) != int.from_bytes(body[-2:]):
            outcome = [1, register]
        elif self.fault == "busy":
            outcome = [2, register]
        elif kind == 5 and len(data) == (2 if register == POWER else 1):
            self.registers[register] = int.from_bytes(data, "little")
            outcome = [3, register]
        elif kind == 4:
            size = 2 if register in (POWER, STATUS) else 1
            outcome = [8, register, *self.registers[register].to_bytes(size, "little")]
        else:
            outcome = [0, register]
        reply = bytes([source, destination, *outcome])
        reply += (binascii.crc_hqx(reply, 0) ^ (self.fault == "garbled")).to_bytes(2)
        for special in b"^\r\n":
            reply = reply.replace(bytes([special]), bytes([0x5E, special + 0x40]))
        spoiled = {"short": b"\r" + reply[:3], "flood": b"\r" + b"U" * 600}
        return spoiled.get(self.fault, b"\r" + reply + b"\n")
