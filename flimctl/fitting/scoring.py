"""One step of Fisher scoring, within bounds, for a group of pixels."""

import math

from flimctl.fitting.problem import (
    ACTIVE,
    CHI2,
    GAIN,
    ITERATIONS,
    PER_FRAME,
    PHOTONS,
    READ_VARIANCE,
    STATUS,
    THETA,
    Components,
    Problem,
    group_rows,
    parameter_rows,
)
from flimctl.model.status import Status
from flimctl.physics.convolution import BY_GATE, BY_LOG_TAU, SIGNAL, GateTerms
from flimctl.physics.detection import score, variance
from flimctl.vector.compiling import inline
from flimctl.vector.functions import clip, exp_negative, maximum, minimum
from flimctl.vector.lanes import Lanes, Rows, count, magnitude, registers, splat, sqrt, where

# A pixel has converged when its last step, which is still taken, is under about 0.14 standard deviations.
_TOLERANCE = 0.02
# Float32's rounding of the model, which matters only for summed decays of a billion photons.
_TOLERANCE_PER_PHOTON = 1e-10
_MAX_ITERATIONS = 60

# The furthest that one step may go:
_REACH_LOG_TAU = 0.7
_REACH_AMPLITUDE = 0.7
_REACH_GATE_WIDTHS = 0.15


