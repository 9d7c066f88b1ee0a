"""The Dask cluster that ``--scheduler`` names."""

import contextlib
import gc
import logging
import os
from collections.abc import Iterator
from typing import Any

from flimctl.errors import InputError

_CONNECT_S = 10


@contextlib.contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """Yield the client of the cluster at an address, or of that many one-thread workers on this computer."""
    from distributed import Client

    with contextlib.ExitStack() as resources:
        cluster: Any = scheduler
        if scheduler.lstrip("-").isdecimal():
            most = 4 * (os.process_cpu_count() or 1)
            if not 0 < int(scheduler) <= most:
                raise InputError(
                    f"--scheduler {scheduler}: give 1 to {most} workers, or a cluster's address."
                )
            cluster = resources.enter_context(_local_cluster(int(scheduler)))
        try:
            client = resources.enter_context(
                Client(cluster, timeout=_CONNECT_S, direct_to_workers=cluster is not scheduler)
            )
        except (OSError, ValueError, TypeError) as error:
            reason = str(error)
        else:
            yield client
            return
    # Collected while the next client starts, the one that failed would wait for a lock that this holds.
    gc.collect()
    raise InputError(
        f"--scheduler {scheduler} cannot be reached: {reason}. Give an address such as "
        "tls://HOST:8786, or a number of workers to start here."
    )


@contextlib.contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """Yield a cluster that only this process has the key of: whoever can use one can run code as its user."""
    import dask
    from distributed import LocalCluster

    # Dask always opens HTTP ports, which ask for no key. Without routes they serve nothing.
    settings: dict[str, object] = {f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}
    # Its profiler only feeds a dashboard.
    with (
        dask.config.set(settings | {"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
