"""``flimctl train``: a network for the ``ann`` analysis, from a profile, a run or a file."""

import argparse
import importlib
from pathlib import Path
from typing import Any

from flimctl.analysis.discovery import analysis_class, installed_analyses
from flimctl.cli.analyze import key_and_value, opened
from flimctl.errors import InputError
from flimctl.io.discovery import reader_class
from flimctl.io.metadata import Metadata
from flimctl.io.read import read
from flimctl.plans.sweep import MAX_GATES


def run(args: argparse.Namespace) -> None:
    """Train and save one model, and print its card."""
    own = analysis_class("ann").model_fields
    plugin: Any = importlib.import_module(installed_analyses()["ann"].module)
    given = dict(map(key_and_value, args.set)) | _schedule(args)
    if args.preset:
        given["preset"] = args.preset
    with opened(args.source, args.store) as (source, _):
        if not plugin.is_profile(source):
            paths = [Path(path) for path in (args.source, args.irf) if path and Path(path).exists()]
            keys = set(Metadata.model_fields).union(*(reader_class(path).model_fields for path in paths))
            keys = (keys - set(own) - set(plugin.Recipe.model_fields)) & set(given)
            source = read(source, response=args.irf, **{key: given.pop(key) for key in keys})
        elif args.irf:
            raise InputError("--irf goes with a file or a run. A profile's camera has its own gate.")
        if taken := {"out", "source", "progress"} & set(given):
            raise InputError(f"{taken.pop()!r} is not a setting. See: flimctl train --help")
        model = plugin.train(source, out=args.out, **given)
    print(f"\n{model.card}\nWrote {model.path}, and its card beside it.")
    if args.out:
        print(f"Use it with: --with ann --set model={model.path}")


def _schedule(args: argparse.Namespace) -> dict[str, Any]:
    if (args.gates, args.step_ns, args.start_ns) == (None, None, None):
        return {}
    if args.gates is None or args.step_ns is None or not 0 < args.gates <= MAX_GATES:
        raise InputError(f"Give both --gates (1 to {MAX_GATES}) and --step-ns, such as 30 and 0.504.")
    return {"delays_ns": [(args.start_ns or 0.0) + args.step_ns * gate for gate in range(args.gates)]}
