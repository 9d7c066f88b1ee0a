"""Speed and precision of `lsq`, beside flimlib on the first of the same pixels."""

from functools import partial

import numpy as np

import flimctl
from benchmarks.cases import case
from benchmarks.peers import flimlib_fit
from benchmarks.timing import best_seconds, one_thread_seconds

PEER_PIXELS = 4096
ROWS = [("G200", True), ("G200", False), ("G30", True), ("G30", False), ("T256", False), ("T256 bi", False)]


def listed(values: np.ndarray, digits: int) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def rms(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.nanmean(errors**2, axis=1))


def measure(name: str, fits_gate: bool) -> tuple[str, str]:
    """Return the case's row in each table."""
    own = case(name)
    fit = partial(flimctl.analyze, own.five_free() if fits_gate else own.data, components=own.components)
    peer = flimlib_fit(own, PEER_PIXELS)
    maps, truth_ns = fit(), own.tau_ns.values.reshape(own.components, -1)
    error_ns = maps["tau"].values.reshape(truth_ns.shape) - truth_ns
    answered = maps["status"].values.ravel() == 0
    covered = (abs(error_ns) < maps["tau_sd"].values.reshape(truth_ns.shape))[:, answered].mean(axis=1)
    peer_error_ns = np.sort(peer(), axis=0) - truth_ns[:, :PEER_PIXELS]
    own_us = one_thread_seconds(fit) / answered.size * 1e6
    peer_us = best_seconds(peer, 3)[0] / PEER_PIXELS * 1e6
    label = name + ("" if own.data.kind == "tcspc" else ", five free" if fits_gate else ", calibrated")
    return (
        f"| {label} | {own_us:.2f} | {peer_us:.1f} | {peer_us / own_us:.0f}× | {best_seconds(fit)[0]:.3f} |",
        f"| {label} | {answered.mean():.2%} | {listed(rms(error_ns), 3)} "
        f"| {listed(rms(error_ns) / own.bound_ns(fits_gate=fits_gate), 2)} "
        f"| {listed(np.nanmean(error_ns, axis=1), 4)} | {listed(100 * covered, 0)} "
        f"| {listed(rms(peer_error_ns), 3)} |",
    )


def global_fit() -> None:
    pair = case("T256 bi", (512, 512))
    fit = partial(flimctl.analyze, pair.data, components=2, shared=True)
    tau_ns = fit()["tau"].median(["y", "x"]).values
    print(f"Global fit, 512 × 512 × 256: {best_seconds(fit)[0]:.2f} s; lifetimes {listed(tau_ns, 3)} ns")


def low_counts() -> None:
    own, random = case("T256", (1, 1)).data, np.random.default_rng(0)
    biases = []
    for tau_ns in (0.5, 1, 2, 3, 5):
        curve = flimctl.expected_counts(
            own.delay_ns, period_ns=own.period_ns, response=own.response, tau_ns=tau_ns
        )
        counts = curve.expand_dims(x=50_000)
        counts = counts.copy(data=random.poisson(100 * counts + 0.02))
        data = flimctl.Decays(counts, period_ns=own.period_ns, response=own.response)
        biases.append(
            f"{flimctl.analyze(data, background=0.02)['tau'].mean() / tau_ns - 1:+.1%} at {tau_ns} ns"
        )
    print(f"Bias at 100 photons, background known: {', '.join(biases)}")


def main() -> None:
    speeds, precisions = zip(*(measure(*row) for row in ROWS), strict=True)
    print("| Case | lsq, µs a pixel on one core | flimlib | Ratio | lsq on all cores, s |")
    print("|---" * 5 + "|", *speeds, "", sep="\n")
    print("| Case | Answered | RMSE, ns | RMSE / bound | Bias, ns | ±1 sd covers, % | flimlib's RMSE, ns |")
    print("|---" * 7 + "|", *precisions, "", sep="\n")
    global_fit()
    low_counts()


if __name__ == "__main__":
    main()
