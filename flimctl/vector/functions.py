"""Elementary functions on lanes, good to about float32's precision."""

import math

import numpy as np
from numpy.typing import NDArray

from flimctl.vector.compiling import inline
from flimctl.vector.lanes import Lanes, binary_exponent, nearest, power_of_two, splat, where

_LN2 = math.log(2)


@inline
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """Return the smaller of each pair, and `b` where either is NaN."""
    return where(a < b, a, b)


@inline
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger of each pair, and `b` where either is NaN."""
    return where(a > b, a, b)


@inline
def clip(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """Return `x` held between the limits; NaN becomes `low`."""
    return minimum(maximum(x, low), high)


@inline
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return 2 ** n and e ** r − 1, where x = n ln 2 + r."""
    n = nearest(x * (1 / _LN2))
    r = x - n * _LN2
    return power_of_two(n), r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))


@inline
def exp_negative(x: Lanes) -> Lanes:
    """Return e ** −x for x above −80. It stops at e ** −40, because denormal numbers are slow."""
    scale, rest = _split_exp(-minimum(x, 40.0))
    return scale + scale * rest


@inline
def expm1(x: Lanes) -> Lanes:
    """Return e ** x − 1 for x between −80 and 80."""
    scale, rest = _split_exp(x)
    return (scale - 1.0) + scale * rest


@inline
def log1p(x: Lanes) -> Lanes:
    """Return ln(1 + x) for x above −1."""
    n = binary_exponent((1.0 + x) * math.sqrt(2))
    scale = power_of_two(n)
    # ln(m) = 2 atanh((m − 1) / (m + 1)), arranged so that a small x loses no digits.
    z = (x + (1.0 - scale)) / (x + (1.0 + scale))
    z2 = z * z
    return n * _LN2 + z * (2.0 + z2 * (2 / 3 + z2 * (2 / 5 + z2 * (2 / 7))))


@inline
def log(x: Lanes) -> Lanes:
    """Return ln(x) for positive x."""
    n = binary_exponent(x)
    return n * _LN2 + log1p(x * power_of_two(-n) - 1.0)


@inline
def cos_sin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the cosine and the sine."""
    # Series for a quarter of the angle, doubled twice.
    a = (x - nearest(x * (0.5 / math.pi)) * (2 * math.pi)) * 0.25
    a2 = a * a
    sin = a * (1.0 - a2 * (1 / 6 - a2 * (1 / 120 - a2 * (1 / 5040))))
    cos = 1.0 - a2 * (1 / 2 - a2 * (1 / 24 - a2 * (1 / 720 - a2 * (1 / 40320))))
    cos, sin = 1.0 - 2.0 * sin * sin, 2.0 * sin * cos
    return 1.0 - 2.0 * sin * sin, 2.0 * sin * cos


@inline
def polynomial(coefficients: NDArray[np.float32], x: Lanes) -> Lanes:
    """Return the polynomial whose coefficients start with the highest power's."""
    # Even and odd powers apart, which halves the wait for each product.
    square, lone = x * x, coefficients.size % 2
    odd, even = splat(0.0), splat(coefficients[0] * lone)
    for power in range(lone, coefficients.size, 2):
        odd, even = odd * square + coefficients[power], even * square + coefficients[power + 1]
    return odd * x + even
