"""Learning where a run's images are from its documents alone, while it goes on."""

from collections.abc import Callable
from typing import Any

from event_model import DocumentRouter

from flimctl.model.decays import Decays
from flimctl.store.layout import Layout
from flimctl.store.reading import source_in, whole_run
from flimctl.store.source import Source


class Following(DocumentRouter):
    """A callback that follows the latest run, and tells `on_change` its source, its layout and if it ended.

    Attributes
    ----------
    source
        None until the run has an image.
    """

    def __init__(self, on_change: Callable[[Source, Layout, bool], object] = lambda *_: None) -> None:
        super().__init__()
        self._on_change = on_change
        self.source: Source | None = None

    def decays(self) -> Decays:
        """Return the images so far, lazily."""
        assert self.source
        return whole_run(self.source, self._layout)

    def start(self, doc: Any) -> None:
        self.start_document, self._layout, self.source = doc, Layout(doc), None
        self._descriptors: dict[str, Any] = {}
        self._uris: dict[str, str] = {}

    def descriptor(self, doc: Any) -> None:
        if doc["name"] == "primary":
            self._descriptors[doc["uid"]] = doc

    def stream_resource(self, doc: Any) -> None:
        self._uris[doc["data_key"]] = doc["uri"]

    def event(self, doc: Any) -> Any:
        if descriptor := self._descriptors.get(doc["descriptor"]):
            self.source = self.source or source_in(self.start_document, descriptor, self._uris.__getitem__)
            if self.source:
                self.source.add(doc["data"], self._layout)
                self._on_change(self.source, self._layout, False)

    def stop(self, doc: Any) -> None:
        if self.source:
            self._on_change(self.source, self._layout, True)
