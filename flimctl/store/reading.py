"""From a run in the catalogue to its decays or photons."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flimctl.errors import InputError
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.store.arrays import Rows, is_own
from flimctl.store.calibrations import Record, in_force, is_calibration, listed_records, named, records
from flimctl.store.layout import Layout
from flimctl.store.nodes import ORIGIN_KEY, is_embedded, parts_of, rows_of, table_of
from flimctl.store.parts import RECORDS, records_path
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


def source_in(uid: str, descriptor: Mapping[str, Any], find: Callable[[str], Rows]) -> Source | None:
    """Return the first camera, or else TCSPC module, of a stream. `find` locates an array by its data key."""
    for kind in (Sweeps, Scans):
        for _, configuration in sorted(descriptor.get("configuration", {}).items()):
            recorded = configuration["data"]
            for key in recorded:
                name = key.removesuffix(f"_{kind.known_by}")
                if name != key and (array := f"{name}_{kind.array}") in descriptor["data_keys"]:
                    settings = {key.removeprefix(f"{name}_"): value for key, value in recorded.items()}
                    place = find(array)
                    if kind is Scans:
                        place = records_path(place) if is_own(place) else find(f"{name}_t3")
                    return kind(uid, name, settings, place, tuple(descriptor["data_keys"][array]["shape"]))
    return None


def state_of(detector: Any) -> dict[str, Any]:
    """Return the `Source.state` that a run of a detector would have now."""
    recorded = {key: reading["value"] for key, reading in detector.read_configuration().items()}
    descriptor = {"configuration": {detector.name: {"data": recorded}}, "data_keys": detector.describe()}
    source = source_in("", descriptor, Path)
    assert source
    return source.state


def with_calibration(
    source: Source, start: Mapping[str, Any], known: Iterable[Record], calibrated: bool | str = True
) -> Source:
    """Give a source the calibration in force when its run began, none, or that whose uid is `calibrated`."""
    if isinstance(calibrated, str):
        return replace(source, calibration=named(known, calibrated, source.state))
    if calibrated and not is_calibration(start):
        return replace(source, calibration=in_force(known, source.state, start["time"]))
    return source


def locate(run: Any, calibrated: bool | str = True) -> tuple[Source, Layout]:
    """Return where a run's images are, and the layout of those that are stored."""
    if not hasattr(run, "v3") or "start" not in run.metadata:
        raise InputError(
            f"Cannot read a {type(run).__name__}. Give a file's path or one run, such as db[-1]; "
            "wrap an array in flimctl.Decays."
        )
    if not (found := images_of(run, calibrated)):
        raise InputError(
            f"Run {run.start['uid'][:8]} holds no completed gate sweep or scanned line. Choose another run."
        )
    return found


def images_of(run: Any, calibrated: bool | str = True) -> tuple[Source, Layout] | None:
    """Return what `locate` does, or None for a run without images."""
    chain = [(run, Layout(run.metadata["start"]))]
    while uid := chain[-1][1].continues:
        if (earlier := run.parent.get(uid)) is None:
            raise InputError(f"Run {run.start['uid'][:8]} continues {uid[:8]}, which the store lacks.")
        chain.append((earlier, Layout(earlier.metadata["start"])))
    found = None
    for own, layout in reversed(chain):
        source, events = _stored(own)
        if found:
            layout.follow(found[1])
            source = (source or replace(found[0], uid=own.start["uid"])).after(found[0], layout.kept)
        elif source:
            source = with_calibration(source, own.start, _calibrations(own, source), calibrated)
        if source:
            for event in events:
                source.add(event, layout)
            found = (source, layout) if source.images else None
    return found


def _stored(run: Any) -> tuple[Source | None, list[Any]]:
    """Return a run's detector with no images yet, and its events."""
    descriptor, parts = parts_of(run, "primary")

    def find(key: str) -> Rows:
        if (array := parts[key] if key in parts else parts_of(run, RECORDS)[1].get(key)) is None:
            raise InputError(f"The server lists the photons of run {run.start['uid'][:8]} once it has ended.")
        return rows_of(array)

    # An event follows its datum, so every row that has one is complete.
    events = table_of(parts["internal"]).to_dict("records") if "internal" in parts else []
    if events and not is_embedded(run):
        # A server's array ends where it did when its node was fetched.
        parts = parts_of(run, "primary")[1]
    return (source_in(run.start["uid"], descriptor, find) if events else None), events


def _calibrations(run: Any, source: Source) -> Iterator[Record]:
    origin = run.metadata.get(ORIGIN_KEY)
    if isinstance(source.path, Path) and not origin:
        yield from records(source.path.parent)
    else:
        listed = run.parent.parent["calibrations"].values()
        yield from listed_records(own for own in listed if own.metadata.get(ORIGIN_KEY) == origin)
