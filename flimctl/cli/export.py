"""``flimctl export``: the maps or the decays of a file or a run, in a format that other programs read."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr

import flimctl
from flimctl.analysis.discovery import analysis_class
from flimctl.cli.analyze import key_and_value, opened, reading_keys
from flimctl.errors import FlimctlWarning, InputError
from flimctl.io.discovery import blaming, check_exists
from flimctl.io.export import check_target, export


def run(args: argparse.Namespace) -> None:
    """Write one file. A name that cannot be used is refused before any work is done."""
    if any(args.out.resolve() == Path(given).resolve() for given in (args.source, args.irf) if given):
        raise InputError(f"{args.out} is what the export is made from. Choose another name.")
    check_target(args.out, overwrite=args.overwrite)
    with opened(args.source, args.store) as (source, _), _content(source, args) as content:
        print(f"Wrote {export(content, args.out, overwrite=args.overwrite)}")
        if isinstance(content, xr.Dataset) and "warning" in content.attrs:
            print(f"Warning: {content.attrs['warning']}", file=sys.stderr)


def _content(source: Any, args: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    if isinstance(source, Path) and source.suffix.lower() in (".nc", ".zarr"):
        if args.analysis or args.decays or args.irf or args.set:
            raise InputError(f"{source} is converted as it is. Leave out --with, --decays, --irf and --set.")
        return _written_maps(source)
    given, irf = dict(map(key_and_value, args.set)), args.irf and Path(args.irf)
    if args.decays:
        return contextlib.nullcontext(flimctl.read(source, response=irf, **given))
    analysis = analysis_class(args.analysis or "lsq")
    for_reading = reading_keys(source, irf) - set(analysis.model_fields)
    keywords = {key: given.pop(key) for key in for_reading & set(given)}
    with warnings.catch_warnings(action="ignore", category=FlimctlWarning):
        if isinstance(source, Path) or keywords or irf:
            maps = flimctl.analyze(flimctl.read(source, response=irf, **keywords), analysis, **given)
        else:
            maps = flimctl.results(source, analysis, **given)
    return contextlib.nullcontext(maps)


@contextlib.contextmanager
def _written_maps(path: Path) -> Iterator[xr.Dataset]:
    check_exists(path)
    with blaming(path):
        maps = flimctl.open_ome_zarr(path) if path.is_dir() else xr.open_dataset(path, engine="h5netcdf")
    with maps:
        yield maps
