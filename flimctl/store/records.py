"""A scan's raw records in the catalogue of an embedded store, which lists them only once its run ends."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flimctl.store.nodes import list_array, parts_of, rows_of, table_of
from flimctl.store.parts import BLOCK_RECORDS, RECORDS, records_path


def records_beside(arrays: Mapping[str, Any], events: Any) -> dict[str, tuple[Path, int]]:
    """Return the records of an embedded store's primary stream by data key, with the rows that events use."""
    found = {}
    for key, array in arrays.items():
        name = key.removesuffix("_intensity")
        if f"{name}_first_block" in events and isinstance(path := rows_of(array), Path):
            ends = events[f"{name}_first_block"] - (-events[f"{name}_records"] // BLOCK_RECORDS)
            found[f"{name}_t3"] = records_path(path), int(ends.max()) if len(ends) else 0
    return found


def list_records(run: Any) -> None:
    """Enter the records of a run that was killed before it could collect them."""
    (descriptor, listed), (_, parts) = parts_of(run, RECORDS), parts_of(run, "primary")
    if descriptor and not listed and "internal" in parts:
        events = table_of(parts.pop("internal"))
        for key, (path, rows) in records_beside(parts, events).items():
            list_array(run[RECORDS].base, key, path, (rows, BLOCK_RECORDS), np.dtype("<u4"), ["record"])


def files_of(run: Any) -> list[Path]:
    """Return the arrays that detectors wrote for a run of an embedded store."""
    parts = [part for stream in run for part in parts_of(run, stream)[1].values()]
    places = [rows_of(part) for part in parts if part.structure_family == "array"]
    return [own for path in places if isinstance(path, Path) for own in (path, records_path(path))]
