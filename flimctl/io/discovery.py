"""Finding a file's reader by its entry point, and reporting its failures."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from flimctl.errors import FlimctlError, InputError
from flimctl.io.reader import Reader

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


@cache
def installed_readers() -> dict[str, EntryPoint]:
    """Return the entry point of every installed reader by suffix, without importing any."""
    return {point.name: point for point in entry_points(group="flimctl.readers")}


def reader_class(path: Path) -> type[Reader]:
    """Import the reader for the suffix of `path`, or the one named ``folder``."""
    check_exists(path)
    installed = installed_readers()
    name = "folder" if path.is_dir() else path.suffix.lower().removeprefix(".")
    if name not in installed:
        what, remedy = _UNREAD.get(name, ("of an unknown kind", "Check its suffix"))
        known = ", ".join(f".{suffix}" for suffix in sorted(installed) if suffix != "folder")
        raise InputError(f"{path} is {what}, which flimctl does not read. {remedy}. It reads {known}.")
    try:
        loaded = installed[name].load()
    except Exception as error:
        raise FlimctlError(f"The reader {name!r} failed to import: {error!r}. Reinstall it.") from error
    if not (isinstance(loaded, type) and issubclass(loaded, Reader)):
        raise FlimctlError(f"The entry point {name!r} must name a subclass of flimctl.api.Reader.")
    return loaded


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
