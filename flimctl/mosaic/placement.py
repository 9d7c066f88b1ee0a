"""One position for every tile, from all matches between neighbours at once."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from flimctl.mosaic.registration import THINNEST_PX, Image, Match, register
from flimctl.vector.compiling import in_threads

type Floats = NDArray[np.float64]

# Tiles that meet only at a corner are linked through their other neighbours.
_LEAST_SHARED_SIDE = 0.3
_MOST_NEIGHBOURS = 12
_STAGE_WEIGHT = 1e-6
_WORST_RESIDUAL_PX = 1.5


def place(
    intensity: Callable[[int], Image], stage_px: Floats, shape: tuple[int, int], reach_px: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return each tile's position, and whether it was registered.

    Tiles that are linked keep the mean of their stage positions, and a tile with no link keeps its own.
    """
    pairs, tile = _neighbours(stage_px, shape), lru_cache(maxsize=48)(intensity)
    matches: list[Match | None] = [None] * len(pairs)

    def work(at: int, _: int) -> None:
        first, second = pairs[at].tolist()
        matches[at] = register(tile(first), tile(second), stage_px[second] - stage_px[first], reach_px)

    in_threads(work, len(pairs), 1)
    found = [match for match in matches if match]
    pairs = pairs[np.array([match is not None for match in matches], bool)]
    errors_px = (
        np.reshape([match.offset_px for match in found], (-1, 2)) - np.diff(stage_px[pairs], axis=1)[:, 0]
    )
    weights = np.array([match.score**2 / (1.01 - min(match.correlation, 1) ** 2) for match in found])
    while len(pairs):
        moves_px = _solved(len(stage_px), pairs, errors_px, weights)
        residuals_px = abs(np.diff(moves_px[pairs], axis=1)[:, 0] - errors_px).max(axis=1)
        if residuals_px.max() <= _WORST_RESIDUAL_PX:
            return stage_px + moves_px, np.isin(np.arange(len(stage_px)), pairs)
        # A false match disagrees with the loops that it closes.
        kept = residuals_px < max(0.8 * residuals_px.max(), _WORST_RESIDUAL_PX)
        pairs, errors_px, weights = pairs[kept], errors_px[kept], weights[kept]
    return stage_px, np.zeros(len(stage_px), bool)


def _neighbours(stage_px: Floats, shape: tuple[int, int]) -> NDArray[np.intp]:
    """Return (pair, 2): the tiles that overlap enough, in an order that keeps few of them in use."""
    scaled = stage_px / shape
    _, nearest = KDTree(scaled).query(scaled, _MOST_NEIGHBOURS + 1, p=np.inf, distance_upper_bound=1)
    own = np.broadcast_to(np.arange(len(scaled))[:, None], np.shape(nearest))
    pairs = np.stack([own, nearest], axis=-1)[(nearest < len(scaled)) & (nearest != own)]
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    shared = 1 - abs(np.diff(scaled[pairs], axis=1)[:, 0])
    return np.asarray(
        pairs[(shared.max(axis=1) >= _LEAST_SHARED_SIDE) & (shared * shape >= THINNEST_PX).all(axis=1)]
    )


def _solved(tiles: int, pairs: NDArray[np.intp], errors_px: Floats, weights: Floats) -> Floats:
    rows = np.arange(len(pairs)).repeat(2)
    links = sparse.csr_array((np.tile([-1.0, 1.0], len(pairs)), (rows, pairs.ravel())), (len(pairs), tiles))
    weighted = links.T @ sparse.diags_array(weights / weights.min())
    return np.asarray(
        spsolve((weighted @ links + _STAGE_WEIGHT * sparse.eye_array(tiles)).tocsc(), weighted @ errors_px)
    )
