"""A network's inputs: sums over groups of delays, and whatever is known of each pixel."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flimctl.api import Setup, flatten_map
from flimctl.api import vector as v
from flimctl_ann.axis import t0_and_width
from flimctl_ann.kernel import EXTRA_INPUTS, Encoding, encode, scratch_rows
from flimctl_ann.recipe import T0, WIDTH, Recipe

MAX_GROUPS = 48


def choose_groups(shares: NDArray[np.floating]) -> tuple[int, ...]:
    """Return where each group of neighbouring delays ends, given typical curves as (delay, curve).

    Neighbours are merged, cheapest first, by how much less the sums tell the curves apart (in χ²). So
    groups stay narrow where a response rises or falls, and grow wide in the tail.
    """
    sums = list(shares.astype(np.float64))
    stops = list(range(1, len(sums) + 1))

    def cost(at: int) -> float:
        left, right = sums[at], sums[at + 1]
        part = left.sum() / (left.sum() + right.sum())
        return float(((left - part * (left + right)) ** 2 / (left + right)).sum() / (part * (1 - part)))

    costs = np.array([cost(at) for at in range(len(sums) - 1)])
    while len(sums) > MAX_GROUPS:
        at = int(costs.argmin())
        sums[at] = sums[at] + sums.pop(at + 1)
        del stops[at]
        costs = np.delete(costs, at)
        for near in range(max(at - 1, 0), min(at + 1, costs.size)):
            costs[near] = cost(near)
    return tuple(stops)


def group_sums(values: NDArray[np.floating], group_stop: Sequence[int]) -> NDArray[np.floating]:
    """Return the sum over each group, along a first axis that runs from the earliest delay."""
    starts = (0, *group_stop[:-1])
    return np.stack([values[start:stop].sum(axis=0) for start, stop in zip(starts, group_stop, strict=True)])


def encoding(setup: Setup, recipe: Recipe, group_stop: Sequence[int]) -> Encoding:
    """Return how to encode an image whose used delays are a network's."""
    used = np.flatnonzero(setup.used)
    order = used[np.argsort(setup.data.delay_ns[used], kind="stable")]
    flat = group_sums(setup.detector.background_scale[order], group_stop)
    t0_ns, width_ns = t0_and_width(setup, estimated=False)
    nothing, background = np.zeros(1, np.float32), setup.background
    return Encoding(
        order=order.astype(np.int32),
        group_stop=np.array(group_stop, np.int32),
        flat_share=(flat / flat.sum()).astype(np.float32),
        is_known=(t0_ns is not None, width_ns is not None, background is not None),
        t0=nothing if t0_ns is None else recipe.scaled(T0, t0_ns),
        width=nothing if width_ns is None else recipe.scaled(WIDTH, width_ns),
        background=nothing
        if background is None
        else flatten_map(background, setup.data.pixel_sizes) * np.float32(flat.sum()),
    )


def features(setup: Setup, code: Encoding, *, for_paper: bool = False) -> NDArray[np.float32]:
    """Return the rows that `kernel.encode` writes, as (feature, pixel)."""
    image, inputs = setup.image, code.group_stop.size + EXTRA_INPUTS
    values = np.empty((inputs + for_paper * (1 + code.order.size), setup.pixels), np.float32)
    encode(image, code, 0, setup.pixels, v.scratch(scratch_rows(image.cube.delays, inputs)), values)
    return values
