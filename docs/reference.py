"""Writes api.md from the public names and their docstrings. Run it as ``make reference``."""

import annotationlib
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAliasType

PAGE = Path(__file__).with_name("api.md")
MODULES = {
    "flimctl": "Sessions, data, analysing and exporting.",
    "flimctl.plans": "Bluesky plans.",
    "flimctl.plots": "Each returns a Matplotlib figure.",
    "flimctl.testing": "For the [authors of plugins](extending.md).",
    "flimctl.api": "All that a plugin imports. It also has many of the names above.",
}
_INTRODUCTION = """# API reference

Every public name, with its arguments and the first line of its docstring. `help(name)` has the rest. `make reference` writes this page.
"""  # noqa: E501


def page() -> str:
    """Return the text of api.md."""
    lines, seen = [_INTRODUCTION], set()
    for module_name, purpose in MODULES.items():
        module = importlib.import_module(module_name)
        lines += [f"## `{module_name}`\n\n{purpose}\n"]
        for name in sorted(module.__all__, key=str.lower):
            if (key := (name, id(value := getattr(module, name)))) not in seen:
                seen.add(key)
                lines += _entries(name, value)
        lines.append("")
    return "\n".join(lines)


def _entries(name: str, value: Any) -> Iterator[str]:
    value = getattr(value, "py_func", value)
    if isinstance(value, TypeAliasType):
        yield f"- `{name}`: A type for annotations."
        return
    yield f"- `{name}{_arguments(value)}`: {_summary(value)}"
    for key, member in vars(value).items() if inspect.isclass(value) else ():
        if inspect.isfunction(member) and member.__doc__ and not key.startswith(("_", "model_")):
            yield f"  - `.{key}{_arguments(member)}`: {_summary(member)}"


def _summary(value: Any) -> str:
    return inspect.getdoc(value).partition("\n")[0].replace("``", "`")


def _arguments(value: Any) -> str:
    """Return a signature without its types. Those of base classes and errors tell nothing."""
    if inspect.isclass(value) and (
        inspect.isabstract(value) or "__init__" not in vars(value) or getattr(value, "_is_protocol", False)
    ):
        return ""
    if not callable(value):
        return ""
    signature = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    bare = [
        parameter.replace(annotation=parameter.empty, default=_shown(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


class _Omitted:
    def __repr__(self) -> str:
        return "..."


def _shown(default: object) -> object:
    plain = isinstance(default, str | int | float | tuple | None) or default is inspect.Parameter.empty
    return default if plain else _Omitted()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
