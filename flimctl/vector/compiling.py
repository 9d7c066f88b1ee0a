"""How kernels are compiled, cached and spread over threads."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.registry import cpu_target

from flimctl.parallel import on_worker

# Kernels allocate nothing, so they need no reference counting.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a part of a kernel. It cannot be called from Python."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that releases the GIL, and cache it on disk."""
    _start_numba()
    # Numba watches only a kernel's own file. Its cache is filed by name, so this covers the inlined parts.
    function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename).parent)}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


@cache
def _start_numba() -> None:
    """Fill Numba's tables now: two threads that both make its first call can find them half filled."""
    cpu_target.target_context.refresh()


@cache
def _sources_digest(own_folder: Path) -> str:
    root = Path(__file__).parent.parent
    folders = {own_folder, *(root / part for part in ("vector", "physics", "fitting"))}
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def in_threads(work: Callable[[int, int], object], count: int, chunk: int) -> None:
    """Call ``work(start, stop)`` for chunks of ``range(count)``, on ``NUMBA_NUM_THREADS`` threads.

    A task of a Dask cluster keeps to its own thread.
    """
    starts = iter(range(0, count, chunk))

    def drain() -> None:
        for start in starts:
            work(start, min(start + chunk, count))

    threads = 1 if on_worker() else min(numba.config.NUMBA_NUM_THREADS, -(-count // chunk))
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        # After Ctrl-C or an error, leave the other threads nothing to start.
        for _ in starts:
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool: a forked child cannot use its parent's threads."""
    return ThreadPoolExecutor(os.process_cpu_count(), thread_name_prefix="flimctl-kernel")
