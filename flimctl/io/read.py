"""One way in for files and stored runs."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

import xarray as xr

from flimctl.errors import InputError, suggest, validated
from flimctl.io.channels import one_channel, response_for
from flimctl.io.discovery import blaming, reader_class, recorded
from flimctl.io.metadata import Metadata
from flimctl.io.reader import Reader, Recording
from flimctl.model.decays import Decays
from flimctl.model.photons import Photons
from flimctl.model.response import GateResponse, GaussianResponse, MeasuredResponse, Response


@overload
def read(
    source: Any, /, *, response: Any = None, photons: Literal[False] = False, **metadata: Any
) -> Decays: ...
@overload
def read(source: Any, /, *, response: Any = None, photons: Literal[True], **metadata: Any) -> Photons: ...
def read(source: Any, /, *, response: Any = None, photons: bool = False, **metadata: Any) -> Decays | Photons:
    """Read a file, a folder of gates or a stored run.

    Parameters
    ----------
    source
        A path, whose suffix chooses the reader, or a run.
    response
        A response, or the path, run or `Decays` of a measured one. That is summed over pixels for TCSPC,
        and its channels are matched to the data's.
    photons
        Return single photons instead of their histogram.
    **metadata
        Fields of `Decays` that fill or override the source's, ``channel=``, and the format's own keywords.
        Those also apply to a response in the same format.

    Raises
    ------
    InputError
        If the source cannot be read, or lacks something that a keyword must supply.
    """
    own, other = (reader_class(Path(item)) if _is_path(item) else None for item in (source, response))
    own_keys, other_keys = (set(reader.model_fields) if reader else set() for reader in (own, other))
    known = {*Metadata.model_fields, *own_keys, *other_keys}
    for key in metadata:
        if key not in known:
            raise InputError(f"{key!r} is not a keyword for reading this source. {suggest(key, known)}")
    common = _settings(Metadata, metadata, set(Metadata.model_fields))
    given = common.given()
    described = isinstance(response, GateResponse | GaussianResponse | MeasuredResponse)
    if described:
        given["response"] = response

    if "calibrated" in metadata and not hasattr(source, "metadata"):
        raise InputError("Only a stored run has calibrations. Leave out calibrated=.")
    data: Decays | Photons
    if own and photons:
        reader = _settings(own, metadata, own_keys)
        with blaming(Path(source)):
            given.setdefault("source", str(source))
            data = replace(recorded(reader.read_photons, Path(source), Photons), **given)
    elif own:
        data = _read_file(Path(source), _settings(own, metadata, own_keys), given)
    elif photons:
        data = replace(_photons(source, common.calibrated), **given)
    else:
        data = replace(_decays(source, common.calibrated), **given)
    if common.channel is not None:
        data = one_channel(data, common.channel)
    if response is None or described:
        return data
    keys = other_keys if other is own else other_keys - own_keys
    its_reader = (
        _settings(other, metadata | {"period_ns": data.period_ns}, keys | {"period_ns"}) if other else None
    )
    return replace(data, response=_measured_response(data, response, its_reader))


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _settings[Model: (Metadata | Reader)](
    model: type[Model], metadata: dict[str, Any], keys: set[str]
) -> Model:
    return validated(model, {key: metadata[key] for key in keys & set(metadata)}, owner="read")


def _read_file(path: Path, reader: Reader, given: dict[str, Any]) -> Decays:
    with blaming(path):
        recording = recorded(reader.read, path, Recording)
        fields: dict[str, Any] = (
            vars(recording) | {"counts": _squeezed(recording.counts), "source": str(path)} | given
        )
        missing = []
        if fields["period_ns"] is None:
            missing.append("period_ns=, the time between laser pulses (12.5 for 80 MHz)")
        if fields["kind"] is None and not isinstance(given.get("response"), GateResponse | GaussianResponse):
            missing.append("kind='gated' or kind='tcspc'")
        if missing:
            raise InputError(f"It does not reliably say how it was recorded. Give {', and '.join(missing)}.")
        return Decays(**fields)


def _squeezed(counts: xr.DataArray) -> xr.DataArray:
    return counts.squeeze([dim for dim, size in counts.sizes.items() if size == 1 and dim != "delay"])


def _decays(source: Any, calibrated: bool | str = True) -> Decays:
    if isinstance(source, Decays):
        return source
    if isinstance(source, Photons):
        return source.histogram()
    if not hasattr(source, "metadata"):
        raise InputError(
            f"A {type(source).__name__} is neither a path nor a run. Wrap an array with flimctl.Decays(...)."
        )
    from flimctl.store.reading import read_run

    return read_run(source, calibrated)


def _photons(source: Any, calibrated: bool | str) -> Photons:
    if isinstance(source, Photons):
        return source
    if not hasattr(source, "metadata"):
        raise InputError("This source holds histograms, not single photons. Leave out photons=True.")
    from flimctl.store.reading import read_run_photons

    return read_run_photons(source, calibrated)


def _measured_response(data: Decays | Photons, source: Any, reader: Reader | None) -> Response:
    if reader is None:
        decays = _decays(source)
        return response_for(data, decays.counts, decays.source)
    with blaming(Path(source)):
        counts = _squeezed(recorded(reader.read, Path(source), Recording).counts)
    return response_for(data, counts, str(source))
