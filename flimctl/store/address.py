"""Where a store is: a folder, or the URL of a Tiled server."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from platformdirs import user_data_path

from flimctl.errors import InputError

KEY_VARIABLE = "TILED_API_KEY"

type StorePlace = str | os.PathLike[str]


@dataclass(frozen=True)
class Address:
    """A server. Its `url` holds no key, and may be shown."""

    url: str
    api_key: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, store: StorePlace, api_key: str | None = None) -> Address | None:
        """Return the server that `store` names, or None for a folder."""
        if not str(store).lower().startswith(("http://", "https://")):
            return None
        try:
            parts = urlsplit(str(store))
            is_whole = bool(parts.hostname) and parts.port != 0 and not parts.username
        except ValueError:
            is_whole = False
        if not is_whole:
            raise InputError(f"Write a store's URL as http://HOST:PORT, and put its key in {KEY_VARIABLE}.")
        (in_url, *_) = parse_qs(parts.query).get("api_key", [""])
        url = f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
        return cls(url, (api_key or in_url or os.environ.get(KEY_VARIABLE, "")).strip() or None)

    @property
    def outbox(self) -> Path:
        """The store on this computer that is written first, and sent on from there."""
        return user_data_path("flimctl") / "outbox" / hashlib.sha256(self.url.encode()).hexdigest()[:16]


def folder_for(store: StorePlace) -> Path:
    """Return the folder that this computer writes for `store`."""
    address = Address.of(store)
    return (address.outbox if address else Path(store)).expanduser().resolve()
