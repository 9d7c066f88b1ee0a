"""The live view, as a Bluesky callback."""

import logging
import os
import time
from typing import Any, Self

from flimctl.analysis.blocks import Blocks
from flimctl.analysis.discovery import AnalysisLike, configure
from flimctl.errors import InputError, suggest
from flimctl.model.wells import wells_of
from flimctl.plots.layers import check_limits
from flimctl.store.calibrations import is_calibration
from flimctl.store.following import Following
from flimctl.store.layout import Layout
from flimctl.store.source import Source
from flimctl.viewing.lifetimes import Image, Lifetimes, Run
from flimctl.viewing.screen import Screen

logger = logging.getLogger(__name__)

# Cores share their caches and often their units, so a low priority alone still slows a run.
_REST = 1.5


class LiveView:
    """Shows each run's lifetime map, histogram, phasor plot and count rate. Subscribe it to a RunEngine.

    It appears in a notebook's cell, or else in a window. Another process draws it, and skips the images
    that it has no time for, but never a position of a mosaic or a plate.

    Parameters
    ----------
    analysis, **settings
        As for `analyze`. Unless ``binning`` is given, images are binned to suit the screen and their photons.
    variable, limits
        As for `plots.lifetime_map`.
    channel
        A preset's name or a detector's number. By default the run's first.
    file
        A PNG file to keep up to date, in place of the window.
    """

    def __init__(
        self,
        analysis: AnalysisLike = "lsq",
        /,
        *,
        variable: str | None = None,
        limits: tuple[float, float] | None = None,
        channel: str | int | None = None,
        file: str | os.PathLike[str] | None = None,
        **settings: object,
    ) -> None:
        check_limits(limits)
        live = configure(analysis, **settings).for_live_runs()
        self._screen = Screen(Lifetimes(live, variable, limits, channel), file, rest=_REST)
        self._channel, self._following = channel, Following(self._offer)
        self._run: Run | None = None
        self._uids: set[str] = set()
        self._is_following = self._closed = False

    @property
    def png(self) -> bytes | None:
        """The latest picture."""
        return self._screen.png

    @property
    def shown(self) -> int:
        """The number of images that were drawn."""
        return self._screen.shown

    @property
    def dropped(self) -> int:
        """The number of images that a newer one replaced before their turn."""
        return self._screen.dropped

    def __call__(self, name: str, document: Any) -> None:
        try:
            if name == "start":
                self._is_following = not (self._closed or is_calibration(document))
            if self._is_following:
                self._following(name, document)
                if name == "start":
                    self._begin(document, self._following.layout)
        except Exception as error:
            self._is_following = False
            logger.warning("The run goes on without its live view: %s", error)

    def wait(self) -> None:
        """Wait until the view has started, and has drawn the latest image."""
        self._screen.wait()

    def close(self) -> None:
        """End the view at once."""
        self._closed, self._is_following = True, False
        self._screen.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        try:
            if kind is None:
                self.wait()
        finally:
            self.close()

    def _begin(self, start: Any, layout: Layout) -> None:
        stated = start.get("flimctl_layout", {})
        labels = stated.get("labels", {})
        channels = labels.get("channel", [])
        if channels and self._channel not in (None, *channels):
            raise InputError(f"It has no channel {self._channel!r}. {suggest(str(self._channel), channels)}")
        self._preset = channels.index(self._channel) if self._channel in channels else 0
        self._images = start.get("num_points")
        # After a fault, a protocol goes on as a new run in the same picture.
        is_same = self._run and layout.continues in self._uids
        self._uids = {start["uid"], *(self._uids if is_same else ())}
        if is_same:
            return
        positions = len(labels.get("position", ())) or (start.get("num_points") or 1)
        sample = start.get("sample")
        self._run = Run(
            start["uid"],
            sample if isinstance(sample, str) else f"Run {start['uid'][:8]}",
            positions if "position" in layout.dims else 1,
            wells_of(stated.get("coords", {}).get("well", ())),
        )
        self._began = time.monotonic()
        self._screen.begin()

    def _offer(self, source: Source, layout: Layout, ended: bool) -> None:
        rows, run, time_s = layout.rows, self._run, time.monotonic() - self._began
        place = layout.place(rows - 1)
        if ended or not run or place.get("channel", 0) != self._preset:
            return
        total = f" of {self._images + layout.kept}" if self._images else ""

        def image() -> Image:
            block = Blocks(layout, ()).block(source, rows - 1, rows)
            return Image(run, block, place.get("position", 0), time_s, f"image {rows}{total}")

        self._screen.offer(place.get("position"), image)