@inline
def _model(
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
def _accumulate(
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
    for k in range(problem.samples.index.size):
        delay = problem.samples.index[k]
        photons = _model(problem, components, gate, theta, curves, delay, by)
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


@inline
def _lower(i: int, j: int, n: int) -> int:
    """Return where a symmetric matrix keeps an item."""
    return max(i, j) * n + min(i, j)


@inline
def _invert(size: tuple[int, ...], fisher: Rows, free: Rows, covariance: Rows) -> None:
    """Invert the part of the Fisher matrix where `free` is 1, by the sweep operator. The rest becomes 0."""
    n = len(size)
    column = registers()
    for i in range(n * n):
        covariance[i] = -fisher[i]
    for k in range(n):
        # Where the data cannot tell two parameters apart, the floor gives a huge variance instead of NaN.
        per_pivot = free[k] / maximum(-covariance[k * n + k], 3e-7 * fisher[k * n + k] + 1e-30)
        for i in range(n):
            column[i] = covariance[_lower(i, k, n)]
        for i in range(n):
            for j in range(n):
                if j <= i:
                    covariance[i * n + j] += (column[i] * per_pivot) * column[j]
        for i in range(n):
            covariance[_lower(i, k, n)] = column[i] * per_pivot
        covariance[k * n + k] = per_pivot


@inline
def _bounded_step(
    size: tuple[int, ...],
    gradient: Rows,
    fisher: Rows,
    free: Rows,
    down: Rows,
    up: Rows,
    step: Rows,
    full: Rows,
) -> None:
    """Write the step between `down` and `up` that gains most, and the covariance in `full`.

    It heads for the best point, stops at the first limit, holds that parameter there, and heads on.
    """
    n = len(size)
    covariance, heading, room = registers(), registers(), registers()
    for i in range(n):
        step[i] = 0.0
    remaining = splat(1.0)
    for leg in range(n):
        _invert(size, fisher, free, covariance)
        if leg == 0:
            for i in range(n * n):
                full[i] = covariance[i]
        travel = splat(1.0)
        for i in range(n):
            heading[i] = 0.0
            for j in range(n):
                heading[i] += covariance[_lower(i, j, n)] * gradient[j]
        if leg:
            for j in range(n):
                pull = splat(0.0)
                for k in range(n):
                    pull += fisher[_lower(j, k, n)] * step[k]
                for i in range(n):
                    heading[i] -= covariance[_lower(i, j, n)] * pull
        for i in range(n):
            gap = where(heading[i] > 0.0, up[i] - step[i], step[i] - down[i])
            room[i] = where(magnitude(heading[i]) > 0.0, maximum(gap, 0.0) / magnitude(heading[i]), 2.0)
            travel = minimum(room[i], travel)
        for i in range(n):
            step[i] += remaining * travel * heading[i]
            free[i] = where(room[i] <= travel, 0.0, free[i])
        remaining = where(travel < 1.0, remaining, 0.0)
        if count(remaining > 0.0) == 0:
            break


@inline
def _unweighted_errors(
    problem: Problem,
    components: Components,
    gate: GateTerms,
    group: Rows,
    counts: Rows,
    curves: Rows,
    covariance: Rows,
    variances: Rows,
) -> Lanes:
    """Write the variance of each ln τ of a least-squares fit under the true noise, and return Pearson's χ²."""
    n = 2 * len(components) + 1 + len(gate)
    by = registers()
    chi2 = splat(0.0)
    for c in range(len(components)):
        variances[c] = 0.0
    for k in range(problem.samples.index.size):
        delay = problem.samples.index[k]
        photons = _model(problem, components, gate, group + THETA, curves, delay, by)
        per_frame = group[PER_FRAME] * problem.image.detector.frame_scale[delay]
        # An unweighted fit can dip below zero where there is little light.
        spread = maximum(
            variance(photons, problem.image.detector.piles_up, per_frame, group[READ_VARIANCE]), 0.5
        )
        chi2 += (counts[delay] - photons) * (counts[delay] - photons) / spread
        for c in range(len(components)):
            influence = splat(0.0)
            for j in range(n):
                influence += covariance[_lower(c, j, n)] * by[j]
            variances[c] += influence * influence * spread
    return chi2


@inline
def _bounded_errors(
    components: Components, n: int, clearance: Lanes, covariance: Rows, variances: Rows
) -> None:
    """Write the variance of each ln τ, given a background that lies `clearance` above its lower bound.

    The bound cuts off the background's distribution, and with it some of the lifetime's uncertainty.
    """
    _, at, _, _ = parameter_rows(components)
    own = maximum(covariance[at * n + at], 1e-30)
    z = maximum(clearance, 0.0) / sqrt(own)
    # The share of its variance that a normal distribution loses when cut z deviations below its peak.
    lost = (2 / math.pi) * exp_negative(z * (0.2 + 0.35 * z))
    for c in range(len(components)):
        variances[c] = covariance[c * n + c] - lost * covariance[at * n + c] * (covariance[at * n + c] / own)


@inline
def advance(
    problem: Problem, components: Components, gate: GateTerms, group: Rows, counts: Rows, curves: Rows
) -> None:
    """Move each active pixel one step, given the model's `curves`, and give those that finish a status."""
    size = components + components + (0,) + gate
    n = len(size)
    amplitude_at, background_at, width_at, _ = parameter_rows(components)
    step_row, low_row, high_row, sd_row, _ = group_rows(components)
    theta, last_step, low, high = group + THETA, group + step_row, group + low_row, group + high_row
    gradient, fisher, covariance, step = registers(), registers(), registers(), registers()
    free, down, up, variances = registers(), registers(), registers(), registers()
    active = group[STATUS] == ACTIVE

    chi2 = _accumulate(problem, components, gate, group, counts, curves, gradient, fisher)
    amplitude = splat(0.0)
    for c in range(len(components)):
        amplitude += theta[amplitude_at + c]
    for i in range(n):
        if i < amplitude_at:
            reach = splat(_REACH_LOG_TAU)
        elif i < background_at:
            reach = _REACH_AMPLITUDE * amplitude
        elif i == background_at:
            reach = splat(1e30)
        else:
            reach = _REACH_GATE_WIDTHS * theta[width_at]
        down[i], up[i] = maximum(low[i] - theta[i], -reach), minimum(high[i] - theta[i], reach)
        free[i] = where(active & (low[i] < high[i]), 1.0, 0.0)
    _bounded_step(size, gradient, fisher, free, down, up, step, covariance)

    gain, slope_at_end = splat(0.0), splat(0.0)
    for i in range(n):
        gain += gradient[i] * step[i]
        slope_at_end += gradient[i] * last_step[i]
    tolerance = _TOLERANCE + _TOLERANCE_PER_PHOTON * group[PHOTONS]
    if problem.least_squares:
        tolerance *= maximum(chi2 * (1 / problem.samples.index.size), 1e-3)
    converged = active & (gain < tolerance)
    # The slopes at both ends of the last step show an overshoot, with no logarithm per gate.
    overshot = ~converged & (slope_at_end < -0.6 * group[GAIN])
    kept = clip(group[GAIN] / (group[GAIN] - slope_at_end), 0.3, 1.0)

    if count(converged):
        if problem.least_squares:
            chi2 = _unweighted_errors(problem, components, gate, group, counts, curves, covariance, variances)
        else:
            _bounded_errors(
                components,
                n,
                theta[background_at] + step[background_at] - low[background_at],
                covariance,
                variances,
            )
        for c in range(len(components)):
            group[sd_row + c] = where(converged, sqrt(variances[c]), group[sd_row + c])
        group[CHI2] = where(converged, chi2, group[CHI2])
    for i in range(n):
        move = where(overshot, (kept - 1.0) * last_step[i], step[i])
        theta[i] = where(active, clip(theta[i] + move, low[i], high[i]), theta[i])
        last_step[i] = where(overshot, kept * last_step[i], step[i])
    group[GAIN] = where(overshot, kept * group[GAIN], gain)
    group[ITERATIONS] += where(active, 1.0, 0.0)
    exhausted = active & (group[ITERATIONS] >= _MAX_ITERATIONS)
    group[STATUS] = where(
        converged, Status.GOOD.value, where(exhausted, Status.NOT_CONVERGED.value, group[STATUS])
    )
