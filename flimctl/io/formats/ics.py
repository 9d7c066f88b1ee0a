"""Image Cytometry Standard files: version 1 with its .ids file, and version 2."""

import gzip
import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.io.delays import stated_period_ns, time_unit
from flimctl.io.reader import DEFLATE_RATIO, Recording, check_size, check_stored
from flimctl.io.stacks import StackReader

type Header = dict[tuple[str, str], list[str]]

_MAX_HEADER_BYTES = 1 << 20
_AXES = {"x": "X", "y": "Y", "z": "Z", "t": "T", "time": "T", "c": "C", "ch": "C", "micro-time": "H"}
_UM_PER_UNIT = {
    "m": 1e6,
    "mm": 1e3,
    "um": 1.0,
    "microns": 1.0,
    "micrometer": 1.0,
    "micrometers": 1.0,
    "nm": 1e-3,
}


class IcsReader(StackReader):
    """A stack whose delay axis is labelled ``micro-time``, or is the ``t`` of a time-resolved image."""

    def read(self, path: Path) -> Recording:
        with path.open("rb") as file:
            header, text = _header(file)
            offset = file.tell()
        if header["ics_version", ""][0].startswith("1"):
            path, offset = path.with_suffix(".IDS" if path.suffix.isupper() else ".ids"), 0
        elif ("source", "file") in header:
            path = path.with_name(" ".join(header["source", "file"]).replace("\\", "/").rpartition("/")[2])
            offset = int(header.get(("source", "offset"), ["0"])[0])
        if not path.is_file():
            raise InputError(f"Its pixels are in {path.name}, which is missing. Put it in the same folder.")
        # The first entry of each list describes the bits of a value. The axes follow, fastest first.
        bits, *sizes = map(int, header["layout", "sizes"])
        axes = _axes(header)
        values = _pixels(path, offset, header, bits, sizes[::-1])
        delays = unit = pixel_um = None
        if "H" in axes:
            for step, name in _steps(header, axes.index("H"), sizes):
                if delays is None and (unit := time_unit(name)):
                    delays = step * np.arange(sizes[axes.index("H")])
        if "X" in axes:
            known = (
                step * _UM_PER_UNIT.get(name, 0) for step, name in _steps(header, axes.index("X"), sizes)
            )
            pixel_um = next(filter(None, known), None)
        period_ns = stated_period_ns(text)
        counts = self.labelled(values, axes[::-1], delays, unit)
        return Recording(
            counts, period_ns=period_ns, kind="tcspc" if "H" in axes else None, pixel_um=pixel_um
        )


def _header(file: IO[bytes]) -> tuple[Header, str]:
    """Return the values of each category and key, and the header's text."""
    file.read(2)
    lines = []
    while (line := file.readline(1 << 16).decode("latin-1")) and line.split()[:1] != ["end"]:
        lines.append(line)
        if line.strip() and "ics_version" not in "".join(lines[:2]):
            raise InputError("It is not an ICS file: it does not begin with ics_version. Check its suffix.")
        if file.tell() > _MAX_HEADER_BYTES:
            raise InputError(
                f"Its header does not end within {_MAX_HEADER_BYTES >> 20} MiB. Export it again."
            )
    header: Header = {}
    for words in (line.split() for line in lines):
        if words[:1] == ["ics_version"]:
            header["ics_version", ""] = words[1:]
        elif len(words) > 2:
            header[words[0].lower(), words[1].lower()] = words[2:]
    return header, "".join(lines)


def _axes(header: Header) -> list[str]:
    order = [name.lower() for name in header["layout", "order"][1:]]
    # Older files keep x, y and z in the layout, and the true names in the history.
    history = [name.lower() for name in header.get(("history", "labels"), [])]
    names = history if len(history) == len(order) and set(history) <= set(_AXES) else order
    if "p" in names:
        raise InputError("It holds the phases of a frequency-domain measurement. Give time-domain data.")
    axes = [_AXES.get(name, "Q") for name in names]
    labels = header.get(("parameter", "labels"), [])[-len(axes) :]
    if "micro-time" in labels:
        axes[labels.index("micro-time")] = "H"
    elif "H" not in axes and " ".join(header.get(("history", "type"), [])).lower() == "time resolved":
        axes = ["H" if axis == "T" else axis for axis in axes]
    return axes


def _steps(header: Header, axis: int, sizes: list[int]) -> list[tuple[float, str]]:
    """Return each statement of the step along an axis, with its unit."""
    steps = []
    for category, key, parts in (("parameter", "scale", 1), ("history", "extents", sizes[axis])):
        values, units = (header.get((category, name), [])[-len(sizes) :] for name in (key, "units"))
        if len(values) == len(units) == len(sizes) and float(values[axis]) > 0:
            steps.append((float(values[axis]) / parts, units[axis].lower()))
    return steps


def _pixels(path: Path, offset: int, header: Header, bits: int, shape: list[int]) -> NDArray[Any]:
    def value(key: str, default: str) -> str:
        return header.get(("representation", key), [default])[0].lower()

    kind = {"integer": "i" if value("sign", "unsigned") == "signed" else "u", "real": "f"}
    layout, compression = value("format", "integer"), value("compression", "uncompressed")
    if layout not in kind or bits % 8 or compression not in ("uncompressed", "gzip"):
        raise InputError(
            f"Its pixels are {bits}-bit {layout}, stored as {compression!r}. Save whole bytes of integers or "
            "reals, uncompressed or with gzip."
        )
    dtype = np.dtype(f"{'<' if value('byte_order', '1') == '1' else '>'}{kind[layout]}{bits // 8}")
    check_size({f"axis {at}": size for at, size in enumerate(shape)}, dtype)
    check_stored(
        math.prod(shape) * dtype.itemsize, path.stat().st_size, DEFLATE_RATIO if compression == "gzip" else 1
    )
    values = np.empty(shape, dtype)
    with path.open("rb") as file:
        file.seek(offset)
        stream = gzip.GzipFile(fileobj=file) if compression == "gzip" else file
        if (found := stream.readinto(values.reshape(-1).view(np.uint8).data)) < values.nbytes:
            raise InputError(f"It is truncated: it holds {found} of {values.nbytes} bytes. Copy it again.")
    return values.astype(dtype.newbyteorder("="), copy=False)
