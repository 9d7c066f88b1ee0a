"""Talking to a running queue."""

import contextlib
import getpass
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bluesky_queueserver_api import BPlan
from bluesky_queueserver_api.zmq import REManagerAPI

from flimctl.errors import FlimctlError, InputError
from flimctl.keys import key_folder

if TYPE_CHECKING:
    from flimctl.protocol.reading import Text

KEY_VARIABLE = "QSERVER_ZMQ_PUBLIC_KEY"
GROUP = "primary"
_SETTLE_S = 120


def folder_of(port: int) -> Path:
    """Return the folder of the keys and the data of the queue on this port."""
    return key_folder(f"queue-{port}")


class Queue:
    """A queue on this computer."""

    def __init__(self, api: Any) -> None:
        self.api = api

    def submit(self, protocol: Text | str) -> str:
        """Add a protocol, or the rest of the one whose uid is given. Return its uid."""
        if isinstance(protocol, str):
            uid, text, name = protocol, "", "the rest"
        else:
            uid, text, name = str(uuid.uuid4()), protocol.model_dump_json(), protocol.path.name
        item = BPlan("run_protocol", uid=uid, text=text)
        item.meta = {"protocol_file": name}
        self.api.item_add(item, user=getpass.getuser(), user_group=GROUP)
        return uid

    def profile(self) -> str:
        """Return the name of the instrument's profile."""
        return str(self.api.re_metadata()["re_metadata"]["profile"])

    def state(self) -> str:
        """Return ``running``, ``paused``, ``ready`` for the next item, or ``halted``."""
        status = self.api.status(reload=True)
        if status["manager_state"] == "idle":
            return "ready" if status["queue_autostart_enabled"] else "halted"
        return "paused" if status["manager_state"] == "paused" else "running"

    def items(self) -> Iterator[tuple[str, Any]]:
        """Yield each item that has ended, is running or waits, with its state."""
        yield from (
            (item["result"]["exit_status"], item) for item in self.api.history_get(reload=True)["items"]
        )
        listed = self.api.queue_get(reload=True)
        if listed["running_item"]:
            yield self.state(), listed["running_item"]
        yield from (("waiting", item) for item in listed["items"])

    def remove(self, uid: str) -> None:
        """Drop the waiting item whose uid begins so."""
        found = [item for state, item in self.items() if state == "waiting" and uid_of(item).startswith(uid)]
        if len(found) != 1:
            raise InputError(f"{len(found)} waiting items match {uid!r:.80}. See: flimctl queue list")
        self.api.item_remove(uid=found[0]["item_uid"])

    def pause(self) -> None:
        """Pause the running item at once, which darkens the laser, and start no other."""
        self.api.queue_autostart(False)
        deadline = time.monotonic() + _SETTLE_S
        while self.state() == "running":
            if time.monotonic() > deadline:
                raise FlimctlError(f"The queue has not paused within {_SETTLE_S} s. See its terminal.")
            # It is refused between two items, and while an earlier request is under way.
            with contextlib.suppress(self.api.RequestFailedError):
                self.api.re_pause(option="immediate")
            time.sleep(0.1)

    def resume(self) -> None:
        """Go on with the paused item, and with those that wait."""
        if not self.api.status(reload=True)["worker_environment_exists"]:
            self.open()
        if self.state() == "paused":
            self.api.re_resume()
        self.api.queue_autostart(True)

    def stop(self) -> None:
        """End the running item, which keeps what it has taken, and start no other."""
        self.pause()
        if self.state() == "paused":
            self.api.re_stop()
            self.api.wait_for_idle(timeout=_SETTLE_S)

    def open(self) -> None:
        """Start the worker process, which connects to the instrument."""
        self.api.environment_open()
        self.api.wait_for_idle(timeout=600)
        if not self.api.status(reload=True)["worker_environment_exists"]:
            raise FlimctlError("The queue could not open the instrument. Check it with: flimctl doctor")

    def shut_down(self) -> None:
        """Stop, close the instrument and end the server. The items that wait are kept."""
        self.stop()
        if self.api.status(reload=True)["worker_environment_exists"]:
            self.api.environment_close()
            self.api.wait_for_idle(timeout=_SETTLE_S)
        self.api.send_request(method="manager_stop", params={"option": "safe_on"})


def uid_of(item: Any) -> str:
    """Return the uid by which users know an item: a protocol's own, or else the queue's."""
    return str(item["kwargs"]["uid"] if item["name"] == "run_protocol" else item["item_uid"])


@contextlib.contextmanager
def connected(port: int, *, answer_s: float = 5.0, key: str | None = None) -> Iterator[Queue]:
    """Yield the queue on this port. Its key is that of the user who started it, or in `KEY_VARIABLE`."""
    file = folder_of(port) / "client.key"
    key = key or os.environ.get(KEY_VARIABLE) or (file.read_text(encoding="utf-8") if file.exists() else None)
    if not key or len(key.strip()) != 40:
        raise InputError(f"Start a queue with 'flimctl queue start', or put its key in {KEY_VARIABLE}.")
    api = REManagerAPI(
        zmq_control_addr=f"tcp://127.0.0.1:{port}", zmq_public_key=key.strip(), timeout_recv=answer_s
    )
    try:
        yield Queue(api)
    except api.RequestTimeoutError, api.WaitTimeoutError:
        raise FlimctlError(f"No queue answers this key on port {port}. See: flimctl queue start") from None
    except api.RequestFailedError as error:
        raise FlimctlError(f"The queue refuses: {error.response.get('msg')}") from None
    finally:
        api.close()
