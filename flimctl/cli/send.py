"""``flimctl send``: bring a server up to date after an outage, without an instrument."""

import argparse

from flimctl.errors import FlimctlError, InputError
from flimctl.store.address import Address
from flimctl.store.destination import destination


def run(args: argparse.Namespace) -> None:
    """Send all that waits on this computer, or fail."""
    if not (address := Address.of(args.store)):
        raise InputError("Only a server is sent to. Give its URL as --store.")
    with destination(args.store) as (_, forwarder):
        if not (forwarder and forwarder.wait(60)):
            raise FlimctlError(f"{address.url} has not taken all runs. Try again once it answers.")
    print(f"{address.url} has all runs of this computer.")
