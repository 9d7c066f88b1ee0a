"""Zarr arrays as nodes of a Tiled catalogue."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from event_model import compose_run
from tiled.structures.array import ArrayStructure, BuiltinDtype
from tiled.structures.core import Spec, StructureFamily
from tiled.structures.data_source import Asset, DataSource, Management

from flimctl.store.arrays import MIMETYPE, Rows, data_key, path_of, uri_of
from flimctl.store.folder import Folder
from flimctl.store.maps import describe_maps

ORIGIN_KEY = "flimctl_origin"
"""In a run's metadata on a server: the computer's copy that it was sent from."""


def parts_of(run: Any, stream: str) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """Return the descriptor of a stream and its nodes by name. Both are empty if there is no such stream."""
    # Not run.primary: a run remembers its streams, and this one may have gained some since.
    found = run.v3.new_variation().get(stream)
    if found is None:
        return {}, {}
    return found.metadata, dict(found.base.include_data_sources().items())


def table_of(node: Any, columns: list[str] | None = None) -> pd.DataFrame:
    """Return a table's rows. Its own `read` would send the catalogue's client to any active Dask cluster."""
    parts = [node.read_partition(at, columns) for at in range(node.structure().npartitions)]
    return cast(pd.DataFrame, pd.concat(parts, ignore_index=True))


def is_embedded(node: Any) -> bool:
    """Return whether a node's server runs in this process, so that its files are on this computer."""
    return bool(node.context.api_uri.host == "local-tiled-app")


def rows_of(array: Any) -> Rows:
    """Return the quickest way to an array's values."""
    return path_of(array.data_sources()[0].assets[0].data_uri) if is_embedded(array) else array


def list_array(
    stream: Any, name: str, path: Path, shape: Sequence[int], dtype: np.dtype[Any], dims: Sequence[str]
) -> None:
    """Make a node for an array on disk. `shape` starts with its rows, which `dims` leaves out."""
    structure = ArrayStructure(
        data_type=BuiltinDtype.from_numpy_dtype(dtype),
        shape=tuple(shape),
        chunks=((1,) * shape[0], *((size,) for size in shape[1:])),
        dims=("row", *dims),
    )
    source = DataSource(
        structure_family=StructureFamily.array,
        structure=structure,
        mimetype=MIMETYPE,
        management=Management.external,
        assets=[Asset(data_uri=uri_of(path), is_directory=True, parameter="data_uri")],
    )
    stream.new(StructureFamily.array, [source], key=name)


def list_maps(
    store: Folder, catalog: Any, uid: str, folder: Path, blocks: int, metadata: Mapping[str, Any]
) -> None:
    """Enter the maps in `folder` as a run whose primary stream has a row for each block.

    This makes the nodes that TiledWriter would, with one request for each map in place of four.
    """
    maps = describe_maps(folder) if blocks else {"attrs": {}, "data_vars": {}}
    variables = {_key(name): variable for name, variable in maps["data_vars"].items()}
    keys = {
        name: data_key("analysis", variable["dims"], variable["shape"], np.dtype(variable["dtype"]))
        for name, variable in variables.items()
    }
    documents: Any = compose_run(uid=uid, metadata={"provenance": maps["attrs"], **metadata})
    descriptor = documents.compose_descriptor(name="primary", data_keys=keys).descriptor_doc
    # As text, which keeps NaN and the order of the variables.
    descriptor["maps"] = json.dumps(maps, default=lambda path: None)
    with store.writing():
        specs = [Spec("BlueskyRun", version="3.0")]
        run = catalog.create_container(uid, metadata={"start": documents.start_doc}, specs=specs)
        specs = [Spec("BlueskyEventStream", version="3.0"), Spec("composite")]
        stream = run.create_container("primary", metadata=descriptor, specs=specs).base
    for name, own in variables.items():
        with store.writing():
            list_array(
                stream, name, own["path"], (blocks, *own["shape"]), np.dtype(own["dtype"]), own["dims"]
            )
    with store.writing():
        run.update_metadata({"stop": documents.compose_stop()}, drop_revision=True)


def listed_maps(run: Any) -> Any:
    """Return what `describe_maps` would, for a run that `list_maps` made."""
    descriptor, parts = parts_of(run, "primary")
    maps = json.loads(descriptor["maps"])
    for name, variable in maps["data_vars"].items():
        variable["path"] = rows_of(parts[_key(name)])
    return maps


def _key(name: str) -> str:
    # A data key cannot hold a dot or a slash.
    return re.sub(r"[./]", "_", name)
