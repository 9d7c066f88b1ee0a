"""A dataset as a netCDF file."""

import io
import json
from collections.abc import Buffer, Callable
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.locks import HDF5_LOCK

from flimctl.io.layers import plain


def write_netcdf(path: Path, data: xr.Dataset) -> None:
    """Write all variables, coordinates and attributes."""
    # HDF5 takes a slash for a path.
    names = {name: str(name).replace("/", "_") for name in (*data.variables, *data.dims) if "/" in str(name)}
    data = data.rename(names).copy()
    for attrs in (data.attrs, *(values.attrs for values in data.variables.values())):
        attrs.update({key: _attribute(value) for key, value in attrs.items()})
    with _Shielded(path, "w+") as file:
        if not any(values.chunks for values in data.variables.values()):
            # to_netcdf would import Dask's cluster code to choose a lock, which takes most of a second.
            with H5NetCDFStore.open(file, "w", lock=HDF5_LOCK) as store:
                data.dump_to_store(store)
            return
        import dask

        # A cluster cannot share the open file.
        with dask.config.set(scheduler="synchronous"):
            data.to_netcdf(file, engine="h5netcdf")


def _attribute(value: Any) -> object:
    """Return text and numbers as they are, and as JSON what netCDF has no type for."""
    parts = value if isinstance(value, list | tuple) else np.ravel(value) if np.ndim(value) == 1 else [value]
    numeric = all(isinstance(part, Real) and not isinstance(part, bool) for part in parts)
    return value if numeric or isinstance(value, str) else json.dumps(plain(value))


class _Shielded(io.FileIO):
    """Keeps an error in writing back until the end, because HDF5 crashes the process after seeing one."""

    _error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest and not self._error:
            rest = rest[self._attempt(super().write, rest) :]
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        return self._attempt(super().truncate, size)

    def _attempt(self, action: Callable[[Any], int], argument: object) -> int:
        try:
            return action(argument)
        except OSError as error:
            # Its traceback would keep HDF5's buffer in use.
            self._error = self._error or error.with_traceback(None)
            return 0

    def __exit__(self, *raised: object) -> None:
        self.close()
        if self._error:
            raise self._error
