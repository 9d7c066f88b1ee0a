"""One way in for files and stored runs."""

import os
from dataclasses import replace
from typing import Any

from flimctl.errors import InputError
from flimctl.model.decays import Decays


def read(source: Any, /, **metadata: Any) -> Decays:
    """Return the decays of a stored run."""
    if isinstance(source, str | os.PathLike):
        raise InputError(f"{source} is not a kind of file that flimctl reads.")
    from flimctl.store.reading import read_run

    return replace(read_run(source), **metadata)
