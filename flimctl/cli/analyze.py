"""``flimctl analyze``: files or stored runs in, maps and pictures out."""

import argparse
import contextlib
import itertools
import json
import tempfile
import uuid
from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flimctl
from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import analysis_class, configure, identity, installed_analyses
from flimctl.analysis.provenance import settings_json
from flimctl.cli.batch import Batch
from flimctl.cli.cluster import connected
from flimctl.cli.job import Job
from flimctl.cli.ledger import Entry
from flimctl.cli.sources import is_run, named_sources, run_named
from flimctl.errors import FlimctlError, InputError
from flimctl.io.discovery import check_exists, reader_class
from flimctl.io.metadata import Metadata
from flimctl.io.read import read


def run(args: argparse.Namespace) -> None:
    """Analyse each source that is not done yet, and write its results without replacing earlier ones."""
    args.analysis = args.analysis or "lsq"
    given = dict(map(key_and_value, args.set))
    # A worker has a current folder of its own.
    args.irf = args.irf and Path(args.irf).absolute()
    args.regions = args.regions if args.regions in (None, "intensity") else Path(args.regions).absolute()
    args.out = args.out.absolute() if args.scheduler else args.out
    with named_sources(args) as sources:
        if len(sources) == 1 and isinstance(path := sources[0][1], Path):
            reader_class(path)
        for_reading = set().union(*(_reading_keys(source, args.irf) for _, source in sources))
        for_reading -= set(analysis_class(args.analysis).model_fields)
        analysis = configure(args.analysis, **{key: given.pop(key) for key in set(given) - for_reading})
        files = {key: value.absolute() for key, value in analysis if isinstance(value, Path)}
        analysis = configure(analysis, **files)
        _check_writable(args.out)
        with connected(args.scheduler) if args.scheduler else contextlib.nullcontext() as client:
            batch = Batch(len(sources))
            jobs = _jobs(sources, given, analysis, args, batch)
            if client:
                batch.run_on(client, jobs)
            else:
                batch.run_here(jobs)
    batch.close()


def _reading_keys(source: object, irf: Path | None) -> set[str]:
    """Return the keywords that `read` takes for a source and its response."""
    keys = set(Metadata.model_fields).union(reader_class(irf).model_fields if irf else ())
    # What is wrong with one source is reported in its turn.
    with contextlib.suppress(FlimctlError, OSError):
        keys.update(reader_class(source).model_fields if isinstance(source, Path) else ())
    return keys


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Results cannot be written to {folder}: {error.strerror}. Give --out.") from None


def _jobs(
    sources: list[tuple[str, Any]],
    keywords: dict[str, Any],
    analysis: Analysis,
    args: argparse.Namespace,
    batch: Batch,
) -> Iterator[Job]:
    """Yield a job for each source that has no result yet. Each gets the keywords that its reader knows."""
    # A checkpoint is a folder that the analysis itself changes.
    inputs = [value for _, value in analysis if isinstance(value, Path) and value.is_file()]
    recipe = (identity(type(analysis)), version("flimctl"), settings_json(analysis), inputs, args.regions)
    if isinstance(args.regions, Path):
        check_exists(args.regions)
    taken: set[str] = set()
    for title, source in sources:
        job = None
        with batch.attempt(title):
            own = {key: keywords[key] for key in _reading_keys(source, args.irf) & set(keywords)}
            own["response"] = args.irf
            entry = Entry.of(args.out, _state(source), own, recipe)
            if entry.is_finished():
                batch.skip(f"Done before: {entry.files()[0]}")
                continue
            begun = [file.with_suffix("") for file in entry.files()]
            stem = begun[0] if begun else unused_stem(args.out, f"{title}-{args.analysis}", taken)
            taken.add(stem.name.casefold())
            if not isinstance(source, Path):
                source, own = read(source, **own), {}
            job = Job(source, own, analysis, args.regions, title, stem, entry)
        if job:
            yield job


def _state(source: Any) -> object:
    """Return what stays the same only for as long as a source does. A run that has not ended may grow."""
    if isinstance(source, Path):
        reader_class(source)
        return source
    return source.metadata["start"]["uid"], (source.metadata.get("stop") or {}).get("uid", uuid.uuid4().hex)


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
def opened(source: str, store: str) -> Iterator[tuple[Any, str]]:
    """Yield a path or a stored run, and a name for its results."""
    if not is_run(source):
        yield Path(source), Path(source).resolve().stem
        return
    with flimctl.open_store(store) as runs:
        found = run_named(runs, source)
        yield found, found.metadata["start"]["uid"][:8]


def source_and_settings(source: Any, analysis: str, args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """Return the data as --irf and --set describe it, and the settings that are left for the analysis.

    A run that they say nothing about stays a run, so that its stored maps can be used.
    """
    settings, irf = dict(map(key_and_value, args.set)), args.irf and Path(args.irf)
    keys = _reading_keys(source, irf)
    # For a run, --with may be the label of a subscription.
    if isinstance(source, Path) or analysis in installed_analyses():
        keys -= set(analysis_class(analysis).model_fields)
    keywords = {key: settings.pop(key) for key in keys & set(settings)}
    if isinstance(source, Path) or irf or keywords:
        source = read(source, response=irf, **keywords)
    return source, settings


def unused_stem(folder: Path, name: str, taken: Collection[str] = ()) -> Path:
    """Return a name in `folder` that no earlier result has, and that is not `taken` in lower case."""
    stems = (folder / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    return next(
        stem
        for stem in stems
        if stem.name.casefold() not in taken
        and not any(Path(f"{stem}.{kind}").exists() for kind in ("nc", "png", "csv", "ome.zarr"))
    )
