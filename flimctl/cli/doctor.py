"""``flimctl doctor``: connect to everything in a profile, in the dark, and list all that is wrong."""

import argparse
import tempfile
import textwrap

from flimctl.errors import FlimctlError
from flimctl.profile import Attempt, load_profile


def run(args: argparse.Namespace) -> None:
    """Print a verdict for each device, and fail if there is any problem."""
    profile = load_profile(args.profile)
    with tempfile.TemporaryDirectory() as folder, profile.attempt(folder) as attempt:
        found = {name: _problems(name, attempt) for name in [*profile.devices, *attempt.errors]}
        for name, problems in found.items():
            checked = name in attempt.devices
            verdict = (
                "FAILED" if problems else "ok" if checked else "not checked: it needs a device that failed"
            )
            print(f"{name:{max(map(len, found))}}  {verdict}")
            for problem in problems:
                print(textwrap.indent(problem, "    "))
    if count := sum(map(len, found.values())):
        raise FlimctlError(f"{profile.path.name} has {count} problem{'s' * (count > 1)}.")
    print(f"{profile.path.name} is ready.")


def _problems(name: str, attempt: Attempt) -> list[str]:
    if name in attempt.errors:
        return [str(attempt.errors[name])]
    problems: list[str] = []
    try:
        if device := attempt.devices.get(name):
            with device.reporting():
                problems.extend(device.problems())
    except FlimctlError as error:
        problems.append(str(error))
    return problems
