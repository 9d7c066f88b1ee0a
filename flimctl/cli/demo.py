"""``flimctl demo``: one sweep of the simulated microscope, from laser pulse to picture."""

import argparse

import numpy as np

from flimctl import Session, read
from flimctl.plans import gate_sweep
from flimctl.plots import overview


def run(args: argparse.Namespace) -> None:
    """Sweep, store, analyse, draw, and compare with the specimen's true lifetimes."""
    print(
        "Starting the simulated microscope. The first time, its kernels take a while to compile.", flush=True
    )
    store = args.store or args.out / "runs"
    with Session("sim-widefield", store=store) as session:
        session.subscribe("lsq")
        session.subscribe("phasor")
        camera, laser = session.devices["camera"], session.devices["laser"]
        session.RE(
            gate_sweep(camera, laser, gates=30, step_ns=0.504, exposure_s=0.033, md={"sample": "demo"})
        )
        uid = session.db[-1].metadata["start"]["uid"]
        print(
            f"Recorded 30 gates of {camera.shape[0]} × {camera.shape[1]} pixels as run {uid[:8]} in {store}.",
            flush=True,
        )
        maps, phasor = (session.results(uid, name).load() for name in ("lsq", "phasor"))
        data, truth = read(session.db[uid]).load(), camera.truth()

    fitted = maps["status"] == 0
    error_ns = (maps["tau"] - truth["tau"]).where(fitted & (truth["brightness"] > 0))
    phase_error_ns = (phasor["tau_phase"] - truth["tau"]).where(error_ns.notnull())
    covered = (abs(error_ns) < maps["tau_sd"]).sum() / error_ns.count()
    photons = float(maps["photons"].where(fitted).median())
    print(f"Fitted {int(fitted.sum()):,} pixels, with a median of {photons:.0f} photons.")
    print("Error against the known lifetimes:")
    for name, error in (("lsq", error_ns), ("phasor", phase_error_ns)):
        print(
            f"  {name:7}median size {float(abs(error).median()):.3f} ns, "
            f"RMS {float(np.sqrt((error**2).mean())):.3f} ns, mean {float(error.mean()):+.3f} ns"
        )
    print(
        f"  lsq's error bars (±1 tau_sd) cover the truth in {float(covered):.0%} of the pixels; 68% is ideal."
    )
    args.out.mkdir(parents=True, exist_ok=True)
    title = f"Simulated cells, 30 gates in 1 s: median error {float(abs(error_ns).median()):.2f} ns"
    overview(maps, data, title=title).savefig(args.out / "demo.png", dpi=110)
    print(f"Wrote {args.out / 'demo.png'}")
