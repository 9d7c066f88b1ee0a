"""``flimctl serve``: a store for other computers to read and write."""

import argparse
import hashlib
import secrets
import socket

import uvicorn

from flimctl.errors import InputError
from flimctl.keys import kept_key, key_folder
from flimctl.store.address import KEY_VARIABLE, Address
from flimctl.store.folder import Folder
from flimctl.store.serving import application


def run(args: argparse.Namespace) -> None:
    """Serve until Ctrl-C."""
    if Address.of(args.store):
        raise InputError("--store is already a server. Give the folder that is to be served.")
    if (args.certificate is None) != (args.private_key is None):
        raise InputError("--certificate and --private-key go together. Give both.")
    try:
        listener = socket.create_server((args.host, args.port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {args.host}:{args.port}: {error}. Choose another --port."
        ) from None
    with listener:
        folder = Folder.checked(args.store, create=True)
        keys = key_folder(f"store-{hashlib.sha256(bytes(folder.root)).hexdigest()[:8]}")
        files = {name: keys / f"{name}.key" for name in ("read", "write")}
        read_key, write_key = (kept_key(path, secrets.token_hex) for path in files.values())
        config = uvicorn.Config(
            application(folder, read_key=read_key, write_key=write_key),
            ssl_certfile=args.certificate,
            ssl_keyfile=args.private_key,
            # A line for each request would show a key that someone put in a URL.
            access_log=False,
            log_level="warning",
        )
        print(f"Serving {folder.root} at http{'s' * config.is_ssl}://{args.host}:{listener.getsockname()[1]}")
        for name, path in files.items():
            print(f"To {name}, put the key in {path} into {KEY_VARIABLE}.", flush=True)
        uvicorn.Server(config).run([listener])
