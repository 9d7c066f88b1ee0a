"""A Redis server of the queue's own, which listens on loopback and needs a password."""

import contextlib
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from flimctl.errors import FlimctlError, InputError
from flimctl.keys import kept_key

_START_S = 20


@contextlib.contextmanager
def running_redis(folder: Path, port: int) -> Iterator[str]:
    """Yield the address of a server that keeps its data in `folder`. The address holds the password."""
    if (program := shutil.which("redis-server") or shutil.which("valkey-server")) is None:
        raise InputError(
            "The queue needs Redis. Install it (apt install redis-server, or redis-server from conda-forge), "
            "or put the address of a running one in FLIMCTL_REDIS."
        )
    password = kept_key(folder / "redis.key", secrets.token_hex)
    # Each change reaches the disk, so that the queue outlasts a power cut.
    settings = f"bind 127.0.0.1\nport {port}\nrequirepass {password}\nappendonly yes\nappendfsync always\n"
    with (
        subprocess.Popen(
            [program, "-", "--logfile", "redis.log"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        ) as process,
        redis.Redis(
            "127.0.0.1", port, password=password, retry=Retry(NoBackoff(), 0), socket_timeout=5
        ) as client,
    ):
        try:
            assert process.stdin
            with process.stdin:
                process.stdin.write(settings.encode())
            deadline = time.monotonic() + _START_S
            # One that a killed queue left behind answers too, and serves as well.
            while not _answers(client):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise FlimctlError(f"Redis did not start on port {port}. See {folder / 'redis.log'}")
                time.sleep(0.05)
            yield f":{password}@127.0.0.1:{port}"
        finally:
            with contextlib.suppress(redis.RedisError):
                client.shutdown()
            process.terminate()


def _answers(client: redis.Redis) -> bool:
    try:
        return bool(client.ping())
    except redis.RedisError:
        return False
