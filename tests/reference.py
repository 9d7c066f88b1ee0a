"""A slow model and fitter that share no code or method with flimctl: dense sums, and SciPy's optimiser."""

import numpy as np
from scipy import optimize, special


def gated(delay_ns, period_ns, tau_ns, width_ns, t0_ns, order=6):
    """The share of a pulse's photons in each gate, by Gauss-Legendre quadrature over one period."""
    points, weights = np.polynomial.legendre.leggauss(8)
    edges = np.linspace(0, min(period_ns, 25 * tau_ns), 201)
    half = np.diff(edges)[:, None] / 2
    s = (edges[:-1, None] + half * (1 + points)).ravel()
    decay = np.exp(-s / tau_ns) / (tau_ns * -np.expm1(-period_ns / tau_ns)) * (half * weights).ravel()
    u = s + t0_ns - np.asarray(delay_ns)[:, None]
    gate = sum(np.exp(-np.log(2) * np.abs(2 * (u + n * period_ns) / width_ns) ** order) for n in range(-3, 3))
    return gate @ decay


def gaussian_tcspc(edges_ns, period_ns, tau_ns, center_ns, sigma_ns):
    """The share in each bin, from the distribution function of a Gaussian plus an exponential."""
    pulses = np.arange(-2, 3 + int(25 * tau_ns / period_ns))
    z = (np.asarray(edges_ns)[:, None] + pulses * period_ns - center_ns) / sigma_ns
    ratio = sigma_ns / tau_ns
    arrived = special.ndtr(z) - np.exp(ratio**2 / 2 - z * ratio + special.log_ndtr(z - ratio))
    return np.diff(arrived, axis=0).sum(axis=1)


def measured_tcspc(edges_ns, period_ns, tau_ns, response_ns, response_counts):
    """The share in each bin, with each of the response's counts as a pulse of no width at `response_ns`."""
    lit = response_counts > 0
    periods, since_ns = np.divmod(np.asarray(edges_ns)[:, None] - response_ns[lit], period_ns)
    arrived = periods + np.expm1(-since_ns / tau_ns) / np.expm1(-period_ns / tau_ns)
    return np.diff(arrived, axis=0) @ response_counts[lit] / response_counts.sum()


def fit(counts, model, start, lower, frames=None):
    """Return the maximum-likelihood parameters of `model(parameters)`, the expected photons."""

    def deviance_residuals(parameters):
        mean = np.maximum(model(parameters), 1e-12)
        if frames is None:
            deviance = special.kl_div(counts, mean)
        else:
            mean = -frames * np.expm1(-mean / frames)
            deviance = special.kl_div(counts, mean) + special.kl_div(frames - counts, frames - mean)
        return np.sign(counts - mean) * np.sqrt(2 * np.maximum(deviance, 0))

    found = optimize.least_squares(
        deviance_residuals, start, bounds=(lower, np.inf), x_scale="jac", ftol=1e-12, xtol=1e-12
    )
    return found.x
