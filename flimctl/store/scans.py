"""A TCSPC module's stored scans as `Decays` or `Photons`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.io.reader import MAX_BYTES
from flimctl.io.t3.decoder import T3Histogram, T3Photons
from flimctl.io.t3.scan import T3Scan
from flimctl.model.decays import Decays
from flimctl.model.noise import Poisson
from flimctl.model.photons import Photons
from flimctl.model.response import MeasuredResponse
from flimctl.store.arrays import Rows
from flimctl.store.calibrations import with_response
from flimctl.store.layout import Layout, squeezed
from flimctl.store.parts import Part, decode, with_part
from flimctl.store.source import Source, folded

MAX_PHOTONS = MAX_BYTES // 16


class Image(NamedTuple):
    """One scan: the detectors that it shows, and its parts so far with the array of their records."""

    path: Rows
    detectors: tuple[int, ...]
    parts: tuple[Part, ...]


# A worker is asked for a growing scan after every frame. It keeps the latest, and decodes only what is new.
_growing: dict[tuple[str, int], tuple[T3Histogram, tuple[Part, ...]]] = {}


@dataclass(frozen=True)
class Scans(Source):
    """Raster scans. The frames of each are summed."""

    known_by = "t3_scan"
    array = "intensity"

    @cached_property
    def _scan(self) -> T3Scan:
        return T3Scan.model_validate_json(self.settings["t3_scan"])

    @property
    def state(self) -> dict[str, Any]:
        free = {"t3_scan", "dwell_s", "pixel_um", "center_um"}
        free |= {key for key in self.settings if key.startswith("response_")}
        return self._settings_but(free) | {"period_ns": self._scan.period_ns, "bin_ns": self._scan.bin_ns}

    def add(self, event: Mapping[str, Any], layout: Layout) -> None:
        part = Part(*(event[f"{self.detector}_{name}"] for name in Part._fields))
        layout.add(part.started, event, continues=part.part > 0, finishes=part.last)
        chosen, row = event[f"{self.detector}_detector"], layout.rows - 1
        earlier = self.images[row].parts if part.part else ()
        self.images[row] = Image(
            self.path,
            self._scan.channels if chosen == "all" else (int(chosen),),
            with_part(earlier, part, self._scan.sizes["y"]),
        )

    def lazy(self, rows: int, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        import dask.array

        fixed = self.only(range(rows))
        most = max(sum(part.brightest for part in image.parts) for image in fixed.images.values())
        dtype, shape = np.min_scalar_type(most), fixed._shape

        def histogram(row: NDArray[np.int64]) -> NDArray[Any]:
            if not (image := fixed.images.get(int(row[0]))):
                return np.zeros((1, *shape), dtype)
            decoder = T3Histogram(fixed._scan_of(int(row[0])))
            decode(image.path, image.parts, decoder)
            return decoder.counts.astype(dtype, copy=False)

        counts = dask.array.map_blocks(
            histogram,
            dask.array.arange(rows, chunks=1),
            chunks=(1, *shape),
            new_axis=range(1, 5),
            meta=np.empty((0,) * 5, dtype),
            name=f"{self.uid}-{rows}-{fixed.images[max(fixed.images)].parts[-1].first_block}",
        )
        return fixed._decays(folded(counts, sizes), range(rows), sizes, coords)

    def load(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        images = [self._histogram(row) for row in rows or [-1]]
        counts = np.concatenate(images) if len(images) > 1 else images[0]
        return self._decays(folded(counts, sizes), rows, sizes, coords)

    def _histogram(self, row: int) -> NDArray[Any]:
        if row not in self.images:
            return np.zeros((1, *self._shape), np.uint8)
        parts, key = self.images[row].parts, (self.uid, row)
        decoder, fed = _growing.pop(key, (None, ()))
        _growing.clear()
        if decoder is None or fed != parts[: len(fed)]:
            decoder, fed = T3Histogram(self._scan_of(row)), ()
        decode(self.images[row].path, parts[len(fed) :], decoder)
        if parts[-1].last:
            return decoder.counts
        _growing[key] = decoder, parts
        return decoder.counts.copy()

    def photons(self, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Photons:
        taken = {number: row for number, row in enumerate(rows) if row in self.images}
        if (
            total := sum(part.photons for row in taken.values() for part in self.images[row].parts)
        ) > MAX_PHOTONS:
            raise InputError(
                f"Run {self.uid[:8]} holds {total:,} photons, and a list is limited to {MAX_PHOTONS:,}. "
                "Leave out photons=True."
            )
        lists = []
        for number, row in taken.items():
            decoder = T3Photons(self._scan_of(row))
            decode(self.images[row].path, self.images[row].parts, decoder)
            events = decoder.take().events.reset_coords(drop=True).drop_attrs()
            for dim, index in zip(sizes, np.unravel_index(number, tuple(sizes.values())), strict=True):
                if sizes[dim] > 1:
                    dtype = np.min_scalar_type(sizes[dim] - 1)
                    events[dim] = "photon", np.full(events.sizes["photon"], index, dtype)
            lists.append(events)
        nothing = np.broadcast_to(np.uint8(0), (*sizes.values(), *self._shape))
        return Photons.like(self._decays(nothing, rows, sizes, coords), xr.concat(lists, "photon"))

    def _scan_of(self, row: int) -> T3Scan:
        return self._scan.model_copy(update={"channels": self.images[row].detectors})

    @property
    def _shape(self) -> tuple[int, ...]:
        """Detectors, lines, pixels and bins."""
        detectors = {len(image.detectors) for image in self.images.values()}
        if len(detectors) > 1:
            raise InputError(f"The scans of run {self.uid[:8]} differ in their number of detectors.")
        return (detectors.pop(), *(self._scan.sizes[dim] for dim in ("y", "x", "delay")))

    def _decays(self, counts: Any, rows: range, sizes: Mapping[str, int], coords: xr.Dataset) -> Decays:
        channels, some = sizes.get("channel", 1), next(iter(self.images.values()))
        by_channel = {(row - rows.start) % channels: self.images[row] for row in rows if row in self.images}
        detectors = [detector for at in range(channels) for detector in by_channel.get(at, some).detectors]
        array = xr.DataArray(
            counts,
            dims=(*sizes, "detector", "y", "x", "delay"),
            coords={**coords.coords, "delay": ("delay", self._scan.delay_ns, {"units": "ns"})},
            name="counts",
        )
        # With presets, each channel is a scan of its own, seen by one detector.
        if "channel" in coords.coords:
            array = array.squeeze("detector")
        else:
            array = array.rename(detector="channel").assign_coords(channel=detectors)
        by_line = folded(np.array([self._line_pulses(self.images.get(row)) for row in rows or [-1]]), sizes)
        shares = self._scan.dwell_fractions
        # Even shares take no memory, however long the run.
        by_pixel = by_line[..., None] * (shares if self._scan.sinusoidal else shares[0])
        pulses = np.broadcast_to(by_pixel, (*by_line.shape, shares.size))
        single = {str(dim): size for dim, size in array.sizes.items()}
        data = Decays(
            squeezed(array, single),
            period_ns=self._scan.period_ns,
            kind="tcspc",
            response=self._response(detectors),
            noise=Poisson(self.settings["dead_time_ns"]),
            pulses=squeezed(xr.DataArray(pulses, dims=(*sizes, "y", "x")), single),
            pixel_um=self.settings.get("pixel_um"),
            source=f"run {self.uid}",
        )
        return with_response(data, self.calibration.maps, detectors) if self.calibration else data

    def _line_pulses(self, image: Image | None) -> NDArray[np.float64]:
        """Return the pulses in each line, over all frames. Only the last frame can be incomplete."""
        if image is None:
            return np.zeros(self._scan.sizes["y"])
        lines, height = sum(part.lines for part in image.parts), self._scan.sizes["y"]
        visits = lines // height + (np.arange(height) < lines % height)
        return visits * (sum(part.pulses for part in image.parts) / lines)

    def _response(self, detectors: list[int]) -> MeasuredResponse | None:
        if "response_counts" not in self.settings:
            return None
        counts = xr.DataArray(
            np.array(self.settings["response_counts"])[[self._scan.channels.index(at) for at in detectors]],
            {"delay": list(self.settings["response_delay_ns"])},
            ("channel", "delay"),
        )
        return MeasuredResponse(
            counts.squeeze(), self.settings.get("response_shift_ns"), self.settings.get("response_floor")
        )
