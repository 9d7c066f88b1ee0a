"""What a reader of one file format provides, and the checks that all readers share."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from flimctl.errors import InputError
from flimctl.model.delay import Kind
from flimctl.model.maps import Map
from flimctl.model.photons import Photons

MAX_BYTES = 1 << 33
MAX_PIXELS = 1 << 26
DEFLATE_RATIO = 1032
"""The most that zip and gzip can compress by."""
_HARMLESS_BYTES = 1 << 24

type Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Recording:
    """What a file holds. `None` means that it does not say, and `flimctl.read` then asks the user.

    The fields are those of `flimctl.Decays`. Dimensions of length one are dropped afterwards.
    """

    counts: xr.DataArray
    _: KW_ONLY
    period_ns: float | None = None
    kind: Kind | None = None
    exposure_s: Map | None = None
    pulses: Map | None = None
    pixel_um: float | None = None


class Reader(BaseModel):
    """The reader of one format. Its typed fields are keywords of `flimctl.read`.

    Register it in the entry-point group ``flimctl.readers``, named for the file's suffix. `flimctl.read`
    adds the path to an `InputError`, and reports any other exception as a damaged file.

    Attributes
    ----------
    period_ns
        The period that the user gave. It replaces the file's, and may help to interpret the file.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    period_ns: Positive | None = None

    @abstractmethod
    def read(self, path: Path) -> Recording:
        """Return the counts and the metadata of a file."""

    def read_photons(self, path: Path) -> Photons:
        """Return the single photons, where the format keeps them."""
        raise InputError("This format holds histograms, not single photons. Leave out photons=True.")


def check_size(sizes: Mapping[str, int], dtype: DTypeLike, remedy: str = "Export a smaller part.") -> None:
    """Refuse, before it is allocated, an array of over `MAX_BYTES` or an image of over `MAX_PIXELS`."""
    described = " × ".join(f"{size} ({dim})" for dim, size in sizes.items())
    if min(sizes.values(), default=1) < 1:
        raise InputError(f"The header gives the impossible size {described}. The file is damaged.")
    size_bytes = math.prod(sizes.values()) * np.dtype(dtype).itemsize
    if size_bytes > MAX_BYTES or sizes.get("y", 1) * sizes.get("x", 1) > MAX_PIXELS:
        raise InputError(
            f"The counts would be {described}, or {size_bytes / 2**30:.3g} GiB. The limits are "
            f"{MAX_BYTES >> 30} GiB and {MAX_PIXELS >> 20} megapixels. If that size is wrong, the header is "
            f"damaged. {remedy}"
        )


def check_stored(size_bytes: int, file_bytes: int, ratio: int = 1) -> None:
    """Refuse, before they are allocated, counts that a file could not hold even if compressed by `ratio`."""
    if size_bytes > max(ratio * file_bytes, _HARMLESS_BYTES):
        raise InputError(
            f"Its header claims {size_bytes:,} bytes of counts, but it has only {file_bytes:,}. "
            "It is truncated or damaged. Copy it again."
        )


def check_length(path: Path, most_bytes: int, remedy: str) -> None:
    """Refuse a file that is too long to be parsed as a whole."""
    if (size_bytes := path.stat().st_size) > most_bytes:
        raise InputError(f"It has {size_bytes >> 20:,} MiB, over the limit of {most_bytes >> 20:,}. {remedy}")


def narrowed(counts: NDArray[Any]) -> NDArray[Any]:
    """Return whole, non-negative counts in the smallest unsigned type that holds them; others as they are."""
    highest = counts.max()
    if counts.dtype.kind != "u" and not (counts.min() >= 0 and highest < 2**53):
        return counts
    narrow = counts.astype(np.min_scalar_type(int(highest)), copy=False)
    return narrow if counts.dtype.kind != "f" or np.array_equal(narrow, counts) else counts
