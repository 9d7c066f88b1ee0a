"""The shipped networks against their targets: precision, error bars, the simulated camera and speed."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

import flimctl
from benchmarks.ann_cases import FIGURE_TAUS_NS, g200, paper_case, rms, uniform
from benchmarks.cases import case
from benchmarks.timing import best_seconds
from flimctl.plans import gate_sweep
from flimctl_ann import load_model, train
from flimctl_ann.kernel import DARK_GATES
from flimctl_ann.library import SHIPPED


def report(name: str, maps: xr.Dataset, tau_ns: xr.DataArray, bound_ns: float | None = None) -> None:
    error_ns = maps["tau"] - tau_ns
    ratio = f" = {rms(error_ns) / bound_ns:.2f} × CRLB" if bound_ns else ""
    covered = float((abs(error_ns) < maps["tau_sd"]).sum() / error_ns.count())
    print(
        f"  {name:38}RMSE {rms(error_ns):.4f} ns{ratio}; ±1 tau_sd covers {covered:.1%}; "
        f"{float((maps['status'] != 0).mean()):.2%} flagged"
    )


def precision() -> None:
    print("Precision (targets: 0.070 ns in the paper's case, 1.15 × CRLB, 63 to 73 %, under 1 %)")
    tau_ns = uniform(0.5, 5)
    for name, preset in (("paper's case", None), ("paper's case, preset=paper", "paper")):
        report(name, flimctl.analyze(paper_case(tau_ns), "ann", preset=preset), tau_ns)
    for name in ("G200", "G30"):
        known = case(name, (100, 1024))
        for label, data, fits_gate in (
            (name, known.five_free(), True),
            (f"{name}, calibrated", known.data, False),
        ):
            (bound_ns,) = known.bound_ns(fits_gate=fits_gate)
            report(label, flimctl.analyze(data, "ann"), known.tau_ns, bound_ns)
    biases_ns = [
        float(flimctl.analyze(g200([(tau, 1.0)]), "ann")["tau"].mean()) - tau for tau in FIGURE_TAUS_NS
    ]
    print(f"  bias on G200 at nine lifetimes: at most {np.abs(biases_ns).max():.4f} ns (target 0.02)")


def camera() -> None:
    print("Simulated camera, 200 × 400 pixels (target at high counts: 0.05 ns from lsq)")
    overrides = {"camera": {"shape": (200, 400), "real_time": False, "seed": 0}}
    with (
        tempfile.TemporaryDirectory() as folder,
        flimctl.Session(store=folder, overrides=overrides) as session,
    ):
        devices = session.devices["camera"], session.devices["laser"]
        for gates, step_ns, exposure_s, least in ((200, 0.108, 0.5, 14_000), (30, 0.504, 0.033, 100)):
            session.RE(gate_sweep(*devices, gates=gates, step_ns=step_ns, exposure_s=exposure_s))
            data, truth = flimctl.read(session.db[-1]).load(), devices[0].truth()
            ann, lsq = flimctl.analyze(data, "ann"), flimctl.analyze(data, "lsq")
            signal = truth["brightness"] * exposure_s * truth["width_ns"] / step_ns
            lit = (signal > least) & ~truth["hot"]
            gap_ns, error_ns = ((ann["tau"] - other["tau"]).where(lit) for other in (lsq, truth))
            print(
                f"  {gates} gates, over {least:,} photons, "
                f"median {float(ann['photons'].where(lit).median()):,.0f} counts: "
                f"ann − lsq {float(gap_ns.mean()):+.4f} ± {float(gap_ns.std()):.4f} ns, "
                f"mean size {float(abs(gap_ns).mean()):.4f} ns; RMSE {rms(error_ns):.4f} ns, "
                f"lsq {rms((lsq['tau'] - truth['tau']).where(lit)):.4f} ns; ±1 tau_sd covers "
                f"{float((abs(error_ns) < ann['tau_sd']).sum() / error_ns.count()):.1%}; "
                f"{float((ann['status'] != 0).where(lit).mean()):.2%} of lit pixels flagged"
            )


def speed() -> None:
    # Training leaves oneDNN off, but it is Keras's default.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
    from flimctl_ann.learning import to_keras

    print("1024 × 1024 × 200 (targets: 0.5 s, 4 × Keras, no slower than NumPy)")
    data = case("G200", (1024, 1024)).five_free()
    own_s, _ = best_seconds(lambda: flimctl.analyze(data, "ann"))
    print(f"  {'ann':50}{own_s:.3f} s")
    layers, counts = load_model(SHIPPED / "paper-200.npz").paper, data.counts.values.reshape(200, -1)

    def scaled(block: np.ndarray) -> np.ndarray:
        values = block.astype(np.float32)
        values -= values[:DARK_GATES].mean(axis=0)
        values /= values.max(axis=0)
        return values.T

    def in_numpy(block: int) -> None:
        for start in range(0, counts.shape[1], block):
            values = scaled(counts[:, start : start + block])
            for layer in layers:
                values = values @ layer[1:]
                values += layer[0]
                np.maximum(values, 0, out=values)

    network, inputs = to_keras(layers, "relu"), np.ascontiguousarray(scaled(counts))

    def in_keras(batch: int) -> None:
        network.predict(inputs, batch_size=batch, verbose=0)

    for name, work in (("NumPy", in_numpy), ("Keras, on inputs already scaled", in_keras)):
        seconds, size = min(
            (best_seconds(lambda w=work, n=n: w(n), 3)[0], n) for n in 2 ** np.arange(12, 17).astype(object)
        )
        print(
            f"  {f'paper network, {name}':50}{seconds:.3f} s at its best, "
            f"{size} a batch: {seconds / own_s:.1f} × ann"
        )
    paper_s, _ = best_seconds(lambda: flimctl.analyze(data, "ann", preset="paper"))
    lsq_s, _ = best_seconds(lambda: flimctl.analyze(data, "lsq"), 3)
    print(f"  {'ann, preset=paper':50}{paper_s:.3f} s\n  {'lsq':50}{lsq_s:.3f} s")


def training() -> None:
    with tempfile.TemporaryDirectory() as folder:
        began, path = time.perf_counter(), Path(folder, "model.npz")
        train("sim-widefield", delays_ns=np.arange(200) * 0.108, out=path, progress=False)
        print(f"Training for 200 gates: {time.perf_counter() - began:.0f} s (target: about 180)")
        tau_ns = uniform(0.5, 5)
        report("paper's case", flimctl.analyze(paper_case(tau_ns), "ann", model=path), tau_ns)


if __name__ == "__main__":
    precision()
    camera()
    speed()
    training()
