"""The Dask cluster that ``--scheduler`` names."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from flimctl.errors import InputError

_CONNECT_S = 10


@contextlib.contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """Yield the client of the cluster at an address, or of that many one-thread workers on this computer."""
    from distributed import Client, LocalCluster

    with contextlib.ExitStack() as resources:
        cluster: Any = scheduler
        if scheduler.lstrip("-").isdecimal():
            if not 0 < int(scheduler) <= (most := 4 * (os.process_cpu_count() or 1)):
                raise InputError(f"--scheduler {scheduler}: give 1 to {most} workers, or a cluster's address.")
            # Whoever reaches a Dask port can run code as this user.
            cluster = LocalCluster(
                n_workers=int(scheduler),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )
            resources.enter_context(cluster)
        try:
            client = resources.enter_context(Client(cluster, timeout=_CONNECT_S))
        except (OSError, ValueError) as error:
            raise InputError(
                f"--scheduler {scheduler} cannot be reached: {error}. Give an address such as "
                "tcp://HOST:8786, or a number of workers to start here."
            ) from None
        yield client
