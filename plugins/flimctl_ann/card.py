"""The model card: what a model was trained on, and how it did on curves that it never saw."""

from flimctl_ann.axis import Axis, Frozen
from flimctl_ann.kernel import MAX_BACKGROUND, MAX_PILE_UP, MIN_FRAMES
from flimctl_ann.recipe import Recipe

BACKGROUND_SHARE = 0.05


class Trial(Frozen):
    """The errors at one lifetime and brightness. They are None if no curve had an answer."""

    tau_ns: float
    photons: float
    bound_ns: float
    flagged: float
    rmse_ns: float | None = None
    bias_ns: float | None = None
    coverage: float | None = None


class Card(Frozen):
    """Held-out results."""

    flagged: float
    """The share of curves, from all over the ranges, that got no answer."""
    coverage: float
    """The share of the others whose true lifetime lies within one ``tau_sd``."""
    trials: tuple[Trial, ...]

    def markdown(self, name: str, axis: Axis, recipe: Recipe) -> str:
        """Return the card as text."""
        response = {
            "gate": {"t0": recipe.t0_ns, "Gate width": recipe.width_ns},
            "gaussian": {"Response's centre": recipe.t0_ns, "Response's deviation": recipe.width_ns},
            "measured": {"Response's shift": recipe.t0_ns},
        }[axis.shape]
        noise = "Poisson"
        if axis.piles_up:
            noise += ", with and without pile-up "
            noise += f"({MIN_FRAMES} frames or more, up to {MAX_PILE_UP:g} photons a frame)"
        if recipe.read_noise:
            noise += f", with read noise of up to {recipe.read_noise:.3g} photons"
        facts = {
            "Axis": str(axis),
            **{
                key: f"{low:.3g} to {high:.3g} ns"
                for key, (low, high) in ({"Lifetime": recipe.tau_ns} | response).items()
            },
            "Signal": f"{recipe.photons[0]:,.0f} to {recipe.photons[1]:,.0f} photons",
            "Background": f"up to {MAX_BACKGROUND:.0%} of all counts",
            "Noise": noise,
            "Training": f"preset {recipe.preset or 'default'}, {recipe.curves:,} curves, "
            f"{recipe.steps:,} steps, seed {recipe.seed}",
            "Flagged inside these ranges": f"{self.flagged:.2%}",
            "Within one `tau_sd`": f"{self.coverage:.1%}",
        }
        free = "lifetime, amplitude and background" + ", t0 and width" * (axis.shape == "gate")
        lines = [
            f"# Model {name}",
            "",
            "| | |",
            "|---|---|",
            *(f"| {key} | {text} |" for key, text in facts.items()),
        ]
        lines += [
            "",
            f"Held-out curves without pile-up, with {BACKGROUND_SHARE:.0%} background.",
            f"Free in the CRLB: {free}.",
            "A dim decay's estimate is pulled towards the training range, "
            "so its RMSE can lie below the CRLB.",
            "",
            "| Photons | τ, ns | RMSE, ns | CRLB, ns | Bias, ns | Within `tau_sd` | Flagged |",
            "|--:|--:|--:|--:|--:|--:|--:|",
        ]
        for trial in self.trials:
            values = (
                trial.photons,
                trial.tau_ns,
                trial.rmse_ns,
                trial.bound_ns,
                trial.bias_ns,
                trial.coverage,
                trial.flagged,
            )
            styles = (",.0f", ".2g", ".3f", ".3f", "+.3f", ".0%", ".1%")
            cells = (
                "" if value is None else format(value, style)
                for value, style in zip(values, styles, strict=True)
            )
            lines.append(f"| {' | '.join(cells)} |")
        return "\n".join(lines) + "\n"
