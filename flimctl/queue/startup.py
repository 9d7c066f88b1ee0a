"""What the queue's worker process loads: the instrument's Session, its devices, and the plans for them."""

import os
from typing import Any

from bluesky.utils import MsgGenerator

from flimctl import plans
from flimctl.errors import InputError
from flimctl.protocol.execution import Execution, Stopped
from flimctl.protocol.reading import Text
from flimctl.protocol.record import records
from flimctl.protocol.running import new_record
from flimctl.queue.server import PROFILE_VARIABLE, STORE_VARIABLE
from flimctl.session import Session


def namespace() -> dict[str, Any]:
    """Open the Session, and return all that the queue may name."""
    session = Session(os.environ[PROFILE_VARIABLE], os.environ[STORE_VARIABLE], analysis_timeout_s=1e6)

    def run_protocol(uid: str, text: str = "") -> MsgGenerator[None]:
        """Execute a protocol that flimctl queue submit has packed, or what is left of the one named uid."""
        record = next(records(session.store.folder.root, uid), None)
        if record is None and not text:
            raise InputError(f"The store has no protocol {uid}.")
        record = record or new_record(Text.model_validate_json(text)).model_copy(update={"uid": uid})
        outcome = yield from Execution(session, record).plan()
        # The queue then halts, with this protocol at its head.
        if outcome.stopped:
            raise Stopped(outcome.stopped)

    own = {name: getattr(plans, name) for name in plans.__all__}
    return {"RE": session.RE, **session.devices, **own, "run_protocol": run_protocol}
