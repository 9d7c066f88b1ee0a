"""Checks of cameras and TCSPC modules, under a RunEngine and the ordinary plans."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky.plan_stubs import trigger
from bluesky.plans import count
from bluesky.preprocessors import plan_mutator, stage_wrapper
from bluesky.utils import Msg, RunEngineInterrupted
from event_model import DocumentNames, schema_validators

from flimctl.errors import InputError
from flimctl.hardware.camera import CameraBase
from flimctl.hardware.tcspc import TcspcBase
from flimctl.model.devices import Sweep
from flimctl.plans import gate_sweep, raster_scan
from flimctl.session import run_engine
from flimctl.store.arrays import open_rows, path_of
from flimctl.testing.requiring import Lit, refused, require

type Documents = list[tuple[str, Any]]


def keeps_to_possible_sweeps(camera: CameraBase, lit: Lit) -> None:
    sweep = camera.achievable(camera.sweep)
    require(camera.achievable(sweep) == sweep, "it changes a sweep that it has returned")
    late = Sweep((2 * camera.period_ns,), sweep.exposures_s[:1])
    refused(lambda: camera.achievable(late), "a gate after the laser's period", InputError)


def keeps_to_possible_rasters(module: TcspcBase, lit: Lit) -> None:
    raster = module.achievable(module.raster)
    require(module.achievable(raster) == raster, "it changes a raster that it has returned")
    far = replace(raster, center_um=(0, module.scanner.settings.field_um))
    refused(lambda: module.achievable(far), "a scan beyond its scanner's field", InputError)


def stores_what_it_describes(detector: Any, lit: Lit) -> None:
    with _recording() as (engine, documents):
        engine(_plan(detector))
    require(not lit(), "there is light after a plan")
    require(_images(detector, documents) == 2, "two repeats do not give two images")
    for name, document in documents:
        schema_validators[DocumentNames[name]].validate(document)
    keys = {key: entry for one in _named(documents, "descriptor") for key, entry in one["data_keys"].items()}
    for resource in _named(documents, "stream_resource"):
        array, entry = open_rows(path_of(resource["uri"])), keys[resource["data_key"]]
        data = _named(documents, "stream_datum")
        rows = max(datum["indices"]["stop"] for datum in data if datum["stream_resource"] == resource["uid"])
        stored, described = (array.shape, array.dtype.str), ((rows, *entry["shape"]), entry["dtype_numpy"])
        require(stored == described, f"it stores {stored}, but describes {described}")
        require(np.any(array[rows - 1]), f"the last row of {resource['data_key']} is empty")


def stays_dark_without_its_laser(detector: Any, lit: Lit) -> None:
    seen = []
    with _recording() as (engine, documents):
        engine.msg_hook = lambda message: seen.append(lit())
        engine(count([detector]))
    require(not any(seen), "there is light in a plan that leaves out the laser")
    require(_images(detector, documents) == 1, "it gives no dark image")


def retakes_what_a_pause_interrupts(detector: Any, lit: Lit) -> None:
    with _recording() as (engine, documents):
        _run_until_paused(engine, detector, lit)
        engine.resume()
    require(not lit(), "there is light after a resumed plan")
    require(_images(detector, documents) == 2, "two repeats do not give two images")


def works_after_an_abort_and_a_halt(detector: Any, lit: Lit) -> None:
    with _recording() as (engine, documents):
        for ending in (engine.abort, engine.halt):
            _run_until_paused(engine, detector, lit)
            ending()
            require(not lit(), f"there is light after {ending.__name__}()")
        documents.clear()
        engine(_plan(detector))
    require(_images(detector, documents) == 2, "two repeats do not give two images")


def takes_a_snapshot(detector: Any, lit: Lit) -> None:
    with _recording() as (engine, _):
        engine(stage_wrapper(iter(trigger(detector.snapshot, wait=True)), [detector, detector.laser]))
    require(not lit(), "there is light after a snapshot")
    require(np.ndim(detector.snapshot.image) == 2 and detector.snapshot.image.any(), "its snapshot is empty")


IN_PLANS = [
    takes_a_snapshot,
    stores_what_it_describes,
    stays_dark_without_its_laser,
    retakes_what_a_pause_interrupts,
    works_after_an_abort_and_a_halt,
]


@contextlib.contextmanager
def _recording() -> Iterator[tuple[Any, Documents]]:
    documents: Documents = []
    with run_engine() as engine:
        engine.subscribe(lambda name, document: documents.append((name, document)))
        yield engine, documents


def _named(documents: Documents, wanted: str) -> list[Any]:
    return [document for name, document in documents if name == wanted]


def _images(detector: Any, documents: Documents) -> int:
    return sum(event["data"].get(f"{detector.name}_last", True) for event in _named(documents, "event"))


def _plan(detector: Any) -> Any:
    if isinstance(detector, CameraBase):
        sweep = detector.sweep
        return gate_sweep(
            detector, detector.laser, delays_ns=sweep.delays_ns, exposure_s=sweep.exposures_s, repeats=2
        )
    raster = {name: getattr(detector.raster, name) for name in ("shape", "dwell_s", "frames", "pixel_um")}
    return raster_scan(detector.scanner, detector, detector.laser, **raster, repeats=2)


def _run_until_paused(engine: Any, detector: Any, lit: Lit) -> None:
    """Run a plan, and pause it just after its first exposure has begun."""
    pauses = [Msg("pause")]

    def pause_once(message: Msg) -> tuple[None, Any]:
        begins = message.command in ("trigger", "kickoff") and pauses
        return None, (pause for pause in [pauses.pop()]) if begins else None

    with contextlib.suppress(RunEngineInterrupted):
        engine(plan_mutator(iter(_plan(detector)), pause_once))
    require(not lit(), "there is light during a pause")
