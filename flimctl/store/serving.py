"""Serving a store's folder to other computers, with one key to read and one to write."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from tiled.config import Authentication

from flimctl.store.catalog import Store, tiled_application
from flimctl.store.folder import Folder

type Application = Callable[[Any, Any, Any], Awaitable[None]]

# Tiled's client posts to these when a list of columns is too long for a URL.
_POSTED_READS = ("/api/v1/table/", "/api/v1/container/full/")


def application(folder: Folder, *, read_key: str, write_key: str) -> Application:
    """Return Tiled's application for a store, which a Session on this computer may be writing too."""
    # Opening it tidies up after a crash or a move.
    Store.open(folder.root, create=True).release()
    tiled = tiled_application(folder, folder.root, Authentication(single_user_api_key=write_key))
    turn = asyncio.Lock()

    def carries(scope: Any, key: str) -> bool:
        given = Headers(scope=scope).get("authorization", "").partition(" ")[2]
        return secrets.compare_digest(given.encode(), key.encode())

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await tiled(scope, receive, send)
        elif scope["method"] in ("GET", "HEAD") or (
            scope["method"] == "POST" and scope["path"].startswith(_POSTED_READS)
        ):
            if carries(scope, read_key):
                MutableHeaders(scope=scope)["authorization"] = f"Apikey {write_key}"
            await tiled(scope, receive, send)
        elif not carries(scope, write_key):
            await JSONResponse({"detail": "This needs the key for writing."}, 403)(scope, receive, send)
        else:
            # A slow upload must not hold the lock, for which the instrument may be waiting.
            messages = [await receive()]
            while messages[-1].get("more_body"):
                messages.append(await receive())

            async def received() -> Any:
                return messages.pop(0) if messages else await receive()

            async with turn:
                with contextlib.ExitStack() as held:
                    await asyncio.to_thread(held.enter_context, folder.writing())
                    await tiled(scope, received, send)

    return guarded
