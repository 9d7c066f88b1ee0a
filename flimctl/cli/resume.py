"""``flimctl resume``: the rest of a protocol."""

import argparse

from flimctl.cli.run import concluded, show_warnings
from flimctl.protocol.running import resume_protocol


def run(args: argparse.Namespace) -> int:
    """Go on with a protocol, and return the exit code."""
    show_warnings()
    if outcome := resume_protocol(args.store, args.uid):
        return concluded(outcome)
    print("That protocol is finished." if args.uid else "The last protocol is finished.")
    return 0
