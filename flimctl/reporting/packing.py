"""Arrays as compressed text, which ``arrays.js`` reads back."""

import base64
import zlib
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flimctl.plots.curves import Curves

_FLOAT_MANTISSA_BITS = 23
# A fitted curve is stored to within this share of the noise, and in steps too fine to see.
_WORST_ERROR_SD, _COARSEST_STEP = 0.08, 0.01


class Packed(TypedDict):
    """The first byte of every value, then the second and so on, deflated and in base64."""

    type: str
    text: str


def pack(values: NDArray[Any]) -> Packed:
    """Return whole numbers exactly, and any others as float32."""
    values = np.ravel(values)
    is_whole = values.dtype.kind in "bui" and values.min(initial=0) >= 0 and values.max(initial=0) < 2**32
    dtype = np.min_scalar_type(int(values.max(initial=0))) if is_whole else np.dtype(np.float32)
    planes = values.astype(dtype.newbyteorder("<")).view(np.uint8).reshape(-1, dtype.itemsize).T
    # Noise has no repeats worth searching for, and this strategy does not search.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    deflated = deflater.compress(planes.tobytes()) + deflater.flush()
    return {"type": dtype.name, "text": base64.b64encode(deflated).decode()}


def pack_rounded(values: ArrayLike, bits: int) -> Packed:
    """Return numbers with this many bits of their mantissa."""
    dropped = _FLOAT_MANTISSA_BITS - bits
    words = np.asarray(values, np.float32).view(np.uint32)
    rounded = ((words + np.uint32(1 << (dropped - 1))) >> dropped << dropped).view(np.float32)
    return pack(np.where(np.isfinite(rounded), rounded, np.float32(np.nan)))


def pack_model(curves: Curves) -> tuple[Packed, float]:
    """Return the changes from delay to delay of each curve's fourth root, and the step that they count."""
    some = curves.some(slice(None, None, len(curves.model) // 500 | 1))
    lit = some.model > 0
    allowed = 2 * _WORST_ERROR_SD * some.deviations()[lit] / (4 * some.model[lit] ** 0.75)
    step = float(np.clip(np.quantile(allowed, 0.002), 1e-5, _COARSEST_STEP)) if lit.any() else 1.0
    levels = np.rint(np.sqrt(np.sqrt(np.fmax(curves.model, 0))) / np.float32(step)).astype(np.int32)
    changes = np.diff(levels, axis=1, prepend=np.int32(0))
    # 0, −1, 1, −2 become 0, 1, 2, 3, so that small changes need no high bytes.
    return pack((changes << 1) ^ (changes >> 31)), step


def size_of(value: object) -> int:
    """Return the characters of all text in nested dictionaries and lists."""
    if isinstance(value, dict | list):
        return sum(map(size_of, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
