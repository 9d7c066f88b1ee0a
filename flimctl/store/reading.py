"""From a run in the catalogue to its decays or photons."""

from collections.abc import Callable, Mapping
from typing import Any

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.store.arrays import path_of
from flimctl.store.layout import Layout
from flimctl.store.scans import Scans
from flimctl.store.source import Source
from flimctl.store.sweeps import Sweeps


def read_run(run: Any) -> Decays:
    """Return the stored images of a run, which may be unfinished, with one image to a Dask chunk."""
    source, layout = locate(run)
    return source.lazy(layout.rows, layout.sizes(layout.rows), layout.coords(layout.rows))


def read_run_photons(run: Any) -> Photons:
    """Return the stored photons of a run, which may be unfinished."""
    source, layout = locate(run)
    return source.photons(range(layout.rows), layout.sizes(layout.rows), layout.coords(layout.rows))


def source_in(uid: str, descriptor: Mapping[str, Any], uri_of: Callable[[str], str]) -> Source | None:
    """Return the first camera, or else TCSPC module, of a stream. `uri_of` finds an array by its data key."""
    for kind in (Sweeps, Scans):
        for _, configuration in sorted(descriptor.get("configuration", {}).items()):
            recorded = configuration["data"]
            for key in recorded:
                name = key.removesuffix(f"_{kind.known_by}")
                if name != key and (array := f"{name}_{kind.array}") in descriptor["data_keys"]:
                    settings = {key.removeprefix(f"{name}_"): value for key, value in recorded.items()}
                    return kind(uid, name, settings, path_of(uri_of(array)))
    return None


def locate(run: Any) -> tuple[Source, Layout]:
    """Return where a run's images are, and the layout of those that are stored."""
    if not hasattr(run, "v3") or "start" not in run.metadata:
        raise InputError(
            f"Cannot read a {type(run).__name__}. Give a file's path or one run, such as db[-1]; "
            "wrap an array in flimctl.Decays."
        )
    start = run.metadata["start"]
    # Not run.primary: a run remembers its streams, and this one may have gained some since.
    stream = run.v3.new_variation().get("primary")
    parts = {} if stream is None else dict(stream.base.include_data_sources().items())
    source, layout = None, Layout(start)
    # An event follows its datum, so every row that has one is complete.
    if "internal" in parts:
        source = source_in(
            start["uid"], stream.metadata, lambda key: parts[key].data_sources()[0].assets[0].data_uri
        )
    if source:
        for event in parts["internal"].read().to_dict("records"):
            source.add(event, layout)
    if source is None or not layout.rows:
        raise InputError(
            f"Run {start['uid'][:8]} holds no completed gate sweep or scanned line. Choose another run."
        )
    return source, layout
