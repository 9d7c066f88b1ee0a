"""Progress bars, which appear in a terminal or a notebook once work has taken two seconds."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

_DELAY_S, TICK_S = 2, 0.25


class _Bar(tqdm):  # type: ignore[type-arg]
    # By default a bar leaves a thread behind, and its lock a helper process.
    monitor_interval = 0
    _lock = threading.RLock()


def in_notebook() -> bool:
    """Tell whether this process is a Jupyter kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress_bar(description: str, total: float | None, unit: str, **options: Any) -> tqdm[Any]:
    """Return a bar, to be closed with ``with``. It is plain text, which a notebook shows without widgets."""
    shown = {"disable": False, "file": sys.stdout} if in_notebook() else {"disable": None}
    return _Bar(desc=description, total=total, unit=unit, delay=_DELAY_S, leave=False, **shown | options)


def wait_with_bar(
    changed: threading.Condition,
    is_over: Callable[[], object],
    description: str,
    images: Callable[[], tuple[int, int]],
) -> None:
    """Wait on a held condition. `images` tells how many are done, and how many there are."""
    done, total = images()
    with progress_bar(description, total, "image", initial=done, miniters=0) as shown:
        while not changed.wait_for(is_over, TICK_S):
            done, shown.total = images()
            shown.update(done - shown.n)
