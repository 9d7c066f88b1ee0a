"""``flimctl new-plugin``: a package with a plugin that works, and its tests."""

import argparse
import importlib.util
import keyword
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from string import Template

from flimctl.errors import InputError
from flimctl.extensions import GROUPS, installed
from flimctl.io.atomic import writing

_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*")
_MAX_LETTERS = 24
_ENTRY = {"analysis": "--with {}", "device": 'driver = "{}"', "reader": "files that end in .{}"}


def run(args: argparse.Namespace) -> None:
    """Write the package into a new folder, and say how to install and test it."""
    name, kind, package = args.name, args.kind, f"flimctl_{args.name.replace('-', '_')}"
    if not _NAME.fullmatch(name) or len(name) > _MAX_LETTERS:
        raise InputError(
            f"{name!r:.80} cannot name a plugin. Use up to {_MAX_LETTERS} small letters, digits and hyphens, "
            "as in mean-delay. A reader is named for its files' suffix, without the dot."
        )
    if name in installed(kind) or importlib.util.find_spec(package):
        raise InputError(f"The name {name!r} is taken by something installed. Choose another.")
    templates = files("flimctl") / "templates"
    texts = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{package}/__init__.py": f"{kind}.py",
        f"tests/test_{package}.py": f"test_{kind}.py",
    } | ({f"src/{package}/{name}-demo.toml": "profile.toml"} if kind == "device" else {})
    read = {path: (templates / f"{source}.in").read_text(encoding="utf-8") for path, source in texts.items()}
    values = {
        "name": name,
        "kind": kind,
        "package": package,
        "class": _class_name(name, "".join(read.values())),
        "group": GROUPS[kind],
        "use": _ENTRY[kind].format(name),
        "version": version("flimctl"),
        "profiles": f'\n[project.entry-points."flimctl.profiles"]\n{name} = "{package}"\n'
        * (kind == "device"),
    }
    folder = args.out / f"flimctl-{name}"
    with writing(folder) as draft:
        for path, text in read.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_text(Template(text).substitute(values), encoding="utf-8")
    quoted = subprocess.list2cmdline if os.name == "nt" else shlex.join
    install = (
        ["uv", "pip", "install", "--python", sys.executable]
        if shutil.which("uv")
        else ["pip", "--python", sys.executable, "install"]
    )
    install += ["--editable", f"{folder.absolute()}[test]"]
    print(f"Wrote {folder}. The {kind} is in src/{package}/__init__.py. Install and test it with:\n")
    print(f"  {quoted(install)}\n  {quoted([sys.executable, '-m', 'pytest', str(folder)])}")


def _class_name(name: str, code: str) -> str:
    """Return the name in camel case, unless that is a word that the code needs for something else."""
    camel = "".join(map(str.capitalize, name.split("-")))
    return f"{camel}Plugin" if keyword.iskeyword(camel) or re.search(rf"\b{camel}\b", code) else camel
