"""A protocol's YAML, with the place of each key for error messages."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError

from flimctl.errors import InputError, suggest, validated

MAX_VALUES, MAX_DEPTH = 200_000, 12

type Keys = tuple[str | int, ...]


class Document:
    """The values of a YAML file. It can hold no code, and no key twice."""

    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._nodes: dict[Keys, tuple[int, Any]] = {}
        try:
            self._index(YAML(typ="safe", pure=True).compose(text), (), 0)
            self._values = YAML(typ="safe", pure=True).load(text)
        except (YAMLError, RecursionError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            mark = getattr(error, "problem_mark", None)
            raise InputError(
                f"{name}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: "
                f"{getattr(error, 'problem', None) or error}. Indent with spaces, and give each key once."
            ) from None

    def _index(self, node: Any, keys: Keys, line: int) -> None:
        # Counted with aliases expanded, which is how a small file gets huge.
        if len(self._nodes) > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise InputError(
                f"{self._name} holds over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Split it."
            )
        self._nodes[keys] = line, node
        if isinstance(node, MappingNode):
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    raise self.error(keys, "A key must be a name.")
                self._index(value, (*keys, key.value), key.start_mark.line)
        elif isinstance(node, SequenceNode):
            for number, item in enumerate(node.value):
                self._index(item, (*keys, number), item.start_mark.line)

    def get(self, *keys: str | int) -> Any:
        """Return a value, or None if it is not there."""
        value = self._values
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else value[key] if value else None
        return value

    def text(self, *keys: str | int) -> str:
        """Return a name as it was typed: a sample called 007 or 2027-01-05 is neither number nor date."""
        if self.get(*keys) is None:
            return ""
        _, node = self._nodes.get(keys, (0, None))
        if isinstance(self.get(*keys), dict | list):
            raise self.error(keys, "Give one piece of text.")
        return str(node.value if node else self.get(*keys))

    def place(self, keys: Keys) -> str:
        """Return where a key is, or where the nearest one above it is."""
        known = next(keys[:length] for length in range(len(keys), -1, -1) if keys[:length] in self._nodes)
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        line = f", line {self._nodes[known][0] + 1}" * bool(known)
        return f"{self._name}{line}{f' ({path})' * bool(path)}"

    def error(self, keys: Keys, message: str) -> InputError:
        """Return an error that starts with the place of a key."""
        return InputError(f"{self.place(keys)}: {message}")

    @contextlib.contextmanager
    def blaming(self, *keys: str | int) -> Iterator[None]:
        """Put the place of a key before any `InputError` from the block."""
        try:
            yield
        except InputError as error:
            raise self.error(keys, str(error)) from None

    def table(self, keys: Keys, allowed: Collection[str]) -> dict[str, Any]:
        """Return a mapping, which may be absent, and refuse any key that is not `allowed`."""
        values = self.get(*keys)
        if not isinstance(values, Mapping | None):
            raise self.error(
                keys, f"Give lines of 'key: value', with keys such as {', '.join([*allowed][:4])}."
            )
        for key in values or ():
            if key not in allowed:
                raise self.error(
                    (*keys, str(key)), f"{key!r} is not a key here. {suggest(str(key), allowed)}"
                )
        return dict(values or {})

    def model[Model: BaseModel](
        self, keys: Keys, kinds: Sequence[type[Model]], without: Collection[str] = ()
    ) -> Model:
        """Return a mapping as the kind whose fields it has most of."""
        fields = {kind: [name for name in kind.model_fields if name not in without] for kind in kinds}
        given = set(self.table(keys, dict.fromkeys(name for own in fields.values() for name in own)))
        kind = max(kinds, key=lambda kind: len(given & set(fields[kind])))
        return validated(kind, self.table(keys, fields[kind]), owner=self.place(keys))
