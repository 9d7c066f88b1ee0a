"""Results as runs in the sibling catalogue, linked to their acquisition."""

import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from event_model import compose_run
from tiled.queries import Eq
from tiled.structures.array import ArrayStructure, BuiltinDtype
from tiled.structures.core import Spec, StructureFamily
from tiled.structures.data_source import Asset, DataSource, Management

from flimctl.store.arrays import MIMETYPE, data_key, uri_of
from flimctl.store.catalog import Store
from flimctl.store.maps import describe_maps


class Draft:
    """The folder of a result in the making. If its process dies, the store's next user deletes it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.uid = str(uuid.uuid4())
        self.folder: Path = store.folder.results / self.uid
        self._claim = store.folder.claim(self.uid)

    def publish(self, blocks: int, metadata: Mapping[str, Any]) -> None:
        """Enter the finished maps in the catalogue, as a run whose primary stream has a row for each block.

        This makes the nodes that TiledWriter would, with one request for each map in place of four.
        """
        maps = describe_maps(self.folder)
        # A data key cannot hold a dot or a slash.
        variables = {re.sub(r"[./]", "_", name): variable for name, variable in maps["data_vars"].items()}
        keys = {
            name: data_key("analysis", variable["dims"], variable["shape"], np.dtype(variable["dtype"]))
            for name, variable in variables.items()
        }
        documents: Any = compose_run(uid=self.uid, metadata={"provenance": maps["attrs"], **metadata})
        descriptor = documents.compose_descriptor(name="primary", data_keys=keys).descriptor_doc
        writing = self._store.folder.writing
        try:
            with writing():
                run = self._store.results.create_container(
                    self.uid,
                    metadata={"start": documents.start_doc},
                    specs=[Spec("BlueskyRun", version="3.0")],
                )
                specs = [Spec("BlueskyEventStream", version="3.0"), Spec("composite")]
                stream = run.create_container("primary", metadata=descriptor, specs=specs).base
            for name, variable in variables.items():
                with writing():
                    stream.new(StructureFamily.array, [_data_source(variable, blocks)], key=name)
            with writing():
                run.update_metadata({"stop": documents.compose_stop()}, drop_revision=True)
        except Exception:
            self._claim.abandon()
            raise
        self._claim.finish()

    def discard(self) -> None:
        """Delete what was written."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self._claim.finish()


def _data_source(variable: Mapping[str, Any], blocks: int) -> Any:
    structure = ArrayStructure(
        data_type=BuiltinDtype.from_numpy_dtype(np.dtype(variable["dtype"])),
        shape=(blocks, *variable["shape"]),
        chunks=((1,) * blocks, *((size,) for size in variable["shape"])),
        dims=("row", *variable["dims"]),
    )
    return DataSource(
        structure_family=StructureFamily.array,
        structure=structure,
        mimetype=MIMETYPE,
        management=Management.external,
        assets=[Asset(data_uri=uri_of(variable["path"]), is_directory=True, parameter="data_uri")],
    )


def find_result(store: Store, **wanted: object) -> Mapping[str, Any] | None:
    """Return the start document of the latest finished result that has these entries."""
    found = store.settled_results().search(Eq("stop.exit_status", "success"))
    for key, value in wanted.items():
        found = found.search(Eq(f"start.{key}", value))
    return next((run.metadata["start"] for run in found.values().tail(1)), None)
