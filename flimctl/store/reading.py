"""From a run in the catalogue to its decays."""

from typing import Any

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.store.arrays import path_of
from flimctl.store.layout import Layout
from flimctl.store.sweeps import Sweeps, camera_in


def read_run(run: Any) -> Decays:
    """Return the completed sweeps of a run, which may be unfinished, with one sweep to a Dask chunk."""
    sweeps, layout = locate(run)
    return sweeps.lazy(layout.rows, layout.sizes(layout.rows), layout.coords(layout.rows))


def locate(run: Any) -> tuple[Sweeps, Layout]:
    """Return where a run's sweeps are, and the layout of those that are complete."""
    if not hasattr(run, "v3") or "start" not in run.metadata:
        raise InputError(
            f"Cannot read a {type(run).__name__}. Give a file's path or one run, such as db[-1]; "
            "wrap an array in flimctl.Decays."
        )
    start = run.metadata["start"]
    # Not run.primary: a run remembers its streams, and this one may have gained some since.
    stream = run.v3.new_variation().get("primary")
    camera = None if stream is None else camera_in(stream.metadata)
    parts = {} if camera is None else dict(stream.base.include_data_sources().items())
    layout = Layout(start)
    if camera and "internal" in parts:
        # An event follows its datum, so every row that has one is complete.
        for event in parts["internal"].read().to_dict("records"):
            layout.add(event[f"{camera}_started"], event)
    if camera is None or not layout.rows:
        raise InputError(f"Run {start['uid'][:8]} holds no completed gate sweep. Choose another run.")
    (asset,) = parts[f"{camera}_counts"].data_sources()[0].assets
    return Sweeps.of(start["uid"], stream.metadata, camera, path_of(asset.data_uri)), layout
