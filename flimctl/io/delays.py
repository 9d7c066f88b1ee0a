"""A delay axis for formats that may not state one, or not its unit."""

import re
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import FiniteFloat, field_validator

from flimctl.errors import InputError
from flimctl.io.reader import Positive, Reader

NS_PER_UNIT = {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
NUMBER = r"(?<!\d)\d+(?:[.,]\d+)?(?:e[+-]?\d+)?"
"""A number in a header. A search never starts within its digits, which would take quadratic time."""

_SPELLINGS = {"p": "ps", "n": "ns", "u": "us", "µ": "us", "μ": "us", "micro": "us", "m": "ms", "": "s"}
# A letter that could not be decoded may have been µ, so the s after it is no second.
_UNIT = re.compile(
    r"(?<![^\W\d_]|\ufffd|['\u2019])(pico|nano|micro|milli|[pnuµμm]|)s(?:ec(?:ond)?s?)?(?![^\W_])", re.I
)
# The part of a period, or the number of periods, that a recorded window can plausibly span.
_SPANS = (0.02, 4.5)


def time_unit(text: str) -> str | None:
    """Return the first unit of time in a label such as ``Time [ps]``, as a key of `NS_PER_UNIT`."""
    if not (match := _UNIT.search(text)):
        return None
    return _SPELLINGS.get(prefix := match[1].lower()) or _SPELLINGS[prefix[0]]


def stated_period_ns(text: str) -> float | None:
    """Return the period from a line such as ``Repetition rate: 80 MHz``. A bare number is not enough."""
    value = rf"[^\w\n]*({NUMBER})[^\w\n]*"
    name = r"(?:rep(?:etition)?\.?|sync|laser)[ _\t]*(?:rate|freq(?:uency)?)"
    if match := re.search(rf"{name}{value}([kMG]?)Hz", text, re.I):
        rate_hz = float(match[1].replace(",", ".")) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[match[2].lower()]
        return 1e9 / rate_hz if rate_hz else None
    match = re.search(rf"\bperiod{value}(ps|ns|us)\b", text, re.I)
    return float(match[1].replace(",", ".")) * NS_PER_UNIT[match[2].lower()] if match else None


def counts_bins(values: NDArray[np.float64]) -> bool:
    """Tell whether values are consecutive whole numbers, which more likely number the bins than time them."""
    return bool(values[0] % 1 == 0 and (np.diff(values) == 1).all())


class DelayReader(Reader):
    """A reader whose delays the user can supply.

    Attributes
    ----------
    delays_ns
        Every delay, in the order of the file.
    step_ns, start_ns
        Evenly spaced delays.
    delay_unit
        The unit of the delays in the file.
    """

    delays_ns: tuple[FiniteFloat, ...] | None = None
    step_ns: Positive | None = None
    start_ns: FiniteFloat | None = None
    delay_unit: Literal["ps", "ns", "us", "ms", "s"] | None = None

    @field_validator("delay_unit", mode="before")
    @classmethod
    def _spelled_plainly(cls, value: Any) -> Any:
        return time_unit(value) or value if isinstance(value, str) else value

    def model_post_init(self, context: object) -> None:
        if sum(value is not None for value in (self.delays_ns, self.step_ns, self.delay_unit)) > 1:
            raise ValueError("Give only one of delays_ns=, step_ns= and delay_unit=")
        if self.start_ns is not None and self.step_ns is None:
            raise ValueError("start_ns= needs step_ns=")

    def delay_axis(
        self,
        size: int,
        values: ArrayLike | None = None,
        unit: str | None = None,
        period_ns: float | None = None,
    ) -> NDArray[np.float64]:
        """Return `size` delays in ns, from the keywords or else from the file's `values`, unit and period."""
        if self.delays_ns is not None:
            if len(self.delays_ns) != size:
                raise InputError(f"It holds {size} delays, but delays_ns= lists {len(self.delays_ns)}.")
            return np.array(self.delays_ns)
        if self.step_ns:
            return (self.start_ns or 0.0) + self.step_ns * np.arange(size)
        delays = None if values is None else np.asarray(values, np.float64)
        unit = self.delay_unit or unit
        if delays is None or (unit is None and counts_bins(delays)):
            raise InputError(
                f"It does not say when its {size} bins or gates were taken. Give step_ns= (and start_ns=), "
                "or delays_ns=."
                + ("" if delays is None else " If their numbers are times, give delay_unit=.")
            )
        return delays * NS_PER_UNIT[unit or _fitting_unit(float(np.ptp(delays)), self.period_ns or period_ns)]


def _fitting_unit(span: float, period_ns: float | None) -> str:
    if period_ns is None:
        raise InputError("Its delays have no unit. Give period_ns=, and if need be delay_unit='ps' or 'ns'.")
    # Units lie a thousandfold apart, so no two can fit.
    for unit, scale in NS_PER_UNIT.items():
        if _SPANS[0] <= span * scale / period_ns <= _SPANS[1]:
            return unit
    raise InputError(
        f"Its delays span {span:g} without a unit, and none makes that fit the period of "
        f"{period_ns:g} ns. Give delay_unit='ps', 'ns', 'us', 'ms' or 's'."
    )
