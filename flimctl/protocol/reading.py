"""A protocol file, checked as far as it can be without an instrument."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from flimctl.analysis.base import Analysis
from flimctl.analysis.discovery import analysis_class, configure
from flimctl.errors import InputError, suggest, validated
from flimctl.hardware.camera import CameraBase
from flimctl.hardware.tcspc import TcspcBase
from flimctl.plans.acquisition import Arguments
from flimctl.plans.raster import RasterArguments
from flimctl.plans.sweep import SweepArguments
from flimctl.profile import Profile, installed_profiles, load_profile
from flimctl.protocol.conditions import Conditions, read_conditions
from flimctl.protocol.document import Document
from flimctl.protocol.sequence import Sequence, plate_of, read_sequence

MAX_BYTES = 2_000_000
EXPORTS = ("ome.tif", "ome.zarr", "nc", "html")

_SECTIONS = ("profile", "user", "sample", "detector", "calibration", "sequence", "layout", "acquire")
_OUTPUTS = ("analyses", "regions", "exports")
_READ = ("mask", "reference", "model")
_CALIBRATION = ("when", "tolerance_ns", "valid_days")


class Text(BaseModel):
    """A protocol and its plate layout as they were when it was handed in. A queue and a store keep this."""

    path: Path
    protocol: str
    layout: str = ""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Text:
        """Read the files."""
        file = Path(path).expanduser().resolve()
        document = Document(protocol := _read(file), file.name)
        document.table((), (*_SECTIONS, *_OUTPUTS, *Settings.model_fields))
        layout = document.text("layout")
        with document.blaming("layout"):
            return cls(path=file, protocol=protocol, layout=_read(file.parent / layout) if layout else "")


class Settings(Arguments):
    """The plain keys of a protocol."""

    settle_s: Annotated[float, Field(ge=0, le=3600)] = 0.05
    autofocus_um: PositiveFloat | None = None
    on_failure: Literal["retry", "skip", "fatal"] = "retry"
    retries: Annotated[int, Field(ge=1, le=100)] = 2
    retry_wait_s: Annotated[float, Field(ge=0, le=3600)] = 5.0
    analysis_timeout_s: Annotated[float, Field(gt=0, le=1e6)] = 3600.0


class Calibrating(Arguments):
    """Whether a protocol calibrates first."""

    when: Literal["never", "if-needed", "always"] = "if-needed"
    tolerance_ns: PositiveFloat | None = None
    valid_days: Annotated[float, Field(gt=0, le=36_500)] = 7


class Regions(Arguments):
    """Those of `label_by_intensity`."""

    threshold: float | None = None
    radius_px: PositiveFloat = 8.0
    min_pixels: PositiveInt = 20


@dataclass(frozen=True)
class Protocol:
    """What a protocol asks for. `document` finds the place of a key for later errors."""

    document: Document
    profile: Profile
    user: str
    sample: str
    detector: str
    acquire: dict[str, Any]
    calibrating: Calibrating
    calibration_acquire: dict[str, Any]
    sequence: Sequence
    conditions: Conditions
    settings: Settings
    analyses: dict[str, Analysis]
    regions: Regions | None
    exports: list[str]


def read_protocol(text: Text) -> Protocol:
    """Return a protocol, or refuse it with the place of what is wrong."""
    document, folder = Document(text.protocol, text.path.name), text.path.parent
    top = document.table((), (*_SECTIONS, *_OUTPUTS, *Settings.model_fields))
    name = document.text("profile")
    with document.blaming("profile"):
        if not name:
            raise InputError("Name the instrument's profile, such as sim-plate.")
        profile = load_profile(name if name in installed_profiles() or "." not in name else folder / name)
    detector, arguments = _detector(document, profile)
    acquire = document.table(("acquire",), arguments.model_fields)
    validated(arguments, acquire, owner=document.place(("acquire",)))
    calibration = top.get("calibration")
    if not isinstance(calibration, str | None):
        calibration = document.table(("calibration",), (*_CALIBRATION, *arguments.model_fields))
    else:
        calibration = {"when": calibration or "never"}
    plain = Settings.among(top)
    for key, value in plain.items():
        validated(Settings, {key: value}, owner=document.place((key,)))
    conditions = _conditions(document, text.layout)
    return Protocol(
        document,
        profile,
        document.text("user"),
        document.text("sample"),
        detector,
        acquire,
        validated(Calibrating, Calibrating.among(calibration), owner=document.place(("calibration",))),
        arguments.among(calibration),
        read_sequence(document, conditions),
        conditions,
        Settings.model_validate(plain),
        _analyses(document, folder),
        None if top.get("regions") in (False, "no", "off", "none") else _regions(document),
        _exports(document),
    )


def _read(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 1_000_000} MB, the most for a protocol or a layout.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path.name} is not UTF-8 text. Save it again as UTF-8, or as 'CSV UTF-8'."
        ) from None


def _detector(document: Document, profile: Profile) -> tuple[str, type[Arguments]]:
    drivers = profile.drivers(strict=True)
    found = [name for name, driver in drivers.items() if issubclass(driver, CameraBase | TcspcBase)]
    name = document.text("detector") or (found[0] if len(found) == 1 else "")
    if name not in found:
        raise document.error(("detector",), f"Name the detector. {suggest(name, found)}")
    return name, RasterArguments if issubclass(drivers[name], TcspcBase) else SweepArguments


def _conditions(document: Document, layout: str) -> Conditions:
    if document.get("layout") is None:
        return {}
    if not (plate := plate_of(document)):
        raise document.error(("layout",), "A layout needs a plate. Give one as sequence.stage_positions.")
    try:
        return read_conditions(layout, plate.shape)
    except InputError as error:
        raise InputError(f"{document.text('layout')}: {error}") from None


def _analyses(document: Document, folder: Path) -> dict[str, Analysis]:
    given = document.get("analyses")
    if not isinstance(given, dict | list | str | None):
        raise document.error(("analyses",), "Give a list of names, or each name with its settings.")
    labels = ["lsq"] if given is None else [given] if isinstance(given, str) else list(given)
    analyses = {}
    for label in labels:
        keys = ("analyses", str(label))
        # It becomes part of file names.
        if not (isinstance(label, str) and label.replace("-", "_").isidentifier()):
            raise document.error(keys[:1], f"{label!r:.60} is not a name. Write NAME: {{setting: value}}.")
        own = given.get(label) if isinstance(given, dict) else None
        with document.blaming(*keys):
            kind = analysis_class(str(own.get("with", label)) if isinstance(own, dict) else label)
        settings = document.table(keys, ("with", *kind.model_fields)) if own is not None else {}
        settings.pop("with", None)
        with document.blaming(*keys):
            paths = {key: folder / at for key, at in configure(kind, **settings) if isinstance(at, Path)}
            if missing := [
                path for key, path in paths.items() if key in settings and key in _READ and not path.exists()
            ]:
                raise InputError(f"There is no {missing[0]}.")
            analyses[label] = configure(
                kind, **settings | {key: paths[key] for key in paths if key in settings}
            )
    return analyses


def _regions(document: Document) -> Regions:
    return Regions() if document.get("regions") is True else document.model(("regions",), [Regions])


def _exports(document: Document) -> list[str]:
    given = document.get("exports")
    names = [
        str(name).lower().lstrip(".") for name in (given if isinstance(given, list) else [given or "html"])
    ]
    for name in names:
        if name not in EXPORTS:
            raise document.error(("exports",), f"There is no export {name!r}. {suggest(name, EXPORTS)}")
    return list(dict.fromkeys(names))
