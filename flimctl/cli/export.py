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
from flimctl.cli.analyze import key_and_value, opened, source_and_settings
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
    if args.decays:
        return contextlib.nullcontext(
            flimctl.read(source, response=args.irf, **dict(map(key_and_value, args.set)))
        )
    source, settings = source_and_settings(source, analysis := args.analysis or "lsq", args)
    maps_of: Any = flimctl.analyze if isinstance(source, flimctl.Decays) else flimctl.results
    with warnings.catch_warnings(action="ignore", category=FlimctlWarning):
        return contextlib.nullcontext(maps_of(source, analysis, **settings))


@contextlib.contextmanager
def _written_maps(path: Path) -> Iterator[xr.Dataset]:
    check_exists(path)
    with blaming(path):
        maps = flimctl.open_ome_zarr(path) if path.is_dir() else xr.open_dataset(path, engine="h5netcdf")
    with maps:
        yield maps
