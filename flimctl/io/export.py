"""`export`: maps, decays and tables into files that other programs read."""

import os
from dataclasses import fields
from numbers import Real
from pathlib import Path

import pandas as pd
import xarray as xr

from flimctl.errors import InputError
from flimctl.io.atomic import check_unused, writing
from flimctl.io.netcdf import write_netcdf
from flimctl.io.spreadsheet import rows_of, write_tables
from flimctl.model.decays import Decays

SUFFIXES = (".ome.tif", ".ome.tiff", ".ome.zarr", ".nc", ".csv")


def export(
    thing: xr.Dataset | xr.DataArray | Decays | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> Path:
    """Write maps, decays or a table in the format that the suffix names, and return the path.

    Lazy data is written an image at a time. The file appears only once it is complete.

    Parameters
    ----------
    thing
        The result of an analysis or one of its maps, `Decays`, or a table.
    path
        It ends in ``.ome.tif``, ``.ome.zarr``, ``.nc`` or ``.csv``. A table needs ``.csv``.
    overwrite
        Replace what is there, once the new file is complete.
    """
    path = Path(path)
    suffix = check_target(path, overwrite=overwrite)
    if isinstance(thing, pd.DataFrame):
        if suffix != ".csv":
            raise InputError(f"A table cannot be written as {suffix}. Use .csv.")
        with writing(path, overwrite=overwrite) as draft:
            write_tables(draft, [thing])
        return path
    data = _as_dataset(thing)
    with writing(path, overwrite=overwrite) as draft:
        if suffix == ".csv":
            write_tables(draft, rows_of(data))
        elif suffix == ".nc":
            write_netcdf(draft, data)
        elif suffix == ".ome.zarr":
            from flimctl.io.ome_zarr import write_maps

            write_maps(draft, data)
        else:
            from flimctl.io import ome_tiff

            (ome_tiff.write_decays if isinstance(thing, Decays) else ome_tiff.write_maps)(draft, data)
    return path


def check_target(path: Path, *, overwrite: bool) -> str:
    """Return the suffix that chooses the format, or refuse a path that `export` cannot write."""
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise InputError(f"{path} names no format. End it in .ome.tif, .ome.zarr, .nc or .csv.")
    if not overwrite:
        check_unused(path)
    elif path.is_dir() and not (path / "zarr.json").exists():
        raise InputError(f"{path} is a folder that holds no export, so it is kept. Choose another name.")
    return suffix


def _as_dataset(thing: object) -> xr.Dataset:
    if isinstance(thing, Decays):
        described = {name: getattr(thing, name) for name in ("kind", "period_ns", "pixel_um", "source")}
        for name in ("exposure_s", "pulses", "noise", "response"):
            described[name] = _in_brief(getattr(thing, name))
        thing = xr.Dataset(
            {"counts": thing.counts.assign_attrs(units="counts")},
            attrs={key: value for key, value in described.items() if value is not None},
        ).assign_coords(delay=("delay", thing.delay_ns, {"units": "ns"}))
    elif isinstance(thing, xr.DataArray):
        thing = thing.to_dataset(name=thing.name or "values")
    if not isinstance(thing, xr.Dataset):
        raise InputError(
            f"A {type(thing).__name__} cannot be exported. Give maps, a table, or the Decays of flimctl.read."
        )
    if not thing.data_vars or 0 in thing.sizes.values():
        raise InputError(f"There is nothing to export: the data's sizes are {dict(thing.sizes)}.")
    return thing


def _in_brief(value: object) -> object:
    """Return a quantity, a noise model or a response as an attribute. A map is only named."""
    if isinstance(value, xr.DataArray):
        return value.values.tolist() if value.dims in ((), ("delay",)) else f"a map over {value.dims}"
    if value is None or isinstance(value, Real):
        return value
    own = {item.name: _in_brief(getattr(value, item.name)) for item in fields(value)}  # type: ignore[arg-type]
    return {"model": type(value).__name__} | own
