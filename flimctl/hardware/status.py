"""Work that a device does while the RunEngine waits for it."""

import threading
from collections.abc import Callable

from ophyd.status import StatusBase, StatusTimeoutError


class Task(StatusBase):  # type: ignore[misc]
    """The status of `work`, which runs in a thread and fails after `timeout_s`.

    `on_failure` makes the hardware safe. The RunEngine shows a failed status to the user, so its text
    names the cause.
    """

    def __init__(
        self,
        description: str,
        work: Callable[[], object],
        *,
        timeout_s: float,
        on_failure: Callable[[], object] = lambda: None,
    ) -> None:
        self._description = description
        self._handle_failure = on_failure
        super().__init__(timeout=timeout_s)
        self._thread = threading.Thread(target=self._run, args=(work,), name=description, daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_finished()

    def join(self, timeout_s: float) -> None:
        """Wait for the work to end, whatever its outcome."""
        self._thread.join(timeout_s)

    def __repr__(self) -> str:
        if isinstance(self._exception, StatusTimeoutError):
            return (
                f"{self._description} did not finish within {self.timeout:.3g} s. "
                "Check the device and its connection, or raise its timeout_s in the profile."
            )
        return f"{self._description} failed: {self._exception}" if self._exception else self._description


def finished() -> StatusBase:
    """Return the status of something that is already done."""
    status = StatusBase()
    status.set_finished()
    return status
