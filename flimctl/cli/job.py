"""One source of ``flimctl analyze``, from reading it to its files. It runs here or on a cluster's worker."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xarray as xr

from flimctl.analysis.apply import apply
from flimctl.analysis.base import Analysis
from flimctl.cli.ledger import Entry
from flimctl.cli.summary import summary
from flimctl.io.atomic import writing
from flimctl.io.export import export
from flimctl.io.read import read
from flimctl.model.cutting import memory_limit_bytes, thinned
from flimctl.model.decays import Decays

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_PIXELS = 1 << 21
# A worker may have several threads, and Matplotlib's fonts are shared.
_drawing = threading.Lock()


@dataclass(frozen=True)
class Job:
    """A file or a run's lazy decays, what to do with it, and the `stem` of the files to write."""

    source: Path | Decays
    keywords: dict[str, Any]
    analysis: Analysis
    regions: Path | str | None
    title: str
    stem: Path
    entry: Entry

    def here(self) -> Iterator[str]:
        """Do the work, and yield the lines to print."""
        return self._lines(read(self.source, **self.keywords))

    def on_worker(self) -> list[str] | None:
        """Do the work and return the lines, unless the data has pieces for all workers to share."""
        data = read(self.source, **self.keywords)
        if data.counts.chunks is not None and data.counts.data.npartitions > 1:
            return None
        return list(self._lines(data.load()))

    def _lines(self, data: Decays) -> Iterator[str]:
        yield str(data)
        if self.regions:
            yield self._write_table(data)
            return
        # Large maps wait where their file is to go: the usual temporary folder may be small, or be memory.
        with _dask_settings(data, {"temporary-directory": str(self.stem.parent)}):
            maps = apply(self.analysis, data)
        with _dask_settings(data, {"scheduler": "synchronous"}):
            yield from summary(data, maps)
            files = [export(maps, **self._target("nc"))]
            self.entry.note(files, finished=False)
            yield f"Wrote {files[0]}"
            with _drawing:
                if figure := self._picture(data, maps):
                    with writing(**(target := self._target("png"))) as draft:
                        figure.savefig(draft, dpi=110)
                    files.append(target["path"])
        self.entry.note(files, finished=True)
        yield from (f"Wrote {file}" for file in files[1:])

    def _picture(self, data: Decays, maps: xr.Dataset) -> Figure:
        """Draw the maps, and a decay unless its image is too large for memory."""
        from flimctl.cli.picture import draw

        images = math.prod(size for dim, size in data.pixel_sizes.items() if dim not in ("y", "x"))
        if data.counts.chunks is None or data.counts.nbytes / images <= memory_limit_bytes():
            return draw(data, self.analysis, maps, self.title)
        region = thinned(maps.sizes, _PICTURE_PIXELS)
        if region and "pixel_um" in maps.attrs:
            maps = maps.assign_attrs(pixel_um=maps.attrs["pixel_um"] * next(iter(region.values())).step)
        return draw(data, self.analysis, maps.isel(region), self.title, with_counts=False)

    def _target(self, suffix: str) -> dict[str, Any]:
        """Return where to write. Only what an interrupted attempt at this very job left may be replaced."""
        return {
            "path": Path(f"{self.stem}.{suffix}"),
            "overwrite": Path(f"{self.stem}.nc") in self.entry.files(),
        }

    def _write_table(self, data: Decays) -> str:
        from flimctl.regions.labels import label_by_intensity
        from flimctl.regions.table import region_table

        labels: object = self.regions
        if labels == "intensity":
            labels = label_by_intensity(
                data.counts.sum([dim for dim in data.counts.dims if dim not in ("y", "x")])
            )
        table = region_table(data, labels, self.analysis)
        path = export(table, f"{self.stem}.csv")
        self.entry.note([path], finished=True)
        return f"Wrote {len(table)} rows to {path}"


def _dask_settings(data: Decays, settings: dict[str, str]) -> contextlib.AbstractContextManager[Any]:
    if data.counts.chunks is None:
        return contextlib.nullcontext()
    import dask

    return dask.config.set(settings)
