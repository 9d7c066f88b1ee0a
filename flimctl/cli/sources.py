"""Finding the files and runs that a command line names."""

import argparse
import contextlib
import glob
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flimctl
from flimctl.errors import InputError

_RUN_KEY = re.compile(r"-?\d+|[0-9a-f-]{6,36}")


def is_run(source: str) -> bool:
    """Tell whether an argument names a run."""
    return bool(_RUN_KEY.fullmatch(source)) and not Path(source).exists()


def run_named(runs: Any, key: str) -> Any:
    """Return the run with this uid or scan number."""
    # Eight digits are a uid's beginning, not a scan number.
    is_number = key.lstrip("-").isdigit() and len(key) < 8
    try:
        return runs[int(key) if is_number else key]
    except KeyError, IndexError, ValueError:
        raise InputError(f"The store has no run {key}. List them with: flimctl runs") from None


@contextlib.contextmanager
def named_sources(args: argparse.Namespace) -> Iterator[list[tuple[str, Any]]]:
    """Yield a title for each source, with its path or its run."""
    keys = [source for source in args.sources if is_run(source)]
    paths = list(dict.fromkeys(path for text in args.sources if not is_run(text) for path in _matching(text)))
    found: list[tuple[str, Any]] = list(zip(_titles(paths), paths, strict=True))
    searches = bool(args.search or args.since or args.until)
    if not (found or keys or searches):
        raise InputError("Give files, runs or a search, such as: flimctl analyze cells.ptu")
    with flimctl.open_store(args.store) if keys or searches else contextlib.nullcontext() as runs:
        chosen = [run_named(runs, key) for key in keys] + (_search(runs, args) if searches else [])
        by_uid = {run.metadata["start"]["uid"]: run for run in chosen}
        yield found + [(uid[:8], run) for uid, run in by_uid.items()]


def _matching(source: str) -> list[Path]:
    """Expand a pattern, which Windows' shells leave to the program."""
    matches = [] if Path(source).exists() else sorted(glob.glob(source, recursive=True))  # noqa: PTH207
    return [Path(match).absolute() for match in matches or [source]]


def _titles(paths: list[Path]) -> list[str]:
    """Name each file by its stem, and by its folder too where stems repeat."""
    resolved = [path.resolve() for path in paths]
    repeats = Counter(path.stem for path in resolved)
    return [path.stem if repeats[path.stem] == 1 else f"{path.parent.name}-{path.stem}" for path in resolved]


def _search(runs: Any, args: argparse.Namespace) -> list[Any]:
    from databroker.queries import Key

    for condition in args.search:
        key, equals, text = condition.partition("=")
        if not equals or not re.fullmatch(r"\w+(\.\w+)*", key):
            raise InputError(f"Write --search {condition} as KEY=VALUE, such as sample=HeLa.")
        matches = runs.search(Key(key) == text)
        with contextlib.suppress(ValueError):
            # A sample may be called 7, and a scan's number is 7.
            if not len(matches) and isinstance(number := json.loads(text), int | float):
                matches = runs.search(Key(key) == number)
        runs = matches
    if args.since:
        runs = runs.search(Key("time") >= args.since.timestamp())
    if args.until:
        runs = runs.search(Key("time") < args.until.timestamp())
    if not (found := list(runs.values())):
        raise InputError("No run matches the search. List them with: flimctl runs")
    return found
