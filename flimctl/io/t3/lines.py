"""Where the lines of a stream of T3 records lie."""

import numpy as np
import xarray as xr

from flimctl.io.t3.decoder import T3Decoder
from flimctl.io.t3.kernels import LINE, Records, Table
from flimctl.io.t3.survey import Survey


class T3Lines(T3Decoder[Table]):
    """Lists the finished lines, with their ``frame``, ``row`` and ``length`` in sync periods.

    ``index`` and ``end`` are the places of a line's two markers, counted from the start of the latest
    block. The first is negative for a line that began in an earlier block.
    """

    def feed(self, records: Records, *, last: bool = False, surveyed: Survey | None = None) -> None:
        self._block_size = records.size
        super().feed(records, last=last, surveyed=surveyed)

    def clear(self) -> None:
        super().clear()
        self._lines = [np.empty(0, LINE)]

    def _add(self, records: Records, lines: Table) -> int:
        for place in ("index", "end"):
            lines[place] -= records.size - self._block_size
        self._lines.append(lines)
        return 0

    def take(self) -> Table:
        # This is called for every block, and needs no map of pulses.
        lines = self._result({}, None)
        self.clear()
        return lines

    def _result(self, attrs: dict[str, int], pulses: xr.DataArray | float | None) -> Table:
        return np.concatenate(self._lines)
