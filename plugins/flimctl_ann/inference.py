"""Applying a model to an image, without TensorFlow."""

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Setup
from flimctl.api import vector as v
from flimctl_ann.encoding import encoding
from flimctl_ann.kernel import BLOCK, NAMES, Judge, infer, scratch_rows
from flimctl_ann.model import Model


def predict(
    model: Model, setup: Setup, max_misfit: float = 1.0
) -> tuple[dict[str, NDArray[np.float32]], NDArray[np.uint8]]:
    """Return flattened maps and their status, for an image whose used delays are the model's."""
    metadata, recipe, image = model.metadata, model.metadata.recipe, setup.image
    assert image.used.size == metadata.group_stop[-1]
    judge = Judge(
        *model.packed,
        limits=recipe.limits(),
        log_tau_scale=recipe.log_tau_scale(),
        tau_ns=recipe.tau_ns,
        min_photons=recipe.photons[0],
        max_photons=recipe.photons[1],
        max_read_variance=(1.05 * recipe.read_noise) ** 2,
        sd_correction=metadata.sd_correction,
        chi2_base=metadata.chi2_base,
        chi2_per_photon=metadata.chi2_per_photon,
        max_misfit=float(max_misfit),
    )
    code = encoding(setup, recipe, metadata.group_stop)
    widest = max(int(layers.sizes.max(initial=0)) for layers in model.packed) + BLOCK
    outputs, status = np.empty((len(NAMES), setup.pixels), np.float32), np.empty(setup.pixels, np.uint8)

    def work(start: int, stop: int) -> None:
        memory = v.scratch(scratch_rows(image.cube.delays, widest))
        infer(image, code, judge, widest, start, stop, memory, outputs, status)

    v.in_threads(work, setup.pixels, 16384)
    return dict(zip(NAMES, outputs, strict=True)), status
