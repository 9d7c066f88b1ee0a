"""How a conformance check states what it needs. Unlike ``assert``, this survives ``python -O``."""

from collections.abc import Callable, Mapping

type Lit = Callable[[], bool]


class Inapplicable(Exception):
    """A check has nothing to say about this plugin."""


def run_checks(subject: str, checks: Mapping[str, Callable[[], None]]) -> list[str]:
    """Return the names of the checks that passed, or raise one error with all that failed."""
    passed, failed = [], []
    for name, check in checks.items():
        try:
            check()
            passed.append(name)
        except Inapplicable:
            continue
        except Exception as error:
            failed.append(f"{name}: {error}" if isinstance(error, AssertionError) else f"{name}: {error!r}")
    require(not failed, "\n- ".join([f"{subject} fails {len(failed)} of its checks.", *failed]))
    return passed


def words_for(check: Callable[..., None]) -> str:
    """Return what a check requires, which its name says."""
    return check.__name__.strip("_").replace("_", " ")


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
