"""FLIM LABS imaging files in JSON."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.io.reader import Reader, Recording, check_length, check_size

_BINS = 256
_MAX_FILE_BYTES = 1 << 30


class FlimLabsReader(Reader):
    """For each channel and pixel, a list of bins and their counts. The bins divide the period evenly."""

    def read(self, path: Path) -> Recording:
        check_length(path, _MAX_FILE_BYTES, "Export one channel at a time.")
        content = json.loads(path.read_bytes())
        match content:
            case {"header": {"image_height": int(height), "image_width": int(width)} as header}:
                images = content.get("data") or content.get("intensities_data")
            case _:
                images = None
        if not images:
            raise InputError("It is not a FLIM LABS file with an image of decays. Give the imaging export.")
        sizes = {"channel": len(images), "y": height, "x": width, "delay": _BINS}
        check_size(sizes, np.uint8)
        if any(len(image) != height * width for image in images):
            raise InputError(f"Its header gives {height} × {width} pixels, but it holds {len(images[0])}.")
        pixels = list(chain.from_iterable(images))
        bins, numbers = (
            np.fromiter(chain.from_iterable(chain.from_iterable(pixels)), np.int64).reshape(-1, 2).T
        )
        if ((bins < 0) | (bins >= _BINS) | (numbers < 0)).any():
            raise InputError(f"It holds negative counts, or bins outside 0 to {_BINS - 1}. Export it again.")
        counts = np.zeros((len(pixels), _BINS), np.min_scalar_type(numbers.max(initial=0)))
        counts[np.arange(len(pixels)).repeat([len(pixel) for pixel in pixels]), bins] = numbers
        period_ns = header.get("laser_period_ns") or self.period_ns
        if not period_ns:
            raise InputError("It does not give the laser's period, which sets its bins. Give period_ns=.")
        coords: dict[str, Any] = {"delay": np.arange(_BINS) * period_ns / _BINS}
        if len(enabled := np.flatnonzero(header.get("channels", []))) == len(images):
            coords["channel"] = enabled
        array = xr.DataArray(counts.reshape(tuple(sizes.values())), coords, tuple(sizes))
        return Recording(array, period_ns=period_ns, kind="tcspc")
