"""Opening a store for reading."""

from flimctl.store.address import Address, StorePlace
from flimctl.store.runs import Runs


def open_store(store: StorePlace = "runs", *, api_key: str | None = None) -> Runs:
    """Return the acquisitions in a store, as a databroker catalogue.

    Parameters
    ----------
    store
        A folder, or a Tiled server's URL. A folder may be in use by another process, and may have been
        moved, copied or left by a crash.
    api_key
        A server's key; by default that in the environment variable ``TILED_API_KEY``.
    """
    # Each needs libraries that the other does not.
    if address := Address.of(store, api_key):
        from flimctl.store.server import Server

        return Server(address, create=False).runs()
    from flimctl.store.catalog import Store

    return Store.open(store, create=False).runs()
