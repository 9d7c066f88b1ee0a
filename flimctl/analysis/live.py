"""Analyses that follow acquisitions, and finding or making their results."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr
from event_model import RunRouter

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.analysis.blocks import Blocks
from flimctl.analysis.checking import is_kept_apart, naming
from flimctl.analysis.discovery import AnalysisLike, configure, identity, installed_analyses
from flimctl.analysis.lane import Lane, OnMaps, recipe
from flimctl.errors import FlimctlWarning, InputError, suggest
from flimctl.isolation import MAX_TIMEOUT_S, time_limit_s
from flimctl.store.calibrations import is_calibration
from flimctl.store.catalog import Store
from flimctl.store.following import Following
from flimctl.store.layout import Layout
from flimctl.store.nodes import ORIGIN_KEY, listed_maps
from flimctl.store.reading import images_of, locate, whole_run
from flimctl.store.results import find_result
from flimctl.store.runs import Catalogues
from flimctl.store.source import Source

logger = logging.getLogger(__name__)


def results(run: Any, analysis: AnalysisLike = "lsq", /, **settings: object) -> xr.Dataset:
    """Return the maps of a stored run, Dask-backed, as `Session.results` does but with no instrument.

    Maps that the store lacks are computed, and are stored if it can be written.
    """
    store = Catalogues.of(run)
    maps = Analyses(store, MAX_TIMEOUT_S).results(run, analysis, settings)
    if "warning" in maps.attrs:
        warnings.warn(maps.attrs["warning"], FlimctlWarning, stacklevel=2)
    return maps


class Analyses:
    """The subscriptions of one store. Call it with each document."""

    def __init__(self, store: Catalogues, timeout_s: float) -> None:
        self._store = store
        self._timeout_s = timeout_s
        self._subscribed: dict[str, Lane] = {}
        self._router = RunRouter([self._followers])

    def _followers(self, name: str, start: Any) -> tuple[list[Any], list[Any]]:
        following = Following(self._offer, lambda uid: images_of(self._store.acquisitions[uid]))
        return [following] if not is_calibration(start) else [], []

    def _offer(self, source: Source, layout: Layout, ended: bool) -> None:
        for lane in list(self._subscribed.values()):
            lane.offer(source, layout, ended=ended)

    def __call__(self, name: str, document: Any) -> None:
        try:
            self._router(name, document)
        except Exception:
            logger.exception("Live analysis could not follow the run, which goes on without it.")

    def subscribe(self, analysis: Analysis, label: str | None, on_maps: OnMaps | None) -> Lane:
        """Start a worker that follows every run from now on."""
        label = label or identity(type(analysis))[0]
        if label in self._subscribed:
            raise InputError(f"{label!r} is already subscribed. Unsubscribe it, or give this one a label=.")
        assert isinstance(self._store, Store)
        lane = Lane(self._store, analysis, timeout_s=self._timeout_s, label=label, on_maps=on_maps, live=True)
        self._subscribed[label] = lane
        return lane

    def unsubscribe(self, label: str, *, finish: bool) -> None:
        """End a subscription's worker: with `finish`, once it has done what it was offered."""
        if label not in self._subscribed:
            raise InputError(f"{label!r} is not subscribed. {suggest(label, self._subscribed)}")
        lane = self._subscribed.pop(label)
        _finish(lane) if finish else lane.cancel()

    def results(self, run: Any, wanted: AnalysisLike, settings: Mapping[str, object]) -> xr.Dataset:
        """Return the maps of `run`: from a subscription, from the store, or newly made."""
        uid = run.metadata["start"]["uid"]
        label = wanted if isinstance(wanted, str) and not settings else None
        if label in self._subscribed:
            analysis = self._subscribed[label].analysis
        elif label and (maps := self._stored(run, label=label)) is not None:
            return maps
        elif isinstance(wanted, str) and wanted in self._subscribed and wanted not in installed_analyses():
            analysis = configure(self._subscribed[wanted].analysis, **settings)
        else:
            analysis = configure(wanted, **settings)
        for lane in list(self._subscribed.values()):
            alike = type(lane.analysis) is type(analysis) and recipe(lane.analysis) == recipe(analysis)
            if alike and (maps := lane.wait(uid)) is not None:
                return maps
        # A class from a script has no version, so its stored results may come from other code.
        versioned = identity(type(analysis))[1] != "unknown"
        if versioned and (maps := self._stored(run, recipe=recipe(analysis))) is not None:
            return maps
        return self._computed(run, analysis, label if label in self._subscribed else None)

    def _stored(self, run: Any, **wanted: object) -> xr.Dataset | None:
        found = find_result(self._store, derived_from=run.metadata["start"]["uid"], **wanted)
        if found is None:
            return None
        start, (_, layout) = found.start, locate(run, calibrated=False)
        if start["events"] != layout.events:
            return None
        maps = Blocks(layout, start["whole_dims"]).assemble(listed_maps(found), layout.rows)
        return maps.assign_attrs(warning=start["warning"]) if start["warning"] else maps

    def _computed(self, run: Any, analysis: Analysis, label: str | None) -> xr.Dataset:
        source, layout = locate(run)
        # Workers read files, and a run that came from elsewhere has its calibration in the catalogue.
        if not (isinstance(self._store, Store) and self._store.writable) or ORIGIN_KEY in run.metadata:
            return apply(analysis, whole_run(source, layout))
        timeout_s = min(self._timeout_s, time_limit_s()) if is_kept_apart(analysis) else self._timeout_s
        lane = Lane(self._store, analysis, timeout_s=timeout_s, label=label)
        lane.offer(source, layout, ended=True)
        _finish(lane)
        maps = lane.wait(source.uid)
        assert maps is not None
        return maps

    def finish(self) -> None:
        """Complete every pending result."""
        for lane in self._subscribed.values():
            lane.finish()

    def cancel(self) -> None:
        """End every worker."""
        while self._subscribed:
            self._subscribed.popitem()[1].cancel()


def _finish(lane: Lane) -> None:
    try:
        with naming(lane.analysis):
            lane.finish()
    finally:
        lane.cancel()
