"""``flimctl calibrate``: the morning routine, and the trend over past ones."""

import argparse
from typing import Any

import pandas as pd

from flimctl.cli.analyze import key_and_value
from flimctl.errors import FlimctlError, InputError, suggest
from flimctl.io.atomic import writing
from flimctl.model.devices import GatedCamera, Stage, TcspcModule
from flimctl.store.address import folder_for
from flimctl.store.calibrations import calibrations, records
from flimctl.store.folder import Folder

_ROWS = 10


def run(args: argparse.Namespace) -> None:
    """Calibrate unless only the list is wanted, and show the trend. A failed check is an error."""
    if args.list:
        _show_trend(calibrations(args.store))
        return
    _calibrate(args)
    from flimctl.calibrating.picture import overview

    record = next(records(Folder(folder_for(args.store)).assets))
    trend = calibrations(args.store)
    _show_trend(trend.tail(_ROWS))
    picture = args.out / f"calibration-{record.uid[:8]}.png"
    with writing(picture) as draft:
        overview(record, trend).savefig(draft, dpi=100)
    print(f"Wrote {picture}")
    if not record.findings["passed"]:
        raise FlimctlError(
            f"No calibration of {record.state['detector']} is in force. {record.findings['verdict']}"
        )
    print(record.findings["verdict"])


def _calibrate(args: argparse.Namespace) -> None:
    from flimctl.plans import calibrate
    from flimctl.session import Session

    with Session(args.profile, store=args.store) as session:
        detectors = {
            name: own for name, own in session.devices.items() if isinstance(own, GatedCamera | TcspcModule)
        }
        name = args.detector or (next(iter(detectors)) if len(detectors) == 1 else "")
        if name not in detectors:
            raise InputError(f"Name the detector with --detector. {suggest(name, detectors)}")
        given: dict[str, Any] = session.dyes | dict(map(key_and_value, args.set))
        if taken := {"detector", "laser", "stage"} & set(given):
            raise InputError(f"{taken.pop()!r} is not a setting. See: flimctl calibrate --help")
        if not {"reference", "check"} <= set(given):
            raise InputError(
                "Two dyes are needed. Add [dyes.reference] and [dyes.check] to the profile, or give their "
                "lifetimes in ns: --set reference=1.0 --set check=4.0"
            )
        stage = next((own for own in session.devices.values() if isinstance(own, Stage)), None)
        print(f"Calibrating {name}: the reference dye, the dark, then the second dye.", flush=True)
        session.RE(calibrate(detectors[name], detectors[name].laser, stage, **given))


def _show_trend(trend: pd.DataFrame) -> None:
    if trend.empty:
        print("The store holds no calibration.")
        return
    shown = trend.drop(columns="verdict").assign(time=trend["time"].dt.floor("min"), uid=trend["uid"].str[:8])
    print(shown.to_string(index=False, na_rep="", float_format="{:.4g}".format))
