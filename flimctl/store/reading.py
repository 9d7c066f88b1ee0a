"""From a run in the catalogue to its decays or photons."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.store.arrays import path_of
from flimctl.store.calibrations import in_force, is_calibration, named
from flimctl.store.layout import Layout
from flimctl.store.scans import Scans
from flimctl.store.source import Source
from flimctl.store.sweeps import Sweeps


def read_run(run: Any, calibrated: bool | str = True) -> Decays:
    """Return the stored images of a run, which may be unfinished, with one image to a Dask chunk."""
    return whole_run(*locate(run, calibrated))


def whole_run(source: Source, layout: Layout) -> Decays:
    """Return all images so far, lazily."""
    return source.lazy(layout.rows, layout.sizes(layout.rows), layout.coords(layout.rows))


def read_run_photons(run: Any, calibrated: bool | str = True) -> Photons:
    """Return the stored photons of a run, which may be unfinished."""
    source, layout = locate(run, calibrated)
    return source.photons(range(layout.rows), layout.sizes(layout.rows), layout.coords(layout.rows))


def source_in(
    start: Mapping[str, Any],
    descriptor: Mapping[str, Any],
    uri_of: Callable[[str], str],
    calibrated: bool | str = True,
) -> Source | None:
    """Return the first camera, or else TCSPC module, of a stream. `uri_of` finds an array by its data key.

    It has the calibration that was in force when the run began, none, or the one whose uid is `calibrated`.
    """
    for kind in (Sweeps, Scans):
        for _, configuration in sorted(descriptor.get("configuration", {}).items()):
            recorded = configuration["data"]
            for key in recorded:
                name = key.removesuffix(f"_{kind.known_by}")
                if name != key and (array := f"{name}_{kind.array}") in descriptor["data_keys"]:
                    settings = {key.removeprefix(f"{name}_"): value for key, value in recorded.items()}
                    path, shape = path_of(uri_of(array)), tuple(descriptor["data_keys"][array]["shape"])
                    source = kind(start["uid"], name, settings, path, shape)
                    if isinstance(calibrated, str):
                        return replace(source, calibration=named(path.parent, calibrated, source.state))
                    if calibrated and not is_calibration(start):
                        return replace(source, calibration=in_force(path.parent, source.state, start["time"]))
                    return source
    return None


def locate(run: Any, calibrated: bool | str = True) -> tuple[Source, Layout]:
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
            start, stream.metadata, lambda key: parts[key].data_sources()[0].assets[0].data_uri, calibrated
        )
    if source:
        for event in parts["internal"].read().to_dict("records"):
            source.add(event, layout)
    if source is None or not layout.rows:
        raise InputError(
            f"Run {start['uid'][:8]} holds no completed gate sweep or scanned line. Choose another run."
        )
    return source, layout
