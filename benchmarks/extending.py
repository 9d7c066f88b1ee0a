"""Exports, what guarding a plugin costs, and the contract for ``bnp``, which is too slow for the tests."""

import tempfile
from functools import partial
from pathlib import Path

import flimctl
from benchmarks.cases import case
from benchmarks.timing import best_seconds
from flimctl.analysis.apply import apply
from flimctl.analysis.checking import maps_from, naming
from flimctl.analysis.discovery import configure
from flimctl.api import Analysis, Decays
from flimctl.isolation import apart, isolating
from flimctl.testing import check_analysis, simulated


def exports(data: Decays) -> None:
    maps = flimctl.analyze(data, "lsq")
    print("| Export | s | MB |", "|---|--:|--:|", sep="\n")
    wanted = [("maps", maps, suffix) for suffix in ("ome.tif", "ome.zarr", "nc", "csv")]
    with tempfile.TemporaryDirectory() as folder:
        for name, thing, suffix in [*wanted, ("decays", data, "ome.tif")]:
            path = Path(folder, f"{name}.{suffix}")
            seconds, _ = best_seconds(partial(flimctl.export, thing, path, overwrite=True), 2)
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            print(f"| `{path.name}` | {seconds:.2f} | {size / 1e6:.1f} |")


def guards(data: Decays) -> None:
    lsq = configure("lsq")
    maps = apply(lsq, data)

    class Ready(Analysis):
        def analyze(self, data: Decays):
            return maps

    def guarded(analysis: Analysis = Ready()) -> None:  # noqa: B008
        with naming(analysis):
            maps_from(analysis, "analyze", data)

    print(f"\nNaming and checking one image's result: {1e6 * best_seconds(guarded, 200)[0]:.0f} µs")
    print(f"lsq in this process: {best_seconds(partial(apply, lsq, data))[0]:.2f} s")
    with isolating(600):
        print(f"Starting the helper: {best_seconds(partial(apart, int), 1)[0]:.1f} s")
        print(f"lsq in the helper: {best_seconds(partial(apart, apply, lsq, data))[0]:.2f} s")


def main() -> None:
    data = case("G30").data
    exports(data)
    guards(data)
    passed = check_analysis("bnp", simulated("tcspc", 2.0, 200, shape=(4, 6)), psf_sd_um=0.27, chains=2)
    print(f"bnp passes the {len(passed)} checks of the contract that apply to it")


if __name__ == "__main__":
    main()
