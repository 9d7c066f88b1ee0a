"""``flimctl run``: a protocol, with nobody there."""

import argparse
import logging
import sys
from datetime import timedelta

from flimctl.protocol.execution import Outcome
from flimctl.protocol.running import dry_run, run_protocol

INCOMPLETE, STOPPED = 3, 4


def run(args: argparse.Namespace) -> int:
    """Run a protocol or only check it, and return the exit code."""
    if args.dry_run or args.connect:
        _show_needs(args)
        return 0
    show_warnings()
    return concluded(run_protocol(args.protocol, args.store, out=args.out))


def show_warnings() -> None:
    """Print what goes wrong as it happens. Each step is in the protocol's log alone."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    logging.getLogger("flimctl").handlers = [handler]
    # It would print a traceback for Ctrl-C.
    logging.getLogger("bluesky").addHandler(logging.NullHandler())


def concluded(outcome: Outcome) -> int:
    """Say how a protocol ended, and return the exit code for it."""
    run = f" as run {outcome.run[:8]}" if outcome.run else ""
    print(f"Took {outcome.images - outcome.missing} of {outcome.images} images{run}. See {outcome.out}")
    if outcome.stopped or outcome.problems:
        print("flimctl: put that right, and go on with: flimctl resume", file=sys.stderr)
    return STOPPED if outcome.stopped else INCOMPLETE if outcome.missing or outcome.problems else 0


def _show_needs(args: argparse.Namespace) -> None:
    itinerary, needs = dry_run(args.protocol, args.store, connect=args.connect)
    sizes = dict(zip(("time points", "positions", "planes", "channels"), itinerary.shape, strict=True))
    parts = " × ".join(f"{size:,} {name}" for name, size in sizes.items() if size > 1) or "one position"
    power_mw = itinerary.acquisition.laser.settings.full_power_mw
    dose = (
        f"{needs.full_power_s * power_mw:.3g} mJ" if power_mw else f"{needs.full_power_s:.3g} s at full power"
    )
    bound = "" if needs.measured else "at most "
    print(f"Images    {itinerary.images:,}: {parts}")
    print(f"Duration  {_clock(needs.total_s)}, of which acquiring takes {_clock(needs.acquiring_s)}")
    stored, exported = (f"{size / 1e6:,.1f} MB" for size in (needs.stored_bytes, needs.exported_bytes))
    print(f"Disk      {bound}{stored} in the store, and {exported} of outputs")
    print(f"Light     {needs.lit_s:.3g} s on each position, which is {dose}")
    if not needs.measured:
        print("Read-out and compression are known once this store has run these settings, on any positions.")
    if needs.late:
        print("A time point takes longer than its interval, so the next will start late.")
    print(f"{args.protocol} is within every limit.")


def _clock(duration_s: float) -> str:
    return str(timedelta(seconds=round(duration_s)))
