"""Decays as columns of text."""

import codecs
import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydantic import field_validator

from flimctl.errors import InputError
from flimctl.io.delays import NS_PER_UNIT, NUMBER, DelayReader, counts_bins, stated_period_ns, time_unit
from flimctl.io.reader import Recording, check_length, narrowed
from flimctl.io.table import Table, find_table

_MAX_FILE_BYTES = 1 << 24
_VALUE = rf"(?P<value>{NUMBER})"
_UNIT = r"(?P<unit>ps|ns)"
_PER_BIN = r" ?(?:/|per) ?(?:ch|bin)[a-z]*"
_WIDTH = r"(?:(?:bin|channel)[ _]?(?:width|size)|resolution)"
_BIN_WIDTHS = (
    rf"{_VALUE}[^\w\n]*{_UNIT}{_PER_BIN}",
    rf"\b{_UNIT}{_PER_BIN}\W*{_VALUE}",
    rf"{_WIDTH}[^\w\n]*{_VALUE}[^\w\n]*{_UNIT}\b",
    rf"{_WIDTH}[^a-z\d\n]*{_UNIT}\W*{_VALUE}",
)
_DELAY_NAME = re.compile(r"(?:time|delay|t|[pn]s)(?![a-z])", re.I)


class TextReader(DelayReader):
    """A column of delays or bin numbers, if any, and a column of counts for each channel.

    Attributes
    ----------
    decimal
        The decimal mark, where the numbers leave it in doubt.
    encoding
        The file's encoding.
    """

    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            return codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(str(error)) from None

    def read(self, path: Path) -> Recording:
        check_length(path, _MAX_FILE_BYTES, "Save images as TIFF, and fewer decays in one file.")
        table = find_table(path.read_text(self.encoding, errors="replace"), self.decimal)
        axis, channels = _roles(table)
        rows = table.values if axis is None else table.values[np.argsort(table.values[:, axis])]
        delays, unit = (
            (np.arange(len(rows), dtype=float), None)
            if axis is None
            else (rows[:, axis], time_unit(table.names[axis]))
        )
        if (repeated := np.flatnonzero(np.diff(delays) == 0)).size:
            raise InputError(
                f"The delay {delays[repeated[0]]:g} appears twice. Keep one decay in each column."
            )
        period_ns = stated_period_ns(table.header)
        bin_ns = _bin_ns(table.header)
        if bin_ns and counts_bins(delays) and not (unit or self.delay_unit):
            delays, unit = (delays - min(delays[0], 1)) * bin_ns, "ns"
        values = None if axis is None and unit is None else _unrounded(delays)
        coords: dict[str, Any] = {"delay": self.delay_axis(len(rows), values, unit, period_ns)}
        names = [table.names[column] for column in channels]
        if len(channels) > 1:
            coords["channel"] = (
                names if all(names) and len(set(names)) == len(names) else range(len(channels))
            )
        counts = narrowed(np.ascontiguousarray(rows[:, channels].T))
        return Recording(
            xr.DataArray(counts, coords, ("channel", "delay")), period_ns=period_ns, kind="tcspc"
        )


def _roles(table: Table) -> tuple[int | None, list[int]]:
    """Return the column of the delays, if there is one, and the columns of counts."""
    columns = list(table.values.T)
    if len(columns) == 1 and not (_is_even(columns[0]) and np.ptp(columns[0])):
        return None, [0]
    numbering = [at for at, column in enumerate(columns) if counts_bins(np.sort(column))]
    named = [at for at, name in enumerate(table.names) if _DELAY_NAME.match(name.lstrip("(["))]
    rising = [at for at, column in enumerate(columns[:2]) if (np.diff(column) > 0).all()]
    # After a row number, only an even column is a delay: counts can rise too.
    timed = [
        at for at in rising if at not in numbering and (at == 0 or (numbering and _is_even(columns[at])))
    ]
    axis = next(iter(named + timed + numbering), None)
    # Rows may be out of order, or repeat a delay.
    if axis is None and (np.mean(np.diff(columns[0]) > 0) > 0.9 or _is_even(np.sort(columns[0]))):
        axis = 0
    channels = sorted(set(range(len(columns))) - {axis, *numbering, *named})
    if any(not np.array_equal(columns[at], columns[named[0]]) for at in named):
        raise InputError("It has several different columns of delays. Keep one in each file.")
    if not channels:
        raise InputError("It has delays or row numbers, but no column of counts.")
    return axis, channels


def _bin_ns(header: str) -> float | None:
    match = next(filter(None, (re.search(pattern, header, re.I) for pattern in _BIN_WIDTHS)), None)
    return float(match["value"].replace(",", ".")) * NS_PER_UNIT[match["unit"].lower()] if match else None


def _straight(delays: NDArray[np.float64]) -> NDArray[np.float64]:
    index = np.arange(delays.size)
    return np.asarray(np.polyval(np.polyfit(index, delays, 1), index))


def _is_even(delays: NDArray[np.float64]) -> bool:
    return bool(np.abs(delays - _straight(delays)).max() < 0.3 * np.ptp(delays) / delays.size)


def _unrounded(delays: NDArray[np.float64]) -> NDArray[np.float64]:
    """Undo the rounding of printed delays, which would make the bins look unequally wide."""
    steps = np.diff(delays)
    rounded = delays.size >= 32 and np.ptp(steps) > 1e-9 * steps[0] and _is_even(delays)
    return _straight(delays) if rounded else delays
