"""``flimctl plugins``: what is installed and whether it imports, or one plugin's settings."""

import argparse
import json
import shutil
import textwrap
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from flimctl import api
from flimctl.analysis.discovery import analysis_class
from flimctl.errors import FlimctlError, InputError, suggest
from flimctl.extensions import GROUPS, installed, load, summary

_BASES = {"analysis": "Analysis", "device": "Instrument", "reader": "Reader"}
_USES = {
    "analysis": "for --set, or as keywords",
    "device": "for a profile",
    "reader": "for --set, or as keywords of flimctl.read",
}


def run(args: argparse.Namespace) -> None:
    """Print a line for each plugin, and fail if any does not work."""
    if args.name:
        _show(args.name)
        return
    plugins = [(kind, name) for kind in GROUPS for name in sorted(installed(kind))]
    packages = [_package(installed(kind)[name]) for kind, name in plugins]
    name_width, package_width = max(len(name) for _, name in plugins), max(map(len, packages))
    lines, problems = [], []
    for (kind, name), package in zip(plugins, packages, strict=True):
        try:
            line = summary(kind, name, getattr(api, _BASES[kind]), FlimctlError)
        except FlimctlError as error:
            problems.append(str(error))
            line = "FAILED"
        begin = f"{kind:8}  {name:{name_width}}  {package:{package_width}}  "
        room = max(shutil.get_terminal_size((200, 0)).columns - len(begin), 20)
        lines.append(begin + textwrap.shorten(line, room, placeholder="..."))
    print("\n".join(lines), flush=True)
    problems += [
        f"The {kind} {point.name!r} of {_package(point)} is hidden by that of {_package(used)}. Rename it."
        for kind, group in GROUPS.items()
        for point in entry_points(group=group)
        if (used := installed(kind)[point.name]).value != point.value
    ]
    if problems:
        raise FlimctlError("\n".join(problems))


def _package(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else ""


def _show(name: str) -> None:
    kinds = [kind for kind in GROUPS if name in installed(kind)]
    if not kinds:
        known = [other for kind in GROUPS for other in installed(kind)]
        raise InputError(f"No plugin named {name!r} is installed. {suggest(name, known)}")
    for kind in kinds:
        line = summary(kind, name, getattr(api, _BASES[kind]), FlimctlError)
        print(f"{kind} {name}, from {_package(installed(kind)[name])}\n{line}\n\n{settings_help(name, kind)}")


def settings_help(name: str, kind: str = "analysis") -> str:
    """Return a plugin's settings, its own first, with their defaults and docstrings."""
    plugin: Any = (
        analysis_class(name)
        if kind == "analysis"
        else load(kind, name, getattr(api, _BASES[kind]), FlimctlError)
    )
    model: Any = plugin.Settings if kind == "device" else plugin
    inherited = getattr(model.__base__, "model_fields", {})
    lines = [f"settings of {name}, {_USES[kind]}:"]
    for key, field in sorted(model.model_fields.items(), key=lambda item: item[0] in inherited):
        default = field.get_default(call_default_factory=True, validated_data={})
        lines.append(f"  {key}={'(required)' if field.is_required() else json.dumps(default, default=str)}")
        lines += textwrap.wrap(field.description or "", 90, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
