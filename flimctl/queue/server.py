"""Starting bluesky-queueserver for a profile, on loopback and behind a key."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import zmq

from flimctl.errors import InputError
from flimctl.keys import kept_key
from flimctl.queue.client import GROUP, Queue, connected, folder_of
from flimctl.queue.redis import running_redis

PROFILE_VARIABLE, STORE_VARIABLE = "FLIMCTL_QUEUE_PROFILE", "FLIMCTL_QUEUE_STORE"

_STARTUP = "from flimctl.queue.startup import namespace as _namespace\n\nglobals().update(_namespace())\n"
_MANAGER = (
    "import sys; from bluesky_queueserver.manager.start_manager import start_manager as s; sys.exit(s())"
)
_OPTIONS = ("--quiet", "--permitted-re-metadata-keys", "/profile")
_ALLOWED = {"allowed_plans": [":^[^_]"], "allowed_devices": [":^[^_]:?.*"], "allowed_functions": []}


@contextlib.contextmanager
def running_queue(profile: Path, store: str, port: int) -> Iterator[tuple[Queue, subprocess.Popen[bytes]]]:
    """Yield a queue with its instrument open, and its process. Redis takes the port after `port`."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {port}: {error}. Choose another --port, or: flimctl queue shutdown"
        ) from None
    folder = folder_of(port)
    secret = kept_key(folder / "server.key", lambda: zmq.curve_keypair()[1].decode())
    key = kept_key(folder / "client.key", lambda: zmq.curve_public(secret.encode()).decode())
    with contextlib.ExitStack() as stack:
        redis = os.environ.get("FLIMCTL_REDIS") or stack.enter_context(running_redis(folder, port + 1))
        own = {PROFILE_VARIABLE: str(profile), STORE_VARIABLE: store, "FLIMCTL_REDIS": redis}
        # Keys go by the environment: any user can see a command's arguments.
        own |= {"QSERVER_ZMQ_PRIVATE_KEY_FOR_SERVER": secret, "QSERVER_CONFIG": str(_configure(folder, port))}
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MANAGER, *_OPTIONS], env=os.environ | own, start_new_session=True
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        queue = stack.enter_context(connected(port, answer_s=60, key=key))
        # What was waiting before may no longer be on the stage.
        queue.api.queue_autostart(False)
        queue.open()
        queue.api.queue_autostart(not any(state == "waiting" for state, _ in queue.items()))
        try:
            yield queue, process
        finally:
            if process.poll() is None:
                queue.shut_down()
                process.wait(30)


def _configure(folder: Path, port: int) -> Path:
    """Write the server's files, as JSON, which is YAML too. Return that of its settings."""
    settings = {
        "network": {"zmq_control_addr": f"tcp://127.0.0.1:{port}", "redis_addr": "${FLIMCTL_REDIS}"},
        "startup": {
            "startup_script": str(folder / "startup.py"),
            "existing_plans_and_devices_path": str(folder / "plans.yaml"),
            "user_group_permissions_path": str(folder / "permissions.yaml"),
        },
    }
    permissions = {"user_groups": dict.fromkeys(("root", GROUP), _ALLOWED)}
    files = {
        "startup.py": _STARTUP,
        "settings.yaml": json.dumps(settings),
        "permissions.yaml": json.dumps(permissions),
    }
    # The server fills this in, but warns of it until then.
    files["plans.yaml"] = json.dumps({"existing_plans": {}, "existing_devices": {}})
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "settings.yaml"
