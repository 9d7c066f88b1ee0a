"""Fig. 5 of the gated SPAD paper: the mean and deviation of each method at nine lifetimes."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import flimctl
from benchmarks.ann_cases import FIGURE_TAUS_NS, paper_case

METHODS = {
    "lsq": ("lsq", {}, "#c0392b"),
    "ann, preset=paper": ("ann", {"preset": "paper"}, "#2166ac"),
    "ann": ("ann", {}, "#1b9e77"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", nargs="?", type=Path, default=Path("docs/images/ann-fig5.png"))
    out = parser.parse_args().out
    images, truth_ns = [paper_case(tau_ns) for tau_ns in FIGURE_TAUS_NS], np.array(FIGURE_TAUS_NS)
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    found, errors = figure.subplots(1, 2)
    found.plot(truth_ns, truth_ns, "k.", label="truth", zorder=3)
    errors.axhline(0, color="k", linewidth=0.8)
    for at, (label, (name, settings, colour)) in enumerate(METHODS.items()):
        results = [maps["tau"] for maps in flimctl.analyze(images, name, **settings)]
        mean_ns, sd_ns = np.array([(tau.mean(), tau.std()) for tau in results]).T
        style = {"fmt": "s", "color": colour, "markersize": 4, "capsize": 2}
        found.errorbar(truth_ns + 0.1 * (at - 1), mean_ns, sd_ns, label=label, **style)
        errors.errorbar(truth_ns + 0.1 * (at - 1), mean_ns - truth_ns, sd_ns, **style)
        print(f"{label:18} largest bias {np.abs(mean_ns - truth_ns).max():.4f} ns")
    found.set(xlabel="True lifetime, ns", ylabel="Retrieved lifetime, ns", xticks=truth_ns)
    errors.set(xlabel="True lifetime, ns", ylabel="Retrieved − true, ns", xticks=truth_ns)
    found.legend(frameon=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)
    print(f"Wrote {out}")


if __name__ == "__main__":
    main()
