"""``ann`` beside ``lsq`` on data that is not what it was trained on.

With FLIMCTL_TEST_DATA set, that includes measured files. Each gets a model with a quarter of the training.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import flimctl
from benchmarks.ann_cases import g200
from flimctl_ann import train


def compare(name: str, data: flimctl.Decays, model: Path | None = None, **settings: object) -> None:
    ann, lsq = flimctl.analyze(data, "ann", model=model, **settings), flimctl.analyze(data, "lsq", **settings)
    fitted = lsq["status"] == 0
    both = fitted & (ann["status"] == 0)
    medians = (
        " | ".join(
            f"{float(values.where(both).median()):.3f}" for values in (ann["tau"], ann["tau_sd"], lsq["tau"])
        )
        if both.any()
        else " | | "
    )
    print(
        f"| {name} | {float(ann['photons'].where(fitted).median()):,.0f} "
        f"| {1 - float(both.sum() / fitted.sum()):.1%} | {medians} |",
        flush=True,
    )


def as_gates(data: flimctl.Decays, width_ns: float, step_ns: float) -> flimctl.Decays:
    """Return TCSPC bins summed into square gates that overlap. Their noise is shared, unlike a camera's."""
    bin_ns = data.delay_ns[1] - data.delay_ns[0]
    width, step = round(width_ns / bin_ns), round(step_ns / bin_ns)
    bins = data.counts.transpose("delay", ...).isel(delay=data.delay_ns + bin_ns / 2 < data.period_ns)
    starts = np.arange(0, bins.sizes["delay"], step)
    gates = [bins.values.take(range(start, start + width), 0, mode="wrap").sum(axis=0) for start in starts]
    counts = xr.DataArray(gates, dims=bins.dims, coords={"delay": (starts + width / 2) * bin_ns})
    return flimctl.Decays(counts, period_ns=data.period_ns, response=flimctl.GateResponse(order=20))


def simulated() -> None:
    for photons in (1_200, 14_000):
        for order in (2, 4, 12):
            compare(f"2.5 ns, gate of order {order}", g200([(2.5, 1.0)], order, photons))
        compare("0.5 ns (30 % of photons) and 2.7 ns", g200([(0.5, 0.3), (2.7, 0.7)], photons=photons))
        compare("2 ns (50 %) and 3 ns", g200([(2.0, 0.5), (3.0, 0.5)], photons=photons))
        for tau_ns in (0.05, 12.0):
            compare(f"{tau_ns:g} ns", g200([(tau_ns, 1.0)], photons=photons))


def measured(folder: Path) -> None:
    dye = (
        folder / "flimflam/2018-06-12_01-3_100nMvf21cl_c1.sdt",
        folder / "flimflam/2018-06-12_IRF01_laser4.sdt",
    )
    nadh = flimctl.read(folder / "pytcspc/SDT_c01.sdt", response=folder / "pytcspc/IRF.sdt").isel(channel=1)
    images = {
        "Voltage dye": flimctl.read(dye[0], response=dye[1]).bin(2),
        "NAD(P)H": nadh.bin(16),
        "Hazelnut": flimctl.read(folder / "hazelnut/ptu_stack_FLIM_z10.ptu").bin(4),
    }
    for name, data in images.items():
        for label, own, least in ((name, data, 200), (f"{name}, as gates", as_gates(data, 3.8, 0.5), 1_500)):
            with tempfile.TemporaryDirectory() as scratch:
                model = train(
                    own, out=Path(scratch, "model.npz"), steps=9_000, curves=400_000, progress=False
                )
                compare(label, own, model.path, min_photons=least)


if __name__ == "__main__":
    warnings.simplefilter("ignore", flimctl.FlimctlWarning)
    print("Medians over the pixels that both answer. Flagged: by ann, of those that lsq answers.\n")
    print("| Data | Counts | Flagged | `ann`, ns | `tau_sd`, ns | `lsq`, ns |\n|---|--:|--:|--:|--:|--:|")
    simulated()
    if folder := os.environ.get("FLIMCTL_TEST_DATA"):
        measured(Path(folder))
