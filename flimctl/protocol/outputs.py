"""What a protocol leaves in its folder. Each part that fails costs only itself."""

import contextlib
import logging
import statistics
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

import flimctl
from flimctl.analysis.lane import recipe
from flimctl.analysis.pixelwise import PixelAnalysis
from flimctl.errors import FlimctlError, FlimctlWarning, InputError
from flimctl.io.atomic import writing
from flimctl.io.export import export
from flimctl.progress import progress_bar
from flimctl.protocol.itinerary import Itinerary
from flimctl.protocol.tables import labelled, region_rows, well_sums, well_table
from flimctl.store.reading import locate, whole_run
from flimctl.store.records import files_of
from flimctl.store.results import find_result

if TYPE_CHECKING:
    from flimctl.protocol.execution import Outcome
    from flimctl.session import Session

logger = logging.getLogger(__name__)


class Outputs:
    """Writes the tables, pictures and exports of the images so far, and completes `outcome`.

    Attributes
    ----------
    proportional_s
        The part of its time that grows with the number of images.
    stored, exported, pictures
        What lies in the store for this run; the files that grow with it; and the others.
    """

    def __init__(self, session: Session, itinerary: Itinerary, outcome: Outcome) -> None:
        self._session, self._itinerary, self._outcome = session, itinerary, outcome
        self._protocol = itinerary.protocol
        self._warned: set[str] = set()
        self.proportional_s = 0.0
        self.stored: list[Path] = []
        self.exported: list[Path] = []
        self.pictures: list[Path] = []

    def write(self) -> None:
        """Wait for the analyses, compute what they lack, and write everything."""
        self._outcome.missing = self._outcome.images
        if self._outcome.run:
            with self._attempting("Reading the images"):
                self._write(self._outcome.run)

    def _write(self, uid: str) -> None:
        store = self._session.store
        self._run = run = store.acquisitions[uid]
        source, layout = locate(run)
        self._outcome.missing -= len(source.images) - layout.growing
        self.stored += set(files_of(run))
        # The regions first: they need no maps, for which the workers may need more time.
        with self._attempting("The tables of regions"):
            self._regions(whole_run(source, layout))
        for label, analysis in self._protocol.analyses.items():
            with contextlib.suppress(InputError):
                self._session.unsubscribe(label)
            with self._attempting(f"The analysis {label}"):
                maps = self._session.results(run, analysis)
                if found := find_result(store, derived_from=source.uid, recipe=recipe(analysis)):
                    self.stored.append(store.folder.results / found.start["uid"])
                self._of_maps(label, maps)

    @contextlib.contextmanager
    def _attempting(self, what: str) -> Iterator[None]:
        try:
            with warnings.catch_warnings(record=True, action="always", category=FlimctlWarning) as caught:
                yield
        except Exception as error:
            self._outcome.problems.append(
                f"{what} failed: {error if isinstance(error, FlimctlError) else repr(error)}"
            )
            logger.error("%s", self._outcome.problems[-1])
        if caught and what not in self._warned:
            self._warned.add(what)
            logger.warning("%s: %s", what, caught[0].message)

    def _timed[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield each image's item, and count the usual time of one: the first also loads libraries."""
        times_s, began = [], time.monotonic()
        for item in progress_bar("Tables", self._itinerary.images, "image", iterable=items):
            yield item
            times_s.append(time.monotonic() - began)
            began = time.monotonic()
        self.proportional_s += statistics.median(times_s or [0]) * len(times_s)

    def _export(self, thing: pd.DataFrame | xr.Dataset, name: str) -> None:
        export(thing, self._outcome.out / name, overwrite=True)
        self.exported.append(self._outcome.out / name)
        logger.info("Wrote %s.", name)

    def _regions(self, data: flimctl.Decays) -> None:
        analyses = {
            label: own for label, own in self._protocol.analyses.items() if isinstance(own, PixelAnalysis)
        }
        tables: dict[str, list[pd.DataFrame]] = {label: [] for label in analyses}
        for keys, image, labels in self._timed(
            labelled(self._itinerary, data) if self._protocol.regions and analyses else ()
        ):
            for label in list(tables) if labels.any() else ():
                with self._attempting(f"The regions of {label}"):
                    # It is put back only if this image succeeds too.
                    rows = tables.pop(label)
                    rows.append(region_rows(self._itinerary, analyses[label], keys, image, labels))
                    tables[label] = rows
        for label, rows in tables.items():
            if rows:
                self._export(pd.concat(rows, ignore_index=True), f"{label}-regions.csv")

    def _of_maps(self, label: str, maps: xr.Dataset) -> None:
        from flimctl.plots import plate_map

        table = well_table(self._itinerary, self._timed(well_sums(self._itinerary, maps)))
        self._export(table, f"{label}-{'wells' if 'well' in table else 'positions'}.csv")
        shown = next((name for name in (*_SHOWN, *table) if f"{name}_spread" in table), None)
        if shown and (shape := self._protocol.sequence.plate_shape):
            # The last time point, and every channel; the planes of a stack are averaged.
            last = table[table["time_point"] == table["time_point"].max()] if "time_point" in table else table
            for channel, own in last.groupby("channel") if "channel" in last else [("", last)]:
                wells = own.groupby("well", as_index=False)[[shown]].mean()
                named = f"{shown} (ns)" if shown.startswith("tau") else shown
                title = ", ".join(filter(None, (self._protocol.sample, label, str(channel))))
                part = "".join(letter if letter.isalnum() else "-" for letter in str(channel))
                self.pictures.append(self._outcome.out / f"{label}-plate{f'-{part}' * bool(part)}.png")
                with writing(self.pictures[-1], overwrite=True) as draft:
                    plate_map(wells.rename(columns={shown: named}), named, shape=shape, title=title).savefig(
                        draft, dpi=110
                    )
        for suffix in self._protocol.exports:
            with self._attempting(f"The export {label}.{suffix}"):
                if suffix == "html":
                    self.pictures.append(self._outcome.out / f"{label}.html")
                    flimctl.report(self._run, self.pictures[-1], maps=maps, overwrite=True)
                else:
                    began = time.monotonic()
                    self._export(maps, f"{label}.{suffix}")
                    self.proportional_s += time.monotonic() - began


_SHOWN = ("tau", "tau_amplitude", "tau_phase")
