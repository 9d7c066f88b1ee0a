"""Simulation-based calibration of both stages of `bnp`: a right sampler ranks the truth evenly."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import stats

from tests.bnp_calibration import QUANTITIES, ranks

STAGES = {
    "Search": (2000, partial(ranks, sweeps=500)),
    "Two species": (300, partial(ranks, sweeps=200, species=2)),
}

if __name__ == "__main__":
    print("p of χ² on ten bins of ranks\n")
    print(f"| Stage | Data sets | {' | '.join(QUANTITIES)} |", "|---" * (2 + len(QUANTITIES)) + "|", sep="\n")
    with ProcessPoolExecutor() as pool:
        for name, (replicates, rank) in STAGES.items():
            found = np.array(list(pool.map(rank, range(replicates), chunksize=20)))
            p = (stats.chisquare(np.histogram(own, 10, (0, 1 + 1e-9))[0]).pvalue for own in found.T)
            print(f"| {name} | {replicates} | {' | '.join(f'{value:.3f}' for value in p)} |", flush=True)
