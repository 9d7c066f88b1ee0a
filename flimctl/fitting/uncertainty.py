"""What the curvature of a converged fit says: its errors, and whether the data supports it."""

import math

from flimctl.fitting.algebra import lower, quadratic_form
from flimctl.fitting.likelihood import model_at
from flimctl.fitting.problem import LIVE_SHARE, PER_FRAME, READ_VARIANCE, THETA, Components, Problem
from flimctl.model.status import Status
from flimctl.physics.convolution import GateTerms
from flimctl.physics.detection import variance
from flimctl.vector.compiling import inline
from flimctl.vector.functions import exp_negative, maximum
from flimctl.vector.lanes import Lanes, Rows, registers, splat, sqrt, where

# One of several free lifetimes counts as found if its amplitude stands this many deviations above zero.
_SIGNIFICANT = 2.0


@inline
def unweighted_covariance(
    problem: Problem,
    components: Components,
    gate: GateTerms,
    group: Rows,
    counts: Rows,
    curves: Rows,
    covariance: Rows,
) -> Lanes:
    """Turn a least-squares fit's inverse Hessian into its covariance under the true noise; return χ²."""
    n = 2 * len(components) + 1 + len(gate)
    detector = problem.image.detector
    by, influence, inverse = registers(), registers(), registers()
    for i in range(n * n):
        inverse[i], covariance[i] = covariance[i], 0.0
    chi2 = splat(0.0)
    for k in range(problem.samples.delay.size):
        delay = problem.samples.delay[k]
        photons = model_at(problem, components, gate, group + THETA, curves, delay, by)
        per_frame = group[PER_FRAME] * detector.frame_scale[delay]
        # An unweighted fit can dip below zero where there is little light.
        spread = maximum(variance(photons, detector.piles_up, per_frame, group[READ_VARIANCE]), 0.5)
        chi2 += (counts[delay] - photons) * (counts[delay] - photons) / spread
        for i in range(n):
            influence[i] = 0.0
            for j in range(n):
                influence[i] += inverse[lower(i, j, n)] * by[j]
            for j in range(i + 1):
                covariance[i * n + j] += influence[i] * spread * influence[j]
    return chi2


@inline
def bound_background(at: int, n: int, clearance: Lanes, covariance: Rows) -> None:
    """Narrow the covariance of the parameters before the background, which lies `clearance` above its bound.

    The bound cuts off the background's distribution, and with it some of their uncertainty.
    """
    own = maximum(covariance[at * n + at], 1e-30)
    z = maximum(clearance, 0.0) / sqrt(own)
    # The share of its variance that a normal distribution loses when cut z deviations below its peak.
    lost = (2 / math.pi) * exp_negative(z * (0.2 + 0.35 * z))
    for i in range(at):
        for j in range(i + 1):
            covariance[i * n + j] -= lost * covariance[at * n + i] * (covariance[at * n + j] / own)


@inline
def errors_of(
    problem: Problem,
    components: Components,
    size: tuple[int, ...],
    group: Rows,
    covariance: Rows,
    errors: Rows,
) -> Lanes:
    """Write the deviations of the lifetimes, the fractions and both means, and return a status."""
    m, n = len(components), len(size)
    tau, rate, amplitude, by = registers(), registers(), registers(), registers()
    verdict = splat(Status.GOOD.value)
    photons, peak, delay = splat(0.0), splat(0.0), splat(0.0)
    for c in range(m):
        tau[c] = exp_negative(-group[THETA + c])
        errors[c] = tau[c] * sqrt(covariance[c * n + c] / group[LIVE_SHARE])
        verdict = where(errors[c] < tau[c], verdict, Status.UNDETERMINED.value)
        amplitude[c] = group[THETA + m + c] if c < problem.species else splat(0.0)
        rate[c] = 1.0 / tau[c]
        photons += amplitude[c]
        peak += amplitude[c] * rate[c]
        delay += amplitude[c] * tau[c]
        if problem.species > 1 and problem.log_tau_limits[c, 0] < problem.log_tau_limits[c, 1]:
            found = amplitude[c] > _SIGNIFICANT * sqrt(covariance[(m + c) * (n + 1)])
            verdict = where(found, verdict, Status.UNDETERMINED.value)
    if m == 1:
        return verdict
    for i in range(n):
        by[i] = 0.0
    # Each fraction of the peak, then photons / peak, then delay / photons.
    for quantity in range(m + 2):
        for c in range(m):
            if quantity < m:
                by_peak = (
                    (1.0 if c == quantity else 0.0) - amplitude[quantity] * rate[quantity] / peak
                ) / peak
                by_log_tau, by_amplitude = -by_peak * amplitude[c] * rate[c], by_peak * rate[c]
            elif quantity == m:
                by_log_tau = photons / peak * (amplitude[c] * rate[c] / peak)
                by_amplitude = (1.0 - photons / peak * rate[c]) / peak
            else:
                by_log_tau, by_amplitude = (
                    amplitude[c] * tau[c] / photons,
                    (tau[c] - delay / photons) / photons,
                )
            by[c], by[m + c] = by_log_tau, by_amplitude if c < problem.species else splat(0.0)
        errors[m + quantity] = sqrt(
            maximum(quadratic_form(size, by, covariance, by), 0.0) / group[LIVE_SHARE]
        )
    return verdict


@inline
def profile_of(
    components: Components,
    size: tuple[int, ...],
    gradient: Rows,
    fisher: Rows,
    covariance: Rows,
    step: Rows,
    out: Rows,
) -> None:
    """Write the slope and the curvature's lower triangle along each fixed ln τ, when all else follows."""
    m, n = len(components), len(size)
    rows = registers()
    for c in range(m):
        out[c] = gradient[c]
        for j in range(n):
            rows[c * n + j] = fisher[lower(c, j, n)]
            out[c] -= rows[c * n + j] * step[j]
        for d in range(c + 1):
            explained = quadratic_form(size, rows + c * n, covariance, rows + d * n)
            out[m + c * (c + 1) // 2 + d] = fisher[c * n + d] - explained
