"""The training set: synthetic decays as a network's inputs, with the answers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from flimctl.api import vector as v
from flimctl_ann.axis import Axis
from flimctl_ann.curves import draw_image, draw_truth, signal_shares
from flimctl_ann.encoding import choose_groups, encoding, features, group_sums
from flimctl_ann.kernel import EXTRA_INPUTS, QUANTITIES
from flimctl_ann.recipe import Recipe

ROW = 2048
# Curves whose noise-free shape is kept, for the decoder.
_SHAPES_PER_ROW = 256
# Whether t0, the width and the background are given, and how often.
_KNOWN = {
    (False, False, False): 0.58,
    (True, True, False): 0.22,
    (True, True, True): 0.08,
    (False, False, True): 0.06,
    (True, False, False): 0.02,
    (False, True, False): 0.02,
    (True, False, True): 0.01,
    (False, True, True): 0.01,
}


class Examples(NamedTuple):
    """Arrays with one row for each curve. Quantities are scaled as `Recipe.scaled` does."""

    inputs: NDArray[np.float32]
    quantities: NDArray[np.float32]
    paper_inputs: NDArray[np.float16]
    """The logarithm of the peak, then the scaled gates. It has no columns but for the paper's preset."""
    shape_quantities: NDArray[np.float32]
    shape_roots: NDArray[np.float32]
    """The root of each group's share of the signal, for the fewer curves of `shape_quantities`."""


def groups_for(axis: Axis, recipe: Recipe) -> tuple[int, ...]:
    """Return the groups of delays that keep the most information about a recipe's curves."""
    random = np.random.default_rng([recipe.seed, 0])
    rows = [signal_shares(axis, draw_truth(axis, recipe, 32, random, margins=False)) for _ in range(32)]
    flat = np.array(axis.background_scale)[:, None]
    # A little background keeps empty delays from looking infinitely informative.
    return choose_groups(
        (np.hstack(rows) + 0.02 * flat / flat.sum())[np.argsort(axis.delay_ns, kind="stable")]
    )


def draw_examples(axis: Axis, recipe: Recipe, group_stop: tuple[int, ...], *, progress: bool) -> Examples:
    """Return a recipe's training set. Each row of curves has its own seed, so threads do not change it."""
    rows, groups, for_paper = recipe.curves // ROW, len(group_stop), recipe.preset == "paper"
    order, inputs = np.argsort(axis.delay_ns, kind="stable"), groups + EXTRA_INPUTS
    made = Examples(
        np.empty((rows, ROW, inputs), np.float32),
        np.empty((rows, ROW, QUANTITIES), np.float32),
        np.empty((rows, ROW, for_paper * (1 + order.size)), np.float16),
        np.empty((rows, _SHAPES_PER_ROW, QUANTITIES - 1), np.float32),
        np.empty((rows, _SHAPES_PER_ROW, groups), np.float32),
    )
    # A sum of Poisson counts is one Poisson count, so such noise need only be drawn once for each group.
    pooled_axis = axis.model_copy(
        update={
            "delay_ns": tuple(np.array(axis.delay_ns)[order][np.array(group_stop) - 1]),
            "signal_scale": (1.0,) * groups,
            "background_scale": tuple(group_sums(np.array(axis.background_scale)[order], group_stop)),
        }
    )

    def draw_row(row: int, _: int) -> None:
        random = np.random.default_rng([recipe.seed, 1, row])
        truth = draw_truth(axis, recipe, ROW, random, margins=True)
        known = list(_KNOWN)[random.choice(len(_KNOWN), p=list(_KNOWN.values()))]
        piles_up = axis.piles_up and row % 2 == 1
        shares = signal_shares(axis, truth)
        pooled = group_sums(shares[order], group_stop).astype(np.float32)
        by_group = not (piles_up or recipe.read_noise or for_paper)
        drawn_axis, drawn, stops = (
            (pooled_axis, pooled, range(1, groups + 1)) if by_group else (axis, shares, group_stop)
        )
        image = draw_image(drawn_axis, recipe, truth, drawn, random, piles_up=piles_up, known=known)
        values = features(image, encoding(image, recipe, stops), for_paper=for_paper)
        values[inputs : inputs + 1] = np.log(values[inputs : inputs + 1])
        made.inputs[row], made.paper_inputs[row] = values[:inputs].T, values[inputs:].T
        for at, quantity in enumerate((np.log(truth.tau_ns), truth.t0_ns, truth.width_ns, truth.background)):
            made.quantities[row, :, at] = recipe.scaled(at, quantity)
        made.shape_quantities[row] = made.quantities[row, :_SHAPES_PER_ROW, :-1]
        made.shape_roots[row] = np.sqrt(pooled[:, :_SHAPES_PER_ROW]).T
        bar.update(ROW)

    with tqdm(
        desc="Drawing", total=rows * ROW, unit="curve", unit_scale=True, mininterval=1, disable=not progress
    ) as bar:
        v.in_threads(draw_row, rows, 1)
    return Examples(*(array.reshape(rows * array.shape[1], array.shape[2]) for array in made))  # type: ignore[arg-type]
