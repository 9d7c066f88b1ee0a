"""`bnp` against its targets, on scenes whose truth is known. Name parts to run only those."""

import sys
import time
import warnings

import numpy as np
import xarray as xr

import flimctl
from benchmarks.timing import peak_gb
from tests.bnp_scenes import PSF_SD_UM, Scene, blobs, process, strip


def sample(scene: Scene, **settings: object) -> tuple[xr.Dataset, float]:
    began = time.perf_counter()
    maps = flimctl.analyze(scene.data, "bnp", psf_sd_um=PSF_SD_UM, **settings)
    return maps, time.perf_counter() - began


def span(values: object, style: str) -> str:
    return f"{np.min(values):{style}} to {np.max(values):{style}}"


def report(name: str, scenes: list[Scene], **settings: object) -> None:
    """Print a line for each scene and a summary. Errors are those of the runs that found three species."""
    rows, runs = [], [(scene, *sample(scene, **settings)) for scene in scenes]
    for scene, maps, seconds in runs:
        print(f"  {seconds:.0f} s, τ {maps['tau'].values.round(3)} ± {maps['tau_sd'].values.round(3)}")
        if maps.sizes["species"] == 3:
            error_ns, off = abs(maps["tau"] - scene.tau_ns), abs(maps["rate"] - scene.rate).mean(["y", "x"])
            inside = (maps["rate_low"] < scene.rate) & (scene.rate < maps["rate_high"])
            scales = (scene.rate.max(axis=(1, 2)), scene.rate.mean(axis=(1, 2)))
            rows.append(
                [error_ns, error_ns / maps["tau_sd"], *(off / by for by in scales), inside.mean(["y", "x"])]
            )
            print("    map error / max, / mean, coverage:", *np.round(rows[-1][2:], 3), flush=True)
    error_ns, deviations, of_max, of_mean, covered = np.array(rows).swapaxes(0, 1)
    seconds = [seconds for *_, seconds in runs]
    print(
        f"{name}: three species in {len(rows)} of {len(runs)}; "
        f"{sum(not maps['status'].any() for _, maps, _ in runs)} converged, "
        f"R-hat up to {max(float(maps['rhat'].max()) for _, maps, _ in runs):.3f}; "
        f"median {np.median(seconds):.0f} s ({span(seconds, '.0f')}); mean τ error {error_ns.mean():.3f} ns, "
        f"up to {deviations.max():.1f} sd; map error {span(of_max, '.1%')} of the maximum and "
        f"{span(of_mean, '.0%')} of the mean; intervals cover {span(covered, '.1%')}, "
        f"{covered.mean():.1%} on average",
        flush=True,
    )


def dim() -> None:
    report("32 × 32, 100 photons", [(blobs, process)[seed % 2](seed) for seed in range(10)])


def bright() -> None:
    report("32 × 32, 500 photons", [(blobs, process)[seed % 2](seed, 500) for seed in range(6)])


def gaps() -> None:
    cases = [(0.0, 50, False), (0.0, 50, True), (0.8, 50, False), (0.8, 20, False), (0.8, 10, False)]
    for gap_ns, photons, even in [*cases, *((0.3, photons, False) for photons in (10, 20, 50))]:
        results = [sample(strip(seed, gap_ns, photons, even), seed=seed)[0] for seed in range(8)]
        third = sum(maps.sizes["species"] > 2 for maps in results)
        print(
            f"{'Even' if even else 'Strip'}, gap {gap_ns} ns, {100 * photons:,} photons: a third species in "
            f"{third} of 8; {sum(not maps['status'].any() for maps in results)} converged",
            flush=True,
        )


def large() -> None:
    began = time.process_time()
    report("256 × 256, 100 photons", [blobs(0, side=256)], time_budget_s=7200)
    print(f"  {(time.process_time() - began) / 60:.0f} processor minutes; peak memory {peak_gb():.2f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", flimctl.FlimctlWarning)
    sample(strip(0, 0.8), time_budget_s=5)
    parts = {part.__name__: part for part in (dim, bright, gaps, large)}
    for name in sys.argv[1:] or parts:
        parts[name]()
