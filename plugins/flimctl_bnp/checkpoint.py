"""Keeping a run's progress in a file of plain arrays, so that it can go on after an interruption."""

import hashlib
import json
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flimctl.api import InputError
from flimctl.api import vector as v
from flimctl_bnp.posterior import Frame, Point
from flimctl_bnp.refinement import Refiner
from flimctl_bnp.search import Census
from flimctl_bnp.trajectory import Metric


class Checkpoint:
    """The file of one image and one set of settings. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, settings: str, *arrays: NDArray[Any]) -> None:
        self._path = None
        self._saved: dict[str, Any] = {}
        if folder is None:
            return
        digest = hashlib.sha256(f"{version('flimctl')} {v.LANES} {settings}".encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"bnp-{digest.hexdigest()[:16]}.npz"
        if self._path.exists():
            try:
                with self._path.open("rb") as file:
                    self._saved = dict(np.load(file))
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"The checkpoint {self._path} is damaged. Delete it to start again."
                ) from error

    def census(self) -> Census | None:
        """Return the saved outcome of the search."""
        return Census._make(self._saved[name] for name in Census._fields) if self._saved else None

    def restore(self, census: Census, refiners: list[Refiner]) -> None:
        """Put new chains into their saved state, if that followed from the same census."""
        if not np.array_equal(self._saved.get("tau_ns", []), census.tau_ns):
            return
        for index, refiner in enumerate(refiners):
            own = {
                name.partition(".")[2]: value
                for name, value in self._saved.items()
                if name.startswith(f"{index}.")
            }
            chain = refiner.chain
            chain.point, chain.step = Point(own["state"], own["modes"]), float(own["step"])
            chain.frame = Frame(own["information"], own["tethers"])
            chain.random.bit_generator.state = json.loads(str(own["random"]))
            refiner.metric = Metric._make(own[f"metric_{name}"] for name in Metric._fields)
            refiner.sweeps, refiner.sums = int(own["sweeps"]), own["sums"]
            refiner.numbers, refiner.probes = list(own["draws"]), list(own["probes"])

    def save(self, census: Census, refiners: list[Refiner]) -> None:
        """Replace the file, in one step."""
        if self._path is None:
            return
        arrays: dict[str, Any] = census._asdict()
        for index, refiner in enumerate(refiners):
            chain = refiner.chain
            own = {
                "state": chain.point.numbers,
                "modes": chain.point.modes,
                "step": chain.step,
                "random": json.dumps(chain.random.bit_generator.state),
                "sweeps": refiner.sweeps,
                "sums": refiner.sums,
                "draws": refiner.numbers,
                "probes": refiner.probes,
                **chain.frame._asdict(),
                **{f"metric_{name}": value for name, value in refiner.metric._asdict().items()},
            }
            arrays |= {f"{index}.{name}": value for name, value in own.items()}
        unfinished = self._path.with_suffix(".new.npz")
        np.savez(unfinished, **arrays)
        unfinished.replace(self._path)
