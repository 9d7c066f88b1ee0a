"""Errors whose message is meant for the user: it names the cause and the remedy."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import BaseModel


class FlimctlError(Exception):
    """The base of every error that flimctl raises on purpose."""


class InputError(FlimctlError, ValueError):
    """A file, array, setting or profile cannot be used as given."""


class AnalysisError(FlimctlError):
    """An analysis failed, or returned something that is not a result."""


class FlimctlWarning(UserWarning):
    """A result was produced, but the user should know something about it."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or lists them all."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names) or '(none)'}."


def validated[Model: BaseModel](model: type[Model], values: dict[str, object], *, owner: str) -> Model:
    """Build settings from `values`, or raise one `InputError` that names every wrong key."""
    from pydantic import ValidationError

    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                text = f"{key!r} is not a setting. {suggest(key, model.model_fields)}"
            elif problem["type"] == "missing":
                text = f"{key!r} is required."
            elif key:
                # A union reports once for each of its members: the first is enough.
                key = str(problem["loc"][0])
                text = f"{key} = {values.get(key)!r:.80}: {reason}."
            else:
                text = f"{reason}."
            problems.setdefault(key, text)
        raise InputError(f"{owner}: {' '.join(problems.values())}") from None
