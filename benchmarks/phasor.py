"""`phasor` with a known response, beside PhasorPy's uncorrected transform of the same array."""

from functools import partial

import flimctl
from benchmarks.cases import case
from benchmarks.peers import phasorpy_phasor
from benchmarks.timing import best_seconds


def main() -> None:
    print(
        "| Case | phasor, ms | PhasorPy, ms | Ratio | Reading the array once, ms |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for name in ("G200", "G30", "T256"):
        own = case(name)
        works = partial(flimctl.analyze, own.data, "phasor"), phasorpy_phasor(own), own.data.counts.values.max
        own_ms, peer_ms, floor_ms = (1e3 * best_seconds(work, 15)[0] for work in works)
        print(f"| {name} | {own_ms:.1f} | {peer_ms:.1f} | {peer_ms / own_ms:.1f}× | {floor_ms:.1f} |")


if __name__ == "__main__":
    main()
