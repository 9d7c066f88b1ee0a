"""One step of Fisher scoring, within bounds, for a group of pixels."""

from flimctl.fitting.algebra import bounded_step
from flimctl.fitting.likelihood import accumulate
from flimctl.fitting.problem import (
    ACTIVE,
    CHI2,
    GAIN,
    ITERATIONS,
    PHOTONS,
    STATUS,
    THETA,
    Components,
    Problem,
    error_rows,
    group_rows,
    parameter_rows,
)
from flimctl.fitting.uncertainty import bound_background, errors_of, profile_of, unweighted_covariance
from flimctl.model.status import Status
from flimctl.physics.convolution import GateTerms
from flimctl.vector.compiling import inline
from flimctl.vector.functions import clip, exp_negative, maximum, minimum
from flimctl.vector.lanes import Rows, count, magnitude, registers, splat, where

# A pixel has converged when its last step, which is still taken, is under about 0.14 standard deviations.
_TOLERANCE = 0.02
# With fewer photons the Fisher matrix is further from the Hessian, and a last step leaves more undone.
_AMPLE_PHOTONS = 1000
# The model's relative error in float32: at least, and for each step in a lifetime. It limits the
# convergence of decays with a billion photons.
_ROUNDING, _ROUNDING_PER_STEP = 1e-5, 1e-7
_MAX_ITERATIONS = 60

# The furthest that one step may go:
_REACH_LOG_TAU = 0.7
_REACH_AMPLITUDE = 0.7
_REACH_GATE_WIDTHS = 0.15


@inline
def advance(
    problem: Problem, components: Components, gate: GateTerms, group: Rows, counts: Rows, curves: Rows
) -> None:
    """Move each active pixel one step, given the model's `curves`, and give those that finish a status."""
    size = components + components + (0,) + gate
    n = len(size)
    amplitude_at, background_at, width_at, _ = parameter_rows(components)
    step_row, low_row, high_row, error_row, _ = group_rows(components)
    theta, last_step, low, high = group + THETA, group + step_row, group + low_row, group + high_row
    gradient, fisher, covariance, step = registers(), registers(), registers(), registers()
    free, down, up, errors = registers(), registers(), registers(), registers()
    active = group[STATUS] == ACTIVE

    chi2 = accumulate(problem, components, gate, group, counts, curves, gradient, fisher)
    amplitude, rounding = splat(0.0), splat(_ROUNDING)
    for c in range(len(components)):
        amplitude += magnitude(theta[amplitude_at + c])
        rounding = maximum(rounding, exp_negative(-theta[c]) * (_ROUNDING_PER_STEP / problem.step_ns))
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
    bounded_step(size, gradient, fisher, free, down, up, step, covariance)

    gain, slope_at_end = splat(0.0), splat(0.0)
    for i in range(n):
        gain += gradient[i] * step[i]
        slope_at_end += gradient[i] * last_step[i]
    # Least squares has no other scale than its residuals, and data with no noise deserves a closer fit.
    scatter = maximum(chi2 * (1 / problem.samples.delay.size), 1e-3)
    unit = scatter if problem.least_squares else splat(1.0)
    tolerance = _TOLERANCE * minimum(2.0 * scatter, unit) * clip(group[PHOTONS] / _AMPLE_PHOTONS, 0.1, 1.0)
    tolerance += unit * group[PHOTONS] * rounding * rounding
    converged = active & (gain < tolerance)
    # The slopes at both ends of the last step show an overshoot, with no logarithm per gate.
    overshot = ~converged & (slope_at_end < -0.6 * group[GAIN])
    kept = clip(group[GAIN] / (group[GAIN] - slope_at_end), 0.3, 1.0)

    verdict = splat(Status.GOOD.value)
    if count(converged):
        if problem.profiles:
            profile_of(components, size, gradient, fisher, covariance, step, errors)
        else:
            if problem.least_squares:
                chi2 = unweighted_covariance(problem, components, gate, group, counts, curves, covariance)
            clearance = theta[background_at] + step[background_at] - low[background_at]
            bound_background(background_at, n, clearance, covariance)
            verdict = errors_of(problem, components, size, group, covariance, errors)
        for i in range(error_rows(components)):
            group[error_row + i] = where(converged, errors[i], group[error_row + i])
        group[CHI2] = where(converged, chi2, group[CHI2])
    for i in range(n):
        move = where(overshot, (kept - 1.0) * last_step[i], step[i])
        theta[i] = where(active, clip(theta[i] + move, low[i], high[i]), theta[i])
        last_step[i] = where(overshot, kept * last_step[i], step[i])
    group[GAIN] = where(overshot, kept * group[GAIN], gain)
    group[ITERATIONS] += where(active, 1.0, 0.0)
    exhausted = active & (group[ITERATIONS] >= _MAX_ITERATIONS)
    group[STATUS] = where(converged, verdict, where(exhausted, Status.NOT_CONVERGED.value, group[STATUS]))
