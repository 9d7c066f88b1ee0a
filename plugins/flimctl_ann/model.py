"""A trained model, and its file: arrays and JSON in a NumPy archive, so that loading one runs no code."""

import hashlib
import itertools
import os
import uuid
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat, ValidationError

from flimctl.api import InputError
from flimctl_ann.axis import Axis, Frozen
from flimctl_ann.card import Card
from flimctl_ann.kernel import BLOCK, EXTRA_INPUTS, QUANTITIES, Layers
from flimctl_ann.recipe import Recipe

MAX_BYTES = 20_000_000
NETWORKS = ("estimator", "decoder", "paper")

type Network = tuple[NDArray[np.float32], ...]
"""For each dense layer, its biases and then a row of weights for each input."""


class Metadata(Frozen):
    """All of a model but its weights."""

    format: Literal[1] = 1
    axis: Axis
    recipe: Recipe
    group_stop: tuple[int, ...]
    sd_correction: tuple[float, float] = (0.0, 0.0)
    """The slope and offset of a line in ln(tau_sd / tau) that is added to it, to give the right coverage."""
    chi2_base: PositiveFloat = 1.0
    chi2_per_photon: NonNegativeFloat = 0.0
    """With `chi2_base`, the χ² that all but a few held-out curves stay under."""
    card: Card | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The networks for one axis.

    Attributes
    ----------
    metadata
        The axis, the recipe and the card.
    estimator
        From a decay to ln τ, t0, width and background, each with its deviation.
    decoder
        From the first three back to a curve, to check them against the decay.
    paper
        The gated SPAD paper's network, or no layers.
    path
        The file that holds it, once there is one.
    """

    metadata: Metadata
    estimator: Network
    decoder: Network
    paper: Network = ()
    path: Path | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # The kernel checks no bounds, so every size is checked here.
        stops, delays = self.metadata.group_stop, len(self.metadata.axis.delay_ns)
        if stops[-1:] != (delays,) or (np.diff(stops, prepend=0) <= 0).any():
            raise ValueError("its groups do not divide its delays")
        ends = {
            "estimator": (len(stops) + EXTRA_INPUTS, 2 * QUANTITIES),
            "decoder": (QUANTITIES - 1, len(stops)),
        }
        if self.paper or self.metadata.recipe.preset:
            ends["paper"] = (delays, 1)
        for name, (size, last) in ends.items():
            for layer in getattr(self, name):
                if (
                    layer.dtype != np.float32
                    or layer.shape[:-1] != (size + 1,)
                    or not np.isfinite(layer).all()
                ):
                    raise ValueError(f"the layers of its {name} do not fit together, or are not finite")
                size = layer.shape[1]
            if size != last or not getattr(self, name):
                raise ValueError(f"its {name} lacks a layer")

    def __repr__(self) -> str:
        return f"<Model {self.digest} for {self.metadata.axis}>"

    @cached_property
    def digest(self) -> str:
        """A short name that differs whenever the weights do."""
        layers = (*self.estimator, *self.decoder, *self.paper)
        return hashlib.sha256(b"".join(layer.tobytes() for layer in layers)).hexdigest()[:12]

    @cached_property
    def packed(self) -> tuple[Layers, Layers, Layers]:
        """The networks as the kernel takes them."""
        return _packed(self.estimator, True), _packed(self.decoder, True), _packed(self.paper, False)

    @property
    def card(self) -> str:
        """The model card, as Markdown."""
        metadata = self.metadata
        return metadata.card.markdown(self.digest, metadata.axis, metadata.recipe) if metadata.card else ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, and its card beside it with the suffix ``.md``."""
        path = Path(path)
        arrays = {f"{name}_{at}": layer for name in NETWORKS for at, layer in enumerate(getattr(self, name))}
        text = np.frombuffer(self.metadata.model_dump_json().encode(), np.uint8)
        # A live run may be looking into the folder, and must never see half a file.
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        with partial.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, metadata=text, **arrays)
        partial.replace(path)
        path.with_suffix(".md").write_text(self.card, encoding="utf-8")


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a model that `train` wrote."""
    if not Path(path).is_file():
        raise InputError(f"There is no model file {path}. Make one with: flimctl train SOURCE --out {path}")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds over {MAX_BYTES // 1_000_000} MB")
            names = archive.namelist()

            def array(name: str) -> NDArray[np.float32]:
                with archive.open(f"{name}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            def network(name: str) -> Network:
                layers = (f"{name}_{at}" for at in itertools.count())
                return tuple(map(array, itertools.takewhile(lambda layer: f"{layer}.npy" in names, layers)))

            metadata = Metadata.model_validate_json(array("metadata").tobytes())
            return Model(metadata, *map(network, NETWORKS), path=Path(path))
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"metadata {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except Exception as error:
        # A damaged archive fails in the ZIP, zlib or NumPy layer, each with errors of its own.
        cause = str(error)
    raise InputError(
        f"{path} is damaged, or is not a model of this version of flimctl ({cause}). "
        "Delete it, and make a new one with: flimctl train SOURCE"
    )


def _packed(network: Network, is_smooth: bool) -> Layers:
    blocks = [np.zeros(0, np.float32)]
    for layer in network:
        padded = np.pad(layer, ((0, 0), (0, -layer.shape[1] % BLOCK)))
        blocks.append(padded.reshape(len(layer), -1, BLOCK).swapaxes(0, 1).ravel())
    sizes = [len(layer) - 1 for layer in network[:1]] + [layer.shape[1] for layer in network]
    return Layers(np.concatenate(blocks), np.array(sizes, np.int64), is_smooth)
