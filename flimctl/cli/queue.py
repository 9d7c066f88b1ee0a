"""``flimctl queue``: start an instrument's queue, and hand it protocols."""

import argparse
import contextlib
import importlib.util
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from flimctl.cli.text import printable
from flimctl.errors import FlimctlError, InputError

if TYPE_CHECKING:
    from flimctl.protocol.reading import Text
    from flimctl.queue.client import Queue


def run(args: argparse.Namespace) -> None:
    """Carry out one action on the queue."""
    if not importlib.util.find_spec("bluesky_queueserver_api"):
        raise InputError("The queue needs bluesky-queueserver. Install flimctl with its extra [queue].")
    from flimctl.queue.client import connected

    if args.action == "start":
        _start(args)
        return
    with connected(args.port) as queue:
        match args.action:
            case "submit":
                is_uid = re.fullmatch("[0-9a-f-]{8,36}", args.protocol) and not Path(args.protocol).exists()
                uid = queue.submit(args.protocol if is_uid else _checked(args.protocol, queue))
                print(f"Queued as {uid[:8]}.")
            case "list":
                _list(queue)
            case "remove":
                queue.remove(args.uid)
            case "shutdown":
                queue.shut_down()
                return
            case action:
                {"pause": queue.pause, "resume": queue.resume, "stop": queue.stop}[action]()
        state = queue.state()
        print(
            f"The queue is {state}." + " Go on with: flimctl queue resume" * (state in ("paused", "halted"))
        )


def _start(args: argparse.Namespace) -> None:
    from flimctl.profile import load_profile
    from flimctl.queue.client import KEY_VARIABLE, folder_of
    from flimctl.queue.server import running_queue

    profile = load_profile(args.profile).path
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with running_queue(profile, args.store, args.port) as (queue, process):
        print(f"The queue of {profile.stem} is {queue.state()} on 127.0.0.1:{args.port}. Ctrl-C ends it.")
        print(
            f"Other users need the key in {folder_of(args.port) / 'client.key'} as {KEY_VARIABLE}.",
            flush=True,
        )
        if process.wait():
            raise FlimctlError(
                f"The queue's server ended with exit code {process.returncode}. Start it again."
            )


def _checked(path: str, queue: Queue) -> Text:
    """Refuse now what would halt the queue in the night."""
    from flimctl.model.devices import DeviceError
    from flimctl.protocol.itinerary import Itinerary
    from flimctl.protocol.reading import Text, read_protocol

    protocol = read_protocol(text := Text.at(path))
    if protocol.profile.path.stem != (served := queue.profile()):
        raise protocol.document.error(
            ("profile",), f"This queue runs {served}. Name that, or another --port."
        )
    # The worker has the devices, and checks what only they know.
    with contextlib.suppress(DeviceError), protocol.profile.connect(Path(), offline=True) as devices:
        Itinerary(protocol, devices)
    return text


def _list(queue: Queue) -> None:
    from flimctl.queue.client import uid_of

    for state, item in queue.items():
        name = item.get("meta", {}).get("protocol_file", item["name"])
        reason = item.get("result", {}).get("msg", "") if state == "failed" else ""
        print(printable(f"{uid_of(item)[:8]}  {state:9}  {item['user']:12}  {name}  {reason}").rstrip())
