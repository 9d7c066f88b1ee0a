"""How a conformance check states what it needs. Unlike ``assert``, this survives ``python -O``."""

from collections.abc import Callable

type Lit = Callable[[], bool]


def require(holds: object, otherwise: str) -> None:
    """Fail the check unless `holds` is true."""
    if not holds:
        raise AssertionError(otherwise)


def refused(action: Callable[[], object], what: str, kind: type[Exception]) -> None:
    """Fail the check unless `action` raises `kind`."""
    try:
        action()
    except kind:
        return
    raise AssertionError(f"it accepts {what}")
