"""Working through jobs so that one that fails does not stop the others."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from flimctl.analysis.checking import naming
from flimctl.cli.job import Job
from flimctl.errors import FlimctlError
from flimctl.extensions import explained, in_brief
from flimctl.progress import progress_bar

_NAMED_FAILURES = 5


class Batch:
    """The tally of one command's sources, with a bar for them on a terminal."""

    def __init__(self, sources: int) -> None:
        self._sources = sources
        self._failed: list[str] = []
        self._skipped = 0
        self._bar = progress_bar("Sources", sources, "source", disable=sources < 2 or None)

    @contextlib.contextmanager
    def attempt(self, title: str) -> Iterator[None]:
        """Report what goes wrong with one source, and go on."""
        try:
            yield
        except Exception as error:
            reason = (text := explained(error)) or in_brief(error)
            if self._sources == 1:
                raise FlimctlError(text or f"{title} failed. {reason}") from error
            self._failed.append(title)
            self._bar.write(f"flimctl: {title} failed. {reason}", sys.stderr)
            self._bar.update()

    def skip(self, line: str) -> None:
        """Count a source that an earlier command has done."""
        self._skipped += 1
        self._print([line])

    def run_here(self, jobs: Iterable[Job]) -> None:
        """Do one job after another."""
        for job in jobs:
            with self.attempt(job.title):
                self._print(job.here())

    def run_on(self, client: Any, jobs: Iterable[Job]) -> None:
        """Give each job to a worker. Those whose data comes in pieces are led from here, and share all."""
        from distributed import KilledWorker, as_completed

        # As a method, a job is opaque to Dask, which would otherwise look for arrays to compute in it.
        submitted = {client.submit(job.on_worker, pure=False): job for job in jobs}
        for future in as_completed(list(submitted)):
            job = submitted.pop(future)
            with self.attempt(job.title):
                with (
                    naming(job.analysis)
                    if isinstance(future.exception(), KilledWorker)
                    else contextlib.nullcontext()
                ):
                    lines = future.result()
                self._print(lines or job.here())
                if not job.entry.is_finished():
                    raise FlimctlError(
                        f"Its worker wrote {job.stem} elsewhere. Give an --out that all share."
                    )

    def close(self) -> None:
        """Say how it went, and raise if any source failed."""
        self._bar.close()
        if self._sources > 1:
            done = self._sources - self._skipped - len(self._failed)
            print(f"{done} analysed, {self._skipped} done before, {len(self._failed)} failed")
        if self._failed:
            named = self._failed[:_NAMED_FAILURES] + ["..."] * (len(self._failed) > _NAMED_FAILURES)
            raise FlimctlError(f"Not analysed: {', '.join(named)}. The same command tries only those again.")

    def _print(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._bar.write(line, sys.stderr if line.startswith("Warning: ") else sys.stdout)
            sys.stdout.flush()
        self._bar.update()
