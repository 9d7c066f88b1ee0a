"""What calibration runs found. It lies beside the raw data, so plans and workers need no catalogue for it."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from flimctl.errors import InputError
from flimctl.model.calibration import Calibration
from flimctl.model.decays import Decays
from flimctl.model.delay import bin_widths_ns
from flimctl.model.response import GateResponse, MeasuredResponse
from flimctl.store.address import folder_for
from flimctl.store.folder import Folder
from flimctl.store.maps import describe_maps, load_block, write_block
from flimctl.store.syncing import sync

if TYPE_CHECKING:
    import pandas as pd

START_KEY = "flimctl_calibration"
DAY_S = 86_400
# A measured period wanders, but never by this much.
_SAME = 1e-4


@dataclass(frozen=True)
class Record:
    """One calibration.

    Attributes
    ----------
    place
        Its folder, or its run in the catalogue of calibrations.
    uid, time
        Those of its run.
    state
        The detector's settings, which a run must share to use it.
    findings
        Numbers for the trend, with ``passed`` and the ``verdict`` in words.
    """

    place: Any = field(compare=False)
    uid: str
    time: float
    valid_days: float
    state: dict[str, Any] = field(compare=False)
    findings: dict[str, Any] = field(compare=False)

    def entry(self) -> dict[str, Any]:
        """Return what the catalogue keeps of it, as text, which keeps NaN."""
        return {"record": json.dumps({key: value for key, value in vars(self).items() if key != "place"})}

    @property
    def maps(self) -> xr.Dataset:
        """The gates or responses, dark counts and flat field."""
        return _maps(self).assign_attrs(source=f"run {self.uid}")

    def differences(self, state: Mapping[str, Any]) -> list[str]:
        """Return each setting in which `state` differs."""
        pairs = {key: (self.state.get(key), state.get(key)) for key in sorted({*self.state, *state})}
        return [
            f"{key} was {then} and is {now}"
            for key, (then, now) in pairs.items()
            if not (
                then == now or (type(then) is type(now) is float and math.isclose(then, now, rel_tol=_SAME))
            )
        ]


@lru_cache(maxsize=2)
def _maps(record: Record) -> xr.Dataset:
    if isinstance(record.place, Path):
        return load_block(describe_maps(record.place), 0)
    from flimctl.store.nodes import listed_maps

    return load_block(listed_maps(record.place), 0)


def is_calibration(start: Mapping[str, Any]) -> bool:
    """Return whether a start document is that of a calibration run."""
    return START_KEY in start


def save(assets: Path, start: Mapping[str, Any], state: Mapping[str, Any], maps: xr.Dataset) -> None:
    """Keep what a run found, in one step. The attributes of `maps` are its findings."""
    folder = assets / "calibrations" / f"{start['time']:017.6f}-{start['uid']}"
    folder.mkdir(parents=True, exist_ok=True)
    if maps.data_vars:
        write_block(folder, 0, maps)
    entry = {"uid": start["uid"], "time": start["time"], "valid_days": start[START_KEY]["valid_days"]}
    draft = folder / "record.tmp"
    draft.write_text(json.dumps(entry | {"state": state, "findings": maps.attrs}), encoding="utf-8")
    sync([path for path in folder.rglob("*") if path.is_file()], [*folder.glob("*.zarr")])
    draft.replace(folder / "record.json")
    sync([], [folder, folder.parent, assets])


def records(assets: Path) -> Iterator[Record]:
    """Yield the calibrations, newest first."""
    for path in sorted(assets.glob("calibrations/*/record.json"), reverse=True):
        try:
            yield Record(path.parent, **json.loads(path.read_bytes()))
        except ValueError, TypeError:
            raise InputError(f"{path} is damaged. Restore it, or read with calibrated=False.") from None


def listed_records(runs: Iterable[Any]) -> list[Record]:
    """Return the calibrations that these runs of the catalogue hold, newest first."""
    found = [Record(run, **json.loads(run.start["record"])) for run in runs if "stop" in run.metadata]
    return sorted(found, key=lambda record: -record.time)


def in_force(known: Iterable[Record], state: Mapping[str, Any], time: float) -> Record | None:
    """Return the last calibration in this state before `time`, unless it failed or has run out.

    An earlier one never stands in: a failure may mean that the instrument has changed.
    """
    last = next((own for own in known if own.time < time and not own.differences(state)), None)
    return last if last and last.findings["passed"] and time - last.time <= last.valid_days * DAY_S else None


def named(known: Iterable[Record], uid: str, state: Mapping[str, Any]) -> Record:
    """Return the calibration whose uid begins so, or say why it cannot serve `state`."""
    found = [own for own in known if own.uid.startswith(uid)]
    if len(found) != 1:
        raise InputError(f"{len(found)} calibrations match {uid!r:.80}. List them: flimctl calibrate --list")
    if differences := found[0].differences(state):
        raise InputError(f"Calibration {uid} does not fit this run: {'; '.join(differences)}.")
    if not found[0].findings["passed"]:
        raise InputError(f"Calibration {uid} cannot be used. {found[0].findings['verdict']}")
    return found[0]


def calibrations(store: str | os.PathLike[str] = "runs") -> pd.DataFrame:
    """Return a row for each calibration in a store, oldest first: the instrument's trend."""
    import pandas as pd

    rows = [
        {"time": pd.Timestamp.fromtimestamp(own.time), "uid": own.uid, "detector": own.state["detector"]}
        | own.findings
        for own in records(Folder.checked(folder_for(store), create=False).assets)
    ]
    return pd.DataFrame(
        rows[::-1], columns=None if rows else ["time", "uid", "detector", "passed", "verdict"]
    )


def with_gates(data: Decays, maps: xr.Dataset) -> Decays:
    """Return a camera's data with a calibration applied."""
    dark_counts = maps["dark_per_s"] * float(np.asarray(data.exposure_s).mean())
    return replace(
        data,
        response=GateResponse(maps["width_ns"], float(maps["order"]), maps["t0_ns"]),
        calibration=Calibration(
            dark_counts, maps["flat_field"], maps["bad"], maps.get("tau_floor_ns"), maps.attrs.get("source")
        ),
    )


def with_response(data: Decays, maps: xr.Dataset, detectors: list[int]) -> Decays:
    """Return a TCSPC module's data with a calibration applied, if that covers these detectors."""
    if not set(detectors) <= set(maps["channel"].values):
        return data
    own = maps.sel(channel=detectors).drop_vars("channel").squeeze()
    seconds_a_pulse = 1e-9 * bin_widths_ns(data.delay_ns).mean()
    # Exact pulses would take a map for each image of the run.
    dark_counts = own["dark_per_s"] * seconds_a_pulse * float(np.asarray(data.pulses).max())
    return replace(
        data,
        response=MeasuredResponse(own["response"], shift_ns=0.0, floor=0.0),
        calibration=Calibration(dark_counts, source=maps.attrs.get("source")),
    )
