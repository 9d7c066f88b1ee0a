"""One Markov chain: its state, and the moves that keep the number of species."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flimctl_bnp.posterior import TETHER_SD, Frame, Point, log_likelihood, predict, work_for
from flimctl_bnp.priors import (
    AFTERPULSING,
    BACKGROUND_SHARE,
    DARK,
    LEVEL,
    LOG_AMPLITUDE,
    LOG_LENGTH,
    LOG_TAU,
    PROCESS_SD,
    Numbers,
)
from flimctl_bnp.problem import Problem
from flimctl_bnp.process import describe_modes
from flimctl_bnp.products import Matrix, zeros
from flimctl_bnp.trajectory import Metric, follow

_ACCEPTANCE = 0.8
_NO_TETHERS = np.zeros((0, 4))


class Chain:
    """A state, with its modes in the coordinates of `frame`, and the means to move it."""

    def __init__(self, problem: Problem, numbers: Numbers, random: np.random.Generator) -> None:
        self.problem, self.random, self.work = problem, random, work_for(problem.model)
        self.point = Point(numbers, zeros(len(numbers) - 1, *problem.model.geometry.is_mode.shape))
        self.frame = Frame(np.zeros(len(numbers) - 1), _NO_TETHERS)
        self.step = 0.1
        self._spare = zeros(len(self.work.grids), *self.point.modes.shape[1:])

    def blank(self, species: int) -> Point:
        """Return room for slopes, which the next call may overwrite."""
        return Point(np.zeros((species + 1, 4)), self._spare[:species])

    def predict(self) -> Numbers:
        """Make the buffers describe the state, and return each species' expected photons."""
        predict(self.problem.model, self.frame, self.point, self.work, self._spare)
        return self.work.expected[1 : len(self.point.numbers)].copy()

    def log_likelihood(self, point: Point, frame: Frame) -> float:
        """Return the log-likelihood of any state."""
        return log_likelihood(self.problem.model, frame, point, self.work, True, self.blank(len(point.modes)))

    def modes_of(self, rows: Numbers) -> tuple[Matrix, Matrix]:
        """Return each mode's prior variance and its deviation's slope by ln length, for these species."""
        out = np.empty((len(rows), 2, *self.point.modes.shape[1:]), np.float32)
        for row, own in zip(rows, out, strict=True):
            describe_modes(
                self.problem.model.geometry, row[LOG_AMPLITUDE], row[LOG_LENGTH], self.work.spectra[0], own
            )
        return out[:, 0] ** 2, out[:, 1]

    def strength(self, variance: Matrix, information: Numbers) -> Matrix:
        """Return how much more the data knows of each mode than its prior does."""
        known: Matrix = self.problem.model.geometry.seen * information[:, None, None].astype(np.float32)
        return variance * known

    def reframe(self, information: Numbers, tethers: Numbers = _NO_TETHERS) -> None:
        """Express the same maps in other coordinates."""
        variance, _ = self.modes_of(self.point.numbers[1:])
        old, new = (1 + self.strength(variance, known) for known in (self.frame.information, information))
        self.point.modes[:] *= np.sqrt(new / old)
        self.frame = Frame(information, tethers)

    def process_information(self, rows: Numbers) -> NDArray[np.float64]:
        """Return (species, 2, 2): the curvature along ln amplitude and ln length, with the modes held."""
        variance, by_length = self.modes_of(rows)
        weak = 1 / (1 + self.strength(variance, self.frame.information))
        weight = (1 - weak) * (2 - weak)
        moments = np.stack([(weight * by_length**power).sum(axis=(1, 2)) for power in range(3)], axis=-1)
        return moments[:, [[0, 1], [1, 2]]] + np.eye(2) / PROCESS_SD**2

    def free(self) -> NDArray[np.bool_]:
        """Return which of the numbers are sampled."""
        return self.problem.model.priors.free[[0] + [1] * len(self.point.modes)]

    def tether(self, held: Sequence[int] = ()) -> Metric:
        """Draw new tethers, and return masses that follow from them alone. The columns `held` stay put."""
        problem, free = self.problem, self.free()
        tethers = self.point.numbers[1:].copy()
        tethers[:, LEVEL] = np.log(self.predict())
        noisy = free[1] & np.isfinite(TETHER_SD) if len(tethers) else np.zeros(4, bool)
        tethers[:, noisy] += TETHER_SD[noisy] * self.random.normal(size=tethers[:, noisy].shape)
        photons = np.minimum(np.exp(tethers[:, LEVEL]), problem.photons)
        self.reframe(0.5 * photons / problem.knots, tethers)
        mass = np.ones(free.shape)
        mass[0, :3] += problem.detector_information
        mass[1:, LEVEL], mass[1:, LOG_TAU] = 1.1 + photons, 1.5 + 0.6 * photons
        mass[1:, LOG_AMPLITUDE:] = (
            self.process_information(tethers).diagonal(axis1=1, axis2=2) + TETHER_SD[LOG_AMPLITUDE:] ** -2.0
        )
        free[1:, list(held)] = False
        nothing = np.zeros((0, 0, 0, 0), np.float32)
        return Metric(np.diag((free / np.sqrt(mass)).ravel()), nothing, np.zeros(0, np.int64), nothing)

    def move(self, metric: Metric, steps: float, tuning: float = 0.0) -> float:
        """Try a trajectory of about `steps`, and return its chance. With `tuning`, adjust the step's size."""
        random, model = self.random, self.problem.model
        trial = Point(self.point.numbers.copy(), self.point.modes.copy())
        momentum = Point(random.normal(size=trial.numbers.shape), self.white_noise(len(trial.modes)))
        step, count = self.step * random.uniform(0.5, 1.2), math.ceil(steps * random.uniform(0.5, 1.5))
        gain = follow(
            model, self.frame, metric, step, count, trial, momentum, self.blank(len(trial.modes)), self.work
        )
        chance = math.exp(min(gain, 0))
        if random.random() < chance:
            self.point = trial
        self.step = min(self.step * math.exp(tuning * (chance - _ACCEPTANCE)), 1.0)
        return chance

    def white_noise(self, species: int) -> Matrix:
        """Return standard normal modes."""
        is_mode = self.problem.model.geometry.is_mode
        return self.random.standard_normal((species, *is_mode.shape), np.float32) * is_mode


def flat_start(problem: Problem, tau_ns: Numbers, share: Numbers) -> Numbers:
    """Return the numbers of evenly spread species with these shares of the photons."""
    priors = problem.model.priors
    numbers = np.zeros((len(tau_ns) + 1, 4))
    numbers[0, [DARK, AFTERPULSING]] = problem.first_dark, 0.5 * priors.free[0, AFTERPULSING]
    photons = problem.photons * max(1 - problem.first_dark * BACKGROUND_SHARE, 0.01)
    numbers[1:, LEVEL] = np.log(share * photons / problem.model.counts.pulses.sum(dtype=float))
    numbers[1:, LOG_TAU], numbers[1:, LOG_AMPLITUDE:] = np.log(tau_ns), priors.process_mean
    return numbers
