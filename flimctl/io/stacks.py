"""Naming the axes of an image stack."""

from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr
from numpy.typing import ArrayLike, NDArray
from pydantic import field_validator

from flimctl.errors import InputError
from flimctl.io.delays import DelayReader

_LETTERS = {
    "X": "x",
    "Y": "y",
    "Z": "z",
    "T": "time",
    "C": "channel",
    "H": "delay",
    "M": "position",
    "R": "position",
}


class StackReader(DelayReader):
    """A reader of general image formats, which need not know that one axis is the delay.

    Attributes
    ----------
    dims
        A name for each axis longer than one, slowest first, as a list or joined by commas.
    """

    dims: tuple[Literal["time", "position", "z", "channel", "y", "x", "delay"], ...] | None = None

    @field_validator("dims", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    def labelled(
        self,
        values: NDArray[Any],
        axes: Sequence[str],
        delays: ArrayLike | None = None,
        unit: str | None = None,
        period_ns: float | None = None,
    ) -> xr.DataArray:
        """Return a stack with named dimensions. `axes` are letters as in OME, with H for the delay."""
        axes = [axis for axis, size in zip(axes, values.shape, strict=True) if size > 1]
        values = values.squeeze()
        described = ", ".join(f"{axis}: {size}" for axis, size in zip(axes, values.shape, strict=True))
        names = list(self.dims or [_LETTERS.get(axis, "") for axis in axes])
        if not self.dims and "delay" not in names:
            # Programs that know no delay axis store it as time, z or channels.
            spare = [at for at, name in enumerate(names) if name not in ("y", "x")]
            if not spare:
                raise InputError(f"It is a single image ({described}), not a stack with one for each delay.")
            spare = [at for at in spare if names[at] not in ("channel", "position")] or spare
            if len(spare) == 1:
                names[spare[0]] = "delay"
        if "delay" not in names or "" in names or not len(names) == len(set(names)) == values.ndim:
            raise InputError(
                f"Its axes are ({described}). Name each once, with one delay, as in dims='z,delay,y,x'."
            )
        at = names.index("delay")
        delay_ns = self.delay_axis(values.shape[at], delays if axes[at] == "H" else None, unit, period_ns)
        return xr.DataArray(values, {"delay": delay_ns}, names)
