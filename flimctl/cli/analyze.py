"""``flimctl analyze``: a file or a stored run in, maps and a picture out."""

import argparse
import contextlib
import itertools
import json
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import analysis_class, configure
from flimctl.cli.picture import draw
from flimctl.errors import InputError
from flimctl.io.atomic import writing
from flimctl.io.discovery import reader_class
from flimctl.io.export import export
from flimctl.io.metadata import Metadata
from flimctl.io.read import read
from flimctl.model.decays import Decays
from flimctl.model.status import Status

_RUN_KEY = re.compile(r"-?\d+|[0-9a-f-]{6,36}")


def run(args: argparse.Namespace) -> None:
    """Analyse one source, and write its results without replacing earlier ones."""
    args.analysis = args.analysis or "lsq"
    fields = analysis_class(args.analysis).model_fields
    given = dict(map(key_and_value, args.set))
    readers = [reader_class(Path(path)) for path in (args.source, args.irf) if path and Path(path).exists()]
    for_reading = set(Metadata.model_fields).union(*(reader.model_fields for reader in readers)) - set(fields)
    analysis = configure(
        args.analysis, **{key: value for key, value in given.items() if key not in for_reading}
    )
    with opened(args.source, args.store) as (source, name):
        data = read(
            source, response=args.irf, **{key: value for key, value in given.items() if key in for_reading}
        )
        print(data, flush=True)
        args.out.mkdir(parents=True, exist_ok=True)
        stem = unused_stem(args.out, f"{name}-{args.analysis}")
        if args.regions:
            _write_table(data, analysis, args.regions, stem)
            return
        maps = apply(analysis, data)
        _summarise(data, maps)
        export(maps, f"{stem}.nc")
        print(f"Wrote {stem}.nc", flush=True)
        if figure := draw(data, analysis, maps, name):
            with writing(f"{stem}.png") as draft:
                figure.savefig(draft, dpi=110)
            print(f"Wrote {stem}.png")


def settings_help(name: str) -> str:
    """Return the settings of an analysis, for ``--help``."""
    lines = [f"settings of {name}, for --set:"]
    for key, field in analysis_class(name).model_fields.items():
        lines.append(
            f"  {key}={'(required)' if field.is_required() else json.dumps(field.default, default=str)}"
        )
        lines += textwrap.wrap(field.description or "", 90, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def key_and_value(text: str) -> tuple[str, Any]:
    """Return what one ``--set`` says."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write it as KEY=VALUE, such as binning=4.")
    for spelling in (value, f"[{value}]"):
        with contextlib.suppress(ValueError):
            return key.strip(), json.loads(spelling)
    return key.strip(), value


@contextlib.contextmanager
def opened(source: str, store: Path) -> Iterator[tuple[Any, str]]:
    """Yield a path or a stored run, and a name for its results."""
    if Path(source).exists() or not _RUN_KEY.fullmatch(source):
        yield Path(source), Path(source).resolve().stem
        return
    from flimctl.store.opening import open_store

    with open_store(store) as runs:
        # Eight digits are a uid's beginning, not a scan number.
        is_number = source.lstrip("-").isdigit() and len(source) < 8
        try:
            found = runs[int(source) if is_number else source]
        except KeyError, IndexError, ValueError:
            raise InputError(f"{store} has no run {source}. List them with: flimctl runs") from None
        yield found, found.metadata["start"]["uid"][:8]


def unused_stem(folder: Path, name: str) -> Path:
    """Return a name in `folder` that no earlier result has."""
    stems = (folder / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(
        stem
        for stem in stems
        if not any(Path(f"{stem}.{kind}").exists() for kind in ("nc", "png", "csv", "ome.zarr"))
    )


def _write_table(data: Decays, analysis: Analysis, regions: str, stem: Path) -> None:
    from flimctl.regions.labels import label_by_intensity
    from flimctl.regions.table import region_table

    labels: object = regions
    if regions == "intensity":
        labels = label_by_intensity(
            data.counts.sum([dim for dim in data.counts.dims if dim not in ("y", "x")])
        )
    table = region_table(data, labels, analysis)
    export(table, f"{stem}.csv")
    print(f"Wrote {len(table)} rows to {stem}.csv")


def _summarise(data: Decays, maps: xr.Dataset) -> None:
    if (in_file := data.counts.attrs.get("photons_in_file")) is not None:
        outside = data.counts.attrs["photons_outside_image"]
        print(f"Photons: {in_file:,} in the file, {outside:,} of them outside the image")
    if "response" in maps.attrs:
        print(f"Response: {maps.attrs['response']}")
    if maps.attrs["calibration_source"] != "none":
        print(f"Calibration: {maps.attrs['calibration_source']}")
    if "status" in maps and "photons" in maps:
        status, photons = (array.values.ravel() for array in xr.broadcast(maps["status"], maps["photons"]))
        print(f"{'status':16}{'pixels':>12}{'photons':>16}")
        for code in Status:
            if (members := status == code).any():
                total = np.nansum(photons[members], dtype=float)
                print(f"{code.name.lower():16}{members.sum():12,}{total:16,.0f}")
        print(f"{'all':16}{status.size:12,}{np.nansum(photons, dtype=float):16,.0f}")
    for name, values in maps.data_vars.items():
        if str(name).startswith("tau") and not str(name).endswith("_sd") and values.notnull().any():
            each = [dim for dim in values.dims if dim in ("component", "species")]
            parts = values.transpose(*each, ...) if each else [values]
            print(f"Median {name}: {', '.join(f'{float(part.median()):.3f}' for part in parts)} ns")
    if "warning" in maps.attrs:
        print(f"Warning: {maps.attrs['warning']}", file=sys.stderr)
