"""Whether chains agree, by ArviZ's rank-normalised split R-hat and bulk effective sample size."""

import numpy as np
from numpy.typing import NDArray

MAX_RHAT, MIN_ESS = 1.05, 100


def rhat_and_ess(draws: NDArray[np.floating]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return both for each quantity of (chain, draw, ...) draws."""
    from arviz_stats.base import array_stats

    with np.errstate(invalid="ignore", divide="ignore"):
        rhat, ess = (
            measure(draws, chain_axis=0, draw_axis=1) for measure in (array_stats.rhat, array_stats.ess)
        )
    # A chain that never moved has no variance to compare.
    return np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)
