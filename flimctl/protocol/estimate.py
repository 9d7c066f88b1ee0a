"""How long a protocol will take, how much it will store and how much light it will give."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flimctl.analysis.provenance import settings_json
from flimctl.errors import InputError
from flimctl.model.devices import Raster
from flimctl.plans.acquisition import Acquisition
from flimctl.protocol.itinerary import Itinerary
from flimctl.protocol.outputs import Outputs
from flimctl.protocol.record import Rates, records

RESERVE_BYTES = 200_000_000
"""What is left free, so that the catalogue and the results can still be written."""
# Without a like run to go by: a result's maps at most, and a scan's photons for each laser pulse.
_MAPS_BYTES_A_PIXEL, _PHOTONS_A_PULSE = 48, 0.1
# Loading the libraries and opening the store.
_STARTING_S = 4.0
_FIXED_S, _IMAGE_S, _FINISHING_S_A_MEGAPIXEL = 10.0, 0.1, 1.0


@dataclass(frozen=True)
class Estimate:
    """What a protocol needs. Unless the rates are `measured`, the sizes are upper bounds."""

    acquiring_s: float
    total_s: float
    stored_bytes: float
    exported_bytes: float
    lit_s: float
    """On each position, over all time points."""
    full_power_s: float
    """The same light, as a time at 100 % power."""
    late: bool
    """Whether a time point takes longer than the interval to the next."""
    measured: bool


def likeness(itinerary: Itinerary) -> str:
    """Return text that is equal for protocols whose images cost the same."""
    protocol = itinerary.protocol
    analyses = sorted(f"{type(own).__name__} {settings_json(own)}" for own in protocol.analyses.values())
    return json.dumps([itinerary.instrument(), analyses, bool(protocol.regions), sorted(protocol.exports)])


def known_rates(itinerary: Itinerary, store: Path) -> Rates | None:
    """Return the rates of the latest like protocol in a store."""
    wanted = likeness(itinerary)
    return next((own.rates for own in records(store) if own.rates and own.rates.likeness == wanted), None)


def measured_rates(
    itinerary: Itinerary, images_s: list[float], outputs: Outputs, finishing_s: float
) -> Rates:
    """Return the rates of a protocol that ran in one go, from the time of each image of its first round."""
    beyond_s = np.reshape(images_s, (-1, itinerary.visit)).sum(axis=1) - list(itinerary.nominal_s())
    return Rates(
        likeness=likeness(itinerary),
        fixed_s=_STARTING_S + finishing_s - outputs.proportional_s,
        # The first visit includes the way to it, and all that is done only once.
        image_s=float(np.mean(beyond_s[1:] if beyond_s.size > 1 else beyond_s)) / itinerary.visit,
        finishing_image_s=outputs.proportional_s / itinerary.images,
        stored_image_bytes=_size(outputs.stored) / itinerary.images,
        exported_image_bytes=_size(outputs.exported) / itinerary.images,
        fixed_bytes=_size(outputs.pictures),
    )


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())


def raw_bytes(acquisition: Acquisition) -> float:
    """Return the most that one image takes on the disk."""
    detector, sequence, (height, width) = acquisition.detector, acquisition.sequence, acquisition.shape
    if not isinstance(sequence, Raster):
        return float(len(sequence.delays_ns) * height * width * detector.dtype(sequence).itemsize)
    per_s = detector.settings.max_counts_per_s or _PHOTONS_A_PULSE * 1e9 / detector.period_ns
    return 4 * float(per_s * sequence.duration_s + sequence.frames * len(detector.inputs) * height * width)


def estimate(itinerary: Itinerary, rates: Rates | None, *, calibrates: bool) -> Estimate:
    """Return the needs of a whole protocol."""
    protocol, acquisition, own = itinerary.protocol, itinerary.acquisition, rates or _bounds(itinerary)
    round_s = sum(itinerary.nominal_s()) + own.image_s * itinerary.visit * len(itinerary.sites)
    acquiring_s, late = 0.0, False
    for due_s in protocol.sequence.times_s:
        late |= acquiring_s > due_s > 0
        acquiring_s = max(acquiring_s, due_s) + round_s
    stored_bytes = own.stored_image_bytes * itinerary.images
    if calibrates and (calibration := itinerary.calibration):
        acquiring_s += 3 * calibration.sequence.duration_s
        stored_bytes += 3 * raw_bytes(calibration) * min(own.stored_image_bytes / raw_bytes(acquisition), 1)
    power, times = acquisition.laser.power_percent, itinerary.shape.time
    shares = [preset.get(power, power.get()) / 100 for preset in itinerary.presets]
    channel_s, focusing_s = itinerary.shape.z * acquisition.sequence.duration_s, itinerary.focusing_s()
    return Estimate(
        acquiring_s,
        acquiring_s + own.fixed_s + own.finishing_image_s * itinerary.images,
        stored_bytes,
        own.fixed_bytes + own.exported_image_bytes * itinerary.images,
        times * (channel_s * len(shares) + focusing_s),
        times * (channel_s * sum(shares) + focusing_s * shares[0]),
        late,
        rates is not None,
    )


def _bounds(itinerary: Itinerary) -> Rates:
    protocol, (height, width) = itinerary.protocol, itinerary.acquisition.shape
    maps_bytes = _MAPS_BYTES_A_PIXEL * height * width * len(protocol.analyses)
    return Rates(
        likeness="",
        fixed_s=_FIXED_S,
        image_s=_IMAGE_S,
        finishing_image_s=_FINISHING_S_A_MEGAPIXEL * height * width * len(protocol.analyses) / 1e6,
        stored_image_bytes=raw_bytes(itinerary.acquisition) + maps_bytes,
        exported_image_bytes=maps_bytes * len(set(protocol.exports) - {"html"}),
        fixed_bytes=0,
    )


def check_room(needs: list[tuple[Path, float]]) -> None:
    """Refuse to start unless each folder's disk has room for these bytes."""
    disks: dict[int, tuple[Path, float]] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        disks[existing.stat().st_dev] = existing, size + disks.get(existing.stat().st_dev, (existing, 0))[1]
    for folder, size in disks.values():
        if (free := shutil.disk_usage(folder).free) < size + RESERVE_BYTES:
            raise InputError(
                f"This needs up to {(size + RESERVE_BYTES) / 1e9:.3g} GB, but the disk of {folder} has "
                f"{free / 1e9:.3g} GB free. Make room, or choose another --store or --out."
            )
