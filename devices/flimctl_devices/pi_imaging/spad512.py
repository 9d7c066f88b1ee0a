"""The SPAD512 gated camera."""

import math
import re
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from flimctl.api import CameraBase, InputError, Sweep
from flimctl_devices.pi_imaging.line import Line, ReplyError

# An allowance for each image on top of its exposure. The true read-out time is not documented.
_READOUT_S = 0.02
_BREAKDOWN_S = 20.0


class Spad512(CameraBase):
    """Streams raw counts, with the program's pile-up correction off. Not yet run on hardware.

    Evenly spaced gates of one exposure are one hardware sequence, and any other sweep is several.
    Unsupported, because their meaning is not documented: step lists, external triggers, the 1024-row
    sensor, and aborting a sequence. An interrupted one is abandoned by dropping the connection.
    """

    class Settings(CameraBase.Settings):
        host: str = "127.0.0.1"
        port: Annotated[int, Field(ge=1, le=65535)] = 9999
        bits: Annotated[int, Field(ge=6, le=12)] = 8
        gate_width_ns: Annotated[int, Field(ge=6, le=10_000)] = 6
        reply_gap_s: PositiveFloat = 0.05
        """The silence that ends a text reply."""

    _line: Line | None = None
    _busy_until = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return 512, 512

    def frames(self, sweep: Sweep) -> int:
        return int(2**self.settings.bits - 1)

    def hardware(self) -> Iterable[str]:
        host = "127.0.0.1" if self.settings.host == "localhost" else self.settings.host
        return [f"the SPAD512 at {host}:{self.settings.port}"]

    def explain(self, error: Exception) -> str:
        address = f"{self.settings.host}:{self.settings.port}"
        if isinstance(error, ReplyError):
            return f"{error}. See the log of the camera's program at {address}."
        return f"{error}. Check that the camera's program runs, with its command server at {address}."

    def attach(self) -> None:
        settings = self.settings
        if settings.gate_width_ns >= self.period_ns:
            raise InputError(
                f"Device {self.name!r}: gate_width_ns is {settings.gate_width_ns}, but the laser's period is "
                f"{self.period_ns:g} ns. Use a narrower gate."
            )
        self._line = line = Line(settings.host, settings.port, settings.timeout_s, settings.reply_gap_s)
        # The program may first finish a sequence that was abandoned.
        line.text(after_s=max(self._busy_until - time.monotonic(), 0))
        description = self._ask("D")
        if "The breakdown calibration process" in description:
            deadline = time.monotonic() + _BREAKDOWN_S + settings.timeout_s
            while "The breakdown is around" not in description:
                if time.monotonic() > deadline:
                    raise TimeoutError("its breakdown calibration does not end")
                description += line.text(after_s=_BREAKDOWN_S)
            description = self._ask("D")
        if len(lines := description.splitlines()) < 6:
            raise ReplyError(f"it describes itself as {description!r:.80}, unlike a SPAD512")
        if lines[5][18:].strip() == "1M":
            raise InputError(f"Device {self.name!r}: the 1024-row sensor is unsupported. Use a SPAD512.")
        self._correction_off = self._ask("PU,0")
        reply = self._ask(f"Gf,1,100,{settings.gate_width_ns},1")
        found = re.search(r"The minimum gate step size is\s*(\d+\.?\d*)\s*ps", reply)
        if not (found and float(found[1])):
            raise ReplyError(f"it names no smallest gate step in {reply!r:.160}")
        self.delay_step_ns = float(found[1]) / 1000

    def detach(self) -> None:
        if self._line:
            self._line.close()

    def _ask(self, command: str, usual: str | None = None) -> str:
        assert self._line
        self._line.send(command)
        return self._line.text(usual=usual)

    def sync_hz(self) -> float:
        with self.reporting():
            reply = self._ask("R")
            try:
                return float(reply.split(",")[4])
            except IndexError, ValueError:
                raise ReplyError(f"it names no laser clock in {reply!r:.80}") from None

    def achievable(self, sweep: Sweep) -> Sweep:
        rounded = super().achievable(sweep)
        steps_ns = np.diff(sweep.delays_ns)
        if steps_ns.size < 2 or steps_ns[0] <= 0 or np.ptp(steps_ns) > 1e-5:
            return rounded
        # Rounding each gate on its own would break one sequence into many.
        first_ns, unit_ns = rounded.delays_ns[0], self.delay_step_ns
        widest = math.floor((self.period_ns - first_ns) / steps_ns.size / unit_ns)
        step_ns = min(round(steps_ns[0] / unit_ns), widest) * unit_ns
        even_ns = first_ns + step_ns * np.arange(steps_ns.size + 1)
        return super().achievable(replace(sweep, delays_ns=tuple(even_ns.tolist())))

    def duration_s(self, sweep: Sweep) -> float:
        # Longer than the waits in `expose`, whose errors say more.
        return sweep.duration_s + _READOUT_S * len(sweep.delays_ns) + 1

    def _configuration(self) -> dict[str, Any]:
        return super()._configuration() | {"gate_width_ns": self.settings.gate_width_ns}

    def expose(self, sweep: Sweep, cancelled: threading.Event) -> NDArray[Any]:
        assert self._line
        counts = np.empty((len(sweep.delays_ns), *self.shape), self.dtype(sweep).newbyteorder("<"))
        with self.reporting():
            for gates, step_ns in _sequences(sweep, self.delay_step_ns):
                exposure_s, count = sweep.exposures_s[gates.start], gates.stop - gates.start
                self._ask("PU,0", self._correction_off)
                self._line.send(
                    f"G,{self.settings.bits},{_plain(1000 * exposure_s)},1,{count},"
                    f"{_plain(1000 * step_ns)},0,{self.settings.gate_width_ns},"
                    f"{_plain(1000 * sweep.delays_ns[gates.start])},1,0,1,1"
                )
                takes_s = count * (exposure_s + _READOUT_S)
                self._busy_until = time.monotonic() + takes_s
                if not self._line.images(counts[gates], takes_s, cancelled):
                    self.distrust()
                    return counts
            if (most := counts.max()) > self.frames(sweep):
                raise ReplyError(f"it sent the count {most}, which overflows {self.settings.bits} bits")
        return counts


def _sequences(sweep: Sweep, unit_ns: float) -> Iterator[tuple[slice, float]]:
    """Split a sweep into runs of rising, evenly spaced gates with one exposure. Yield each with its step."""
    steps = np.rint(np.diff(sweep.delays_ns) / unit_ns)
    joins = (steps > 0) & (np.diff(sweep.exposures_s) == 0)
    first = 0
    for last in range(len(sweep.delays_ns)):
        if last == steps.size or not joins[last] or steps[last] != steps[first]:
            yield slice(first, last + 1), unit_ns * (steps[first] if last > first else 1)
            first = last + 1


def _plain(number: float) -> str:
    return f"{number:.6f}".rstrip("0").rstrip(".")
