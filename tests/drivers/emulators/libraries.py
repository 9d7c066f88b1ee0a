"""Building the fake C libraries, and reaching the state that they export."""

import ctypes
import subprocess
from pathlib import Path


class FakeLibrary:
    """A library of its own in `folder`. Each C variable ``fake_x`` is the item ``"x"``."""

    def __init__(self, name, folder):
        self.path = str(Path(folder, f"{name}.so"))
        source = Path(__file__).with_name(f"{name}.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", self.path, source], check=True)
        self.c = ctypes.CDLL(self.path)

    def __getitem__(self, name):
        return ctypes.c_int.in_dll(self.c, f"fake_{name}").value

    def __setitem__(self, name, value):
        ctypes.c_int.in_dll(self.c, f"fake_{name}").value = value

    def fail(self, code, only=""):
        (ctypes.c_char * 32).in_dll(self.c, "fake_only").value = only.encode()
        self["error"] = code

    def stall(self):
        self["stalled"] = 1

    def heal(self):
        self["stalled"] = 0
        self.fail(0)


class FakeTaiko(FakeLibrary):
    KEY, INTERLOCK, OVERHEATING = 1 << 25, 1 << 27, 1 << 18

    def __init__(self, folder):
        super().__init__("taiko", folder)

    def lit(self):
        return bool(self.c.fake_emitting())

    def light(self):
        """Return the share of full power in pulses."""
        return self.lit() * (self["LaserMode"] == 1) * self["PulsePowerPermille"] / 1000

    def trip(self, bits):
        self["status"] = bits

    def heal(self):
        super().heal()
        self.trip(0)


class FakeMultiHarp(FakeLibrary):
    FIFO_FULL, SYNC_LOST = 2, 4

    def __init__(self, folder):
        super().__init__("mhlib", folder)
        self.c.fake_push.argtypes = [ctypes.c_void_p, ctypes.c_longlong]
        self.c.fake_repeat.argtypes = [*self.c.fake_push.argtypes, ctypes.c_double]
        self.loses_markers = False

    def push(self, records):
        if self.loses_markers:
            self.loses_markers, records = (
                False,
                records[(records >> 25 != 65) | ((records >> 25 == 65).cumsum() > 1)],
            )
        self.c.fake_push(records.ctypes.data, records.size)

    def repeat(self, records, per_s):
        self._repeated = records
        self.c.fake_repeat(records.ctypes.data, records.size, per_s)

    def flag(self, bits):
        self["flags"] = bits

    def heal(self):
        super().heal()
        self.loses_markers = False
        self.flag(0)
