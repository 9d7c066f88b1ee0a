"""A store that is reached over the network."""

import functools

import httpx2 as httpx
from tiled.client import Context, from_context

from flimctl.errors import FlimctlError, InputError
from flimctl.store.address import KEY_VARIABLE, Address
from flimctl.store.runs import NAMES, Catalogues, make_catalogues

_ANSWER_S = 5.0


class Unreachable(FlimctlError):
    """A store's server does not answer."""


def check_answers(address: Address) -> None:
    """Raise `Unreachable` at once for a server that is down. Tiled's client tries for most of a minute."""
    try:
        httpx.get(f"{address.url}/healthz", timeout=_ANSWER_S, verify=_certificates())
    except httpx.HTTPError as error:
        raise Unreachable(f"{address.url} does not answer: {error}. Check that it is running.") from None


# Loading them takes longer than a request.
_certificates = functools.cache(httpx.create_ssl_context)


class Server(Catalogues):
    """A connection to a Tiled server. With `create`, the key must allow writing."""

    def __init__(self, address: Address, *, create: bool) -> None:
        if not address.api_key:
            raise InputError(f"{address.url} needs a key. Put it in the environment variable {KEY_VARIABLE}.")
        check_answers(address)
        try:
            # Lazy arrays outlive the store, so no moment would be right for closing an idle connection.
            context, path = Context.from_any_uri(
                address.url, api_key=address.api_key, headers={"connection": "close"}, show_progress=False
            )
            root = from_context(context, node_path_parts=path)
            if create:
                make_catalogues(root)
                # A key that only reads is refused now, and not after the first run.
                root["acquisitions"].update_metadata({"written_by": "flimctl"}, drop_revision=True)
            if not set(NAMES) <= set(root):
                raise InputError(f"{address.url} holds no flimctl store. Record a run there first.")
        except httpx.HTTPStatusError as error:
            if error.response.status_code in (401, 403):
                raise InputError(
                    f"{address.url} refuses this key{' for writing' * create}. Correct {KEY_VARIABLE}."
                ) from None
            kind = Unreachable if error.response.is_server_error else InputError
            raise kind(f"{address.url} answers {error.response.status_code}. Give a Tiled server.") from None
        except httpx.HTTPError as error:
            raise Unreachable(f"{address.url} stopped answering: {error}.") from None
        super().__init__(root)

    def release(self) -> None:
        """Lazy arrays that were read from it still load."""
        self._forget()
