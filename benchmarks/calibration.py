"""Calibrated fits beside their bound, the light that chosen gates save, and the precision plan's promise."""

import tempfile

import numpy as np
import xarray as xr

import flimctl
from benchmarks.ann_cases import rms, uniform
from flimctl.plans import acquire_to_precision, calibrate, gate_sweep

SIMULATOR = {"camera": {"shape": (60, 1024), "real_time": False, "seed": 0}, "stage": {"speed_um_per_s": 1e9}}
EVEN_NS = np.arange(30) * 0.504


def third_dye(session: flimctl.Session) -> None:
    camera, laser, stage = (session.devices[name] for name in ("camera", "laser", "stage"))
    stage.y.put(36_000)
    stage.x.put(10_000)
    truth = camera.truth()
    gates = flimctl.GateResponse(truth["width_ns"], 6, truth["t0_ns"])
    for count, step_ns in ((200, 0.108), (30, 0.504)):
        session.RE(gate_sweep(camera, laser, gates=count, step_ns=step_ns))
        data = flimctl.read(session.db[-1])
        maps, decay = flimctl.analyze(data), {"period_ns": 40.0, "response": gates, "tau_ns": 2.5}
        photons = flimctl.expected_counts(data.delay_ns, **decay).sum("delay") * truth["brightness"] * 0.033
        bound_ns = flimctl.lifetime_bound_ns(
            data.delay_ns, photons=photons, background=truth["dark"] * 0.033, noise=data.noise, **decay
        )
        error_ns = maps["tau"] - 2.5
        left_ns, right_ns = (float(error_ns.isel(x=side).mean()) for side in (slice(128), slice(-128, None)))
        print(
            f"A dye of 2.5 ns, {count} gates: RMSE {rms(error_ns):.4f} ns = "
            f"{rms(error_ns) / rms(bound_ns.where(error_ns.notnull())):.3f} × CRLB for known gates; bias "
            f"{left_ns:+.4f} ns on the left and {right_ns:+.4f} ns on the right; "
            f"±1 tau_sd covers {float((abs(error_ns) < maps['tau_sd']).sum() / error_ns.count()):.1%}"
        )
    stage.y.put(0)
    stage.x.put(0)


def light_saved(name: str, tau_ns: xr.DataArray) -> None:
    """Fit G30 with either gates, at the same exposure. Variance falls as the light rises."""
    gates = flimctl.GateResponse(uniform(3.4, 4.2), 6, uniform(4.2, 4.8))
    decay, noise = {"period_ns": 40.0, "response": gates, "tau_ns": tau_ns}, flimctl.Binomial(255)
    amplitude = 1200 / flimctl.expected_counts(EVEN_NS, **decay).sum("delay")

    def variance(delay_ns: np.ndarray) -> float:
        mean = amplitude * flimctl.expected_counts(delay_ns, **decay) + 1
        counts = mean.copy(data=np.random.default_rng(0).binomial(255, -np.expm1(-mean.values / 255)))
        maps = flimctl.analyze(flimctl.Decays(counts, period_ns=40.0, response=gates, noise=noise))
        assert (maps["status"] == 0).mean() > 0.999
        return rms(maps["tau"] - tau_ns) ** 2

    candidates_ns = np.arange(400) * 0.1
    row = flimctl.GateResponse(gates.width_ns[0], 6, gates.t0_ns[0])
    few = {"period_ns": 40.0, "response": row, "tau_ns": tau_ns[0]}
    photons = amplitude[0] * flimctl.expected_counts(candidates_ns, **few).sum("delay")
    chosen_ns = flimctl.choose_gates(candidates_ns, 30, photons=photons, background=1, noise=noise, **few)
    print(f"Chosen gates, {name}: {variance(chosen_ns) / variance(EVEN_NS):.2f} of the light of even ones")


def promise(session: flimctl.Session) -> None:
    camera, laser = session.devices["camera"], session.devices["laser"]
    truth, doses_s = camera.truth(), []
    wanted = (truth["brightness"] > 1000) & ~truth["hot"]
    for choose_gates in (False, True):
        goal = {"tau_sd_ns": 0.05, "max_dose_s": 200, "foreground": wanted, "choose_gates": choose_gates}
        pilot, uid = session.RE(acquire_to_precision(camera, laser, **goal))
        outcome, maps = session.db[uid]["precision"].read().squeeze(), flimctl.analyze(session.db[uid])
        doses_s.append(float(outcome["dose_s"]) - 30 * flimctl.read(session.db[pilot]).exposure_s)
        error_ns, tau_sd_ns = (maps["tau"] - truth["tau"]).where(wanted), maps["tau_sd"].where(wanted)
        at_limit = abs(tau_sd_ns.values / float(outcome["tau_sd_ns"]) - 1) < 0.05
        print(
            f"0.05 ns in 90 %, {'chosen' if choose_gates else 'even'} gates: {doses_s[-1]:.1f} s of light; "
            f"reports {float(outcome['tau_sd_ns']):.4f} ns; true RMSE "
            f"{np.sqrt(np.mean(error_ns.values[at_limit] ** 2)):.4f} ns in pixels that claim that, and "
            f"{rms(error_ns / tau_sd_ns):.3f} tau_sd in all"
        )
    print(f"  Chosen gates took {doses_s[1] / doses_s[0]:.2f} of the light.")


if __name__ == "__main__":
    light_saved("0.5 to 5 ns", uniform(0.5, 5))
    light_saved("1 ns", uniform(1, 1))
    with tempfile.TemporaryDirectory() as folder, flimctl.Session(store=folder, overrides=SIMULATOR) as own:
        own.RE(calibrate(*(own.devices[name] for name in ("camera", "laser", "stage")), **own.dyes))
        print(own.db[-1]["calibration"].read()["verdict"].item())
        third_dye(own)
        promise(own)
