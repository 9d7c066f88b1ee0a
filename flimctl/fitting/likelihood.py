"""The model of a group of pixels, and the slope and curvature of its likelihood."""

from flimctl.fitting.problem import PER_FRAME, READ_VARIANCE, THETA, Components, Problem, parameter_rows
from flimctl.physics.convolution import BY_GATE, BY_LOG_TAU, SIGNAL, GateTerms
from flimctl.physics.detection import score, variance
from flimctl.vector.compiling import inline
from flimctl.vector.lanes import Lanes, Rows, registers, splat


@inline
def model_at(
    problem: Problem, components: Components, gate: GateTerms, theta: Rows, curves: Rows, delay: int, by: Rows
) -> Lanes:
    """Return the expected photons at one delay, and write their derivative `by` each parameter."""
    amplitude_at, background_at, width_at, _ = parameter_rows(components)
    size = BY_GATE + len(gate)
    by[background_at] = problem.image.detector.background_scale[delay]
    photons = theta[background_at] * by[background_at]
    for term in range(len(gate)):
        by[width_at + term] = 0.0
    for c in range(len(components)):
        curve = curves + (c * problem.grid.rows + problem.grid.sample_row[delay]) * size
        exposed = theta[amplitude_at + c] * problem.image.detector.signal_scale[delay]
        photons += exposed * curve[SIGNAL]
        by[amplitude_at + c] = curve[SIGNAL] * problem.image.detector.signal_scale[delay]
        by[c] = exposed * curve[BY_LOG_TAU]
        for term in range(len(gate)):
            by[width_at + term] += exposed * curve[BY_GATE + term]
    return photons


@inline
def accumulate(
    problem: Problem,
    components: Components,
    gate: GateTerms,
    group: Rows,
    counts: Rows,
    curves: Rows,
    gradient: Rows,
    fisher: Rows,
) -> Lanes:
    """Write the log-likelihood's gradient and the Fisher matrix, and return Pearson's χ²."""
    n = 2 * len(components) + 1 + len(gate)
    detector, per_frame, read_variance = problem.image.detector, group[PER_FRAME], group[READ_VARIANCE]
    theta, by = registers(), registers()
    for i in range(n):
        theta[i], gradient[i] = group[THETA + i], 0.0
    for i in range(n * n):
        fisher[i] = 0.0
    chi2 = splat(0.0)
    for k in range(problem.samples.delay.size):
        delay = problem.samples.delay[k]
        photons = model_at(problem, components, gate, theta, curves, delay, by)
        if problem.least_squares:
            information, slope = splat(1.0), counts[delay] - photons
            chi2 += slope * slope
        else:
            own_per_frame = per_frame * detector.frame_scale[delay]
            spread = variance(photons, detector.piles_up, own_per_frame, read_variance)
            information = 1.0 / spread
            slope = score(counts[delay], information, own_per_frame, read_variance)
            chi2 += slope * slope * spread
        for i in range(n):
            gradient[i] += slope * by[i]
            for j in range(n):
                if j <= i:
                    fisher[i * n + j] += (information * by[i]) * by[j]
    return chi2
