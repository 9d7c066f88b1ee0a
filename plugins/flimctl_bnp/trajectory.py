"""One trajectory of Hamiltonian dynamics."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flimctl.api import vector as v
from flimctl_bnp.likelihood import total
from flimctl_bnp.posterior import Frame, Model, Point, Work, log_posterior
from flimctl_bnp.priors import AFTERPULSING, DARK, OFFSET, Numbers
from flimctl_bnp.products import Matrix

_MAX_BOUNCES = 100


class Metric(NamedTuple):
    """How a standard normal momentum moves the state: a square root of the inverse mass."""

    numbers: Numbers
    """From the numbers' momentum to their velocity, both flattened."""
    coupling: Matrix
    """(species, species, row, column): the same for each mode. Empty for the identity."""
    dragging: NDArray[np.int64]
    """The flattened numbers that drag the modes along."""
    drag: Matrix
    """(dragging, species, row, column): how far, for a unit step of each."""


@v.kernel
def follow(
    model: Model,
    frame: Frame,
    metric: Metric,
    step: float,
    steps: int,
    point: Point,
    momentum: Point,
    slopes: Point,
    work: Work,
) -> float:
    """Move `point` by leapfrog steps, and return the logarithm of the odds of accepting it."""
    gain = _kinetic(momentum)
    for index in range(steps + 1):
        at_end = index in (0, steps)
        value = log_posterior(model, frame, point, work, at_end, slopes)
        if not value > -math.inf:
            return -math.inf
        _kick(metric, step / 2 if at_end else step, slopes, momentum)
        if index == 0:
            gain -= value
        if index < steps:
            _drift(metric, step, momentum, point, slopes.numbers)
        else:
            gain += value
    gain -= _kinetic(momentum)
    return -math.inf if math.isnan(gain) else gain


@v.inline
def _kinetic(momentum: Point) -> float:
    energy = 0.0
    for m in range(len(momentum.modes)):
        for row in range(momentum.modes.shape[1]):
            energy += _dot(momentum.modes[m, row], momentum.modes[m, row])
    for number in momentum.numbers.flat:
        energy += number * number
    return energy / 2


@v.inline
def _dot(a: Matrix, b: Matrix) -> float:
    products = v.splat(0.0)
    for i in range(a.size // v.LANES):
        products += v.rows_at(a.ctypes.data)[i] * v.rows_at(b.ctypes.data)[i]
    return total(products)


@v.inline
def _add(target: Matrix, factor: float, source: Matrix) -> None:
    for i in range(target.size // v.LANES):
        v.rows_at(target.ctypes.data)[i] += v.rows_at(source.ctypes.data)[i] * factor


@v.inline
def _add_coupled(target: Matrix, factor: float, source: Matrix, coupling: Matrix, transposed: bool) -> None:
    """Add the product with a lower triangle of matrices, one for each mode."""
    if len(coupling) == 0:
        _add(target, factor, source)
    for m in range(len(coupling)):
        for k in range(m + 1):
            to, of = (
                v.rows_at(target[k if transposed else m].ctypes.data),
                v.rows_at(source[m if transposed else k].ctypes.data),
            )
            for i in range(target[0].size // v.LANES):
                to[i] += v.rows_at(coupling[m, k].ctypes.data)[i] * of[i] * factor


@v.inline
def _kick(metric: Metric, step: float, slopes: Point, momentum: Point) -> None:
    _add_coupled(momentum.modes, step, slopes.modes, metric.coupling, True)
    for i in range(metric.dragging.size):
        slopes.numbers.flat[metric.dragging[i]] += _dot(metric.drag[i], slopes.modes)
    for i in range(slopes.numbers.size):
        for j in range(slopes.numbers.size):
            momentum.numbers.flat[j] += step * metric.numbers[i, j] * slopes.numbers.flat[i]


@v.inline
def _speed(metric: Metric, number: int, momentum: Point) -> float:
    speed = 0.0
    for j in range(momentum.numbers.size):
        speed += metric.numbers[number, j] * momentum.numbers.flat[j]
    return speed


@v.inline
def _drift(metric: Metric, step: float, momentum: Point, point: Point, moves: Numbers) -> None:
    _add_coupled(point.modes, step, momentum.modes, metric.coupling, False)
    for i in range(moves.size):
        moves.flat[i] = 0.0
    # The backgrounds cannot be negative, so the path bounces off zero.
    for _ in range(_MAX_BOUNCES):
        free_step, wall = step, -1
        for i in (DARK, AFTERPULSING):
            speed = _speed(metric, i, momentum)
            if speed < 0 and point.numbers.flat[i] < -speed * free_step:
                free_step, wall = max(point.numbers.flat[i] / -speed, 0.0), i
        for i in range(moves.size):
            move = free_step * _speed(metric, i, momentum)
            moves.flat[i] += move
            point.numbers.flat[i] += move
        if wall < 0:
            break
        normal, length2 = metric.numbers[wall], 0.0
        for component in normal:
            length2 += component * component
        speed, step = _speed(metric, wall, momentum), step - free_step
        for j in range(normal.size):
            momentum.numbers.flat[j] -= 2 * speed / length2 * normal[j]
    else:
        point.numbers[0, OFFSET] = math.nan
    for i in range(metric.dragging.size):
        _add(point.modes, moves.flat[metric.dragging[i]], metric.drag[i])
