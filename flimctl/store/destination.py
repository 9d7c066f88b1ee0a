"""Opening a store for writing, whether it is a folder or a server."""

import contextlib
from collections.abc import Iterator

from flimctl.store.address import Address, StorePlace, folder_for
from flimctl.store.catalog import Store
from flimctl.store.forwarding import Forwarder
from flimctl.store.server import Server, Unreachable


@contextlib.contextmanager
def destination(store: StorePlace, api_key: str | None = None) -> Iterator[tuple[Store, Forwarder | None]]:
    """Yield the folder that is written, and for a server what sends it on."""
    address, server = Address.of(store, api_key), None
    if address:
        try:
            server = Server(address, create=True)
        except Unreachable:
            # A server that has never answered is more likely a typing error than an outage.
            if not address.outbox.exists():
                raise
    opened = Store.open(folder_for(store), create=True)
    with contextlib.ExitStack() as stack:
        stack.callback(opened.release)
        forwarder = stack.enter_context(Forwarder(opened, address, server)) if address else None
        yield opened, forwarder
