"""What an analysis allocates beyond its result, as a share of its input. Kernels allocate nothing."""

import tracemalloc
import warnings
from dataclasses import replace

import flimctl
from benchmarks.cases import case

SETTINGS = [
    ("lsq", {}),
    ("lsq", {"binning": 2}),
    ("lsq", {"components": 2, "shared": True}),
    ("lsq", {"preset": "paper"}),
    ("phasor", {}),
    ("phasor", {"median_size": 3}),
]


def added_share(data: flimctl.Decays, analysis: str, settings: dict[str, object]) -> float:
    flimctl.analyze(data.isel(y=slice(16)), analysis, **settings)
    tracemalloc.start()
    maps = flimctl.analyze(data, analysis, **settings)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return (peak - maps.nbytes) / data.counts.nbytes


def main() -> None:
    warnings.simplefilter("ignore", flimctl.FlimctlWarning)
    labels = [" ".join([name, *(f"{k}={v}" for k, v in settings.items())]) for name, settings in SETTINGS]
    print(f"| Case | Response | {' | '.join(labels)} |", "|---" * (2 + len(labels)) + "|", sep="\n")
    for name in ("G200", "G30", "T256"):
        known = case(name).data
        for label, data in (("given", known), ("estimated", replace(known, response=None))):
            shares = (f"{added_share(data, *row):.2f}" for row in SETTINGS)
            print(f"| {name} | {label} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
