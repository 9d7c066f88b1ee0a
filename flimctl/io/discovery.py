"""Finding a file's reader by its entry point, and reporting its failures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import xarray as xr

from flimctl.errors import FlimctlError, InputError
from flimctl.extensions import in_brief, installed, is_foreign, load, place_in
from flimctl.io.reader import Reader, Recording
from flimctl.isolation import apart

_UNREAD = {
    "ht3": ("a HydraHarp HT3 file", "Convert it to .ptu"),
    "ht2": ("a HydraHarp HT2 file of T2 records", "Record in T3 mode"),
    "pt2": ("a PicoHarp PT2 file of T2 records", "Record in T3 mode"),
    "t3r": ("a TimeHarp 200 T3R file", "Export its decays as text"),
    "phu": ("a PicoQuant PHU histogram file", "Export its decays as text"),
    "phd": ("a PicoHarp PHD histogram file", "Export its decays as text"),
    "spc": ("a Becker & Hickl SPC photon stream", "Convert it to .sdt"),
    "set": ("a Becker & Hickl setup file", "Give the .sdt file"),
    "fbd": ("a FLIMbox FBD photon stream", "Export its histograms as TIFF"),
    "fli": ("a Lambert FLI file of frequency-domain data", "Give time-domain data"),
}


def reader_class(path: Path) -> type[Reader]:
    """Import the reader for the suffix of `path`, or the one named ``folder``."""
    check_exists(path)
    if (name := _reader_name(path)) not in installed("reader"):
        what, remedy = _UNREAD.get(name, ("of an unknown kind", "Check its suffix"))
        known = ", ".join(f".{suffix}" for suffix in sorted(installed("reader")) if suffix != "folder")
        raise InputError(f"{path} is {what}, which flimctl does not read. {remedy}. It reads {known}.")
    return load("reader", name, Reader, FlimctlError)  # type: ignore[type-abstract]


def _reader_name(path: Path) -> str:
    return "folder" if path.is_dir() else path.suffix.lower().removeprefix(".")


def recorded[Found](method: Callable[[Path], object], path: Path, kind: type[Found]) -> Found:
    """Return the `kind` of thing that a reader's method makes of a file. Another package's runs `apart`."""
    if not is_foreign("reader", name := _reader_name(path)):
        return cast(Found, method(path))
    try:
        return cast(Found, apart(_checked, method, path, kind, installed("reader")[name].module))
    except FlimctlError as error:
        raise InputError(f"The reader {name!r} failed. {error}") from error


def _checked(method: Callable[[Path], object], path: Path, kind: type, module: str) -> object:
    try:
        found = method(path)
    except FlimctlError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{in_brief(error)}{place_in(error, module)}. Is the file damaged?") from error
    if not isinstance(found, kind):
        raise InputError(f"It returned a {type(found).__name__}, not a flimctl.api.{kind.__name__}.")
    if isinstance(found, Recording) and not isinstance(found.counts, xr.DataArray):
        raise InputError(f"Its counts are a {type(found.counts).__name__}, not an xarray.DataArray.")
    return found


def check_exists(path: Path) -> None:
    """Refuse a missing or empty file."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_file() and path.stat().st_size == 0:
        raise InputError(f"{path} is empty. Copy it again.")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a file is parsed into one `InputError` that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except PermissionError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check who may read it.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit into memory, or its header is damaged.") from error
    except Warning:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is truncated, damaged or not what its name says "
            f"({type(error).__name__}: {error!s:.200}). Copy or export it again."
        ) from error
