"""Learning where a run's images are from its documents alone, while it goes on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from event_model import DocumentRouter

from flimctl.model.decays import Decays
from flimctl.store.arrays import path_of
from flimctl.store.calibrations import records
from flimctl.store.layout import Layout
from flimctl.store.reading import source_in, whole_run, with_calibration
from flimctl.store.source import Source

type Images = tuple[Source, Layout]


class Following(DocumentRouter):
    """A callback that follows the latest run, and tells `on_change` its source, its layout and if it ended.

    `earlier` finds the images of the run that this one continues, by its uid.

    Attributes
    ----------
    source
        None until the run has an image.
    """

    def __init__(
        self,
        on_change: Callable[[Source, Layout, bool], object] = lambda *_: None,
        earlier: Callable[[str], Images | None] = lambda uid: None,
    ) -> None:
        super().__init__()
        self._on_change, self._find_earlier = on_change, earlier
        self.source: Source | None = None

    def decays(self) -> Decays:
        """Return the images so far, lazily."""
        assert self.source
        return whole_run(self.source, self.layout)

    def start(self, doc: Any) -> None:
        self.start_document, self.layout, self.source = doc, Layout(doc), None
        self._descriptors: dict[str, Any] = {}
        self._paths: dict[str, Path] = {}
        self._earlier = self._find_earlier(self.layout.continues) if self.layout.continues else None
        if self._earlier:
            self.layout.follow(self._earlier[1])

    def descriptor(self, doc: Any) -> None:
        if doc["name"] == "primary":
            self._descriptors[doc["uid"]] = doc

    def stream_resource(self, doc: Any) -> None:
        self._paths[doc["data_key"]] = path_of(doc["uri"])

    def event(self, doc: Any) -> Any:
        if descriptor := self._descriptors.get(doc["descriptor"]):
            self.source = self.source or self._first(descriptor)
            if self.source:
                self.source.add(doc["data"], self.layout)
                self._on_change(self.source, self.layout, False)

    def _first(self, descriptor: Any) -> Source | None:
        source = source_in(self.start_document["uid"], descriptor, self._paths.__getitem__)
        if source and self._earlier:
            return source.after(self._earlier[0], self.layout.kept)
        return source and with_calibration(source, self.start_document, records(Path(source.path).parent))

    def stop(self, doc: Any) -> None:
        # After a fault, another run takes over the images of a protocol.
        if self.source and not (doc["exit_status"] == "fail" and self.layout.resumable):
            self._on_change(self.source, self.layout, True)
