"""Small symmetric matrices, one to each lane. A tuple's length gives their size when compiling."""

from flimctl.vector.compiling import inline
from flimctl.vector.functions import maximum, minimum
from flimctl.vector.lanes import Lanes, Rows, count, magnitude, registers, splat, where


@inline
def lower(i: int, j: int, n: int) -> int:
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
            column[i] = covariance[lower(i, k, n)]
        for i in range(n):
            for j in range(n):
                if j <= i:
                    covariance[i * n + j] += (column[i] * per_pivot) * column[j]
        for i in range(n):
            covariance[lower(i, k, n)] = column[i] * per_pivot
        covariance[k * n + k] = per_pivot


@inline
def bounded_step(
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
                heading[i] += covariance[lower(i, j, n)] * gradient[j]
        if leg:
            for j in range(n):
                pull = splat(0.0)
                for k in range(n):
                    pull += fisher[lower(j, k, n)] * step[k]
                for i in range(n):
                    heading[i] -= covariance[lower(i, j, n)] * pull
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
def quadratic_form(size: tuple[int, ...], left: Rows, matrix: Rows, right: Rows) -> Lanes:
    """Return left · matrix · right."""
    n = len(size)
    total = splat(0.0)
    for i in range(n):
        for j in range(n):
            total += left[i] * matrix[lower(i, j, n)] * right[j]
    return total
