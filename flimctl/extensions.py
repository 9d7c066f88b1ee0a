"""Finding installed plugins by their entry points, and naming the one that an error came from."""

import hashlib
import importlib.util
import sys
import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from flimctl.errors import AnalysisError, FlimctlError
from flimctl.isolation import apart, time_limit_s

GROUPS = {"analysis": "flimctl.analyses", "device": "flimctl.devices", "reader": "flimctl.readers"}


def _is_built_in(point: EntryPoint) -> bool:
    return point.dist is not None and point.dist.name == "flimctl"


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """Return the plugins of one kind by name, without importing any. None displaces a built-in one."""
    found: dict[str, EntryPoint] = {}
    for point in entry_points(group=GROUPS[kind]):
        if point.name not in found or _is_built_in(point):
            found[point.name] = point
    return found


@cache
def is_foreign(kind: str, name: str) -> bool:
    """Tell whether this names a plugin that another package has installed."""
    return name in installed(kind) and not _is_built_in(installed(kind)[name])


def load[Base](kind: str, name: str, base: type[Base], failure: type[FlimctlError]) -> type[Base]:
    """Import an installed plugin, or raise `failure`. Another package's is first tried `apart`."""
    point = installed(kind)[name]
    # A driver's library may claim its hardware as it is imported.
    if kind != "device" and is_foreign(kind, name) and time_limit_s() and point.module not in sys.modules:
        summary(kind, name, base, failure)
    return _imported(kind, name, base, failure)


def summary(kind: str, name: str, base: type, failure: type[FlimctlError]) -> str:
    """Return the first line of a plugin's docstring. Another package's is imported `apart` for it."""
    try:
        works, text = apart(_tried, kind, name, base) if is_foreign(kind, name) else _tried(kind, name, base)
    except AnalysisError as error:
        works, text = False, f"The {kind} {name!r} failed to import. {error}"
    if not works:
        raise failure(text)
    return text


def _tried(kind: str, name: str, base: type) -> tuple[bool, str]:
    try:
        return True, (_imported(kind, name, base, FlimctlError).__doc__ or "").strip().partition("\n")[0]
    except FlimctlError as error:
        return False, str(error)


def _imported[Base](kind: str, name: str, base: type[Base], failure: type[FlimctlError]) -> type[Base]:
    point = installed(kind)[name]
    try:
        loaded = point.load()
    except (Exception, SystemExit) as error:
        raise failure(
            f"The {kind} {name!r} failed to import{place_in(error, point.module)}. "
            f"{in_brief(error)}. Mend or reinstall it."
        ) from error
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise failure(f"The entry point {name!r} must name a subclass of flimctl.api.{base.__name__}.")
    return loaded


def folders_of(module: str) -> list[Path]:
    """Return where a package's files are. This runs none of its code, which may be broken."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    return [Path(folder, *inner) for folder in (spec and spec.submodule_search_locations) or ()]


def version_of(point: EntryPoint) -> str:
    """Return a plugin's version. An editable one's includes a hash of its code, so an edit counts too."""
    if point.dist is None:
        return "unknown"
    if _is_built_in(point) or not getattr(getattr(point.dist.origin, "dir_info", None), "editable", False):
        return point.dist.version
    files = [path for folder in folders_of(point.module.partition(".")[0]) for path in folder.rglob("*.py")]
    files = sorted(files) or [Path(str(sys.modules[point.module].__file__))]
    return f"{point.dist.version}+{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()[:8]}"


def place_in(error: BaseException, module: str) -> str:
    """Return the last line that an error passed in a module's package, in words, or nothing."""
    places = [
        f" in line {line} of {frame.f_code.co_filename}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] == module.partition(".")[0]
    ]
    return places[-1] if places else ""


def in_brief(error: BaseException) -> str:
    """Return an error's type and the beginning of its message, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}".rstrip(":. ")


def explained(error: BaseException) -> str | None:
    """Return what to tell the user in place of a traceback, or None for a fault in flimctl itself."""
    if isinstance(error, FlimctlError):
        return str(error)
    notes = [note for note in getattr(error, "__notes__", ()) if note.startswith("The analysis ")]
    notes += [
        f"The {kind} {name!r} failed{place}."
        for kind in GROUPS
        for name, point in installed(kind).items()
        if is_foreign(kind, name) and (place := place_in(error, point.module))
    ]
    if notes:
        return f"{notes[0]} {in_brief(error)}"
    return str(error) if isinstance(error, OSError | MemoryError) else None
