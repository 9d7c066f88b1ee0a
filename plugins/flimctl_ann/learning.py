"""Fitting the networks' weights with Keras. Only this module imports TensorFlow."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from flimctl.api import FlimctlError
from flimctl_ann.examples import Examples
from flimctl_ann.kernel import EXTRA_INPUTS, GIVEN, QUANTITIES
from flimctl_ann.model import Network
from flimctl_ann.recipe import BACKGROUND, LOG_TAU, Recipe

# TensorFlow otherwise prints notes on the processor among the progress bars.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"

try:
    import tensorflow as tf  # isort: skip
    import keras
except ImportError as error:
    raise FlimctlError(
        f"Training a network needs TensorFlow ({error}). Install it with: pip install 'flimctl[train]'"
    ) from error

ESTIMATOR, DECODER, PAPER = (64, 48, 48), (32, 32), (100, 50, 25)
_PAPER_NOISE_COUNTS = 5.0
# The paper's curves have no background but for their noise.
_PAPER_BACKGROUND = 0.15

_BATCH, _SHAPE_BATCH, _STEPS_PER_CALL = 1024, 256, 50
_LEARNING_RATE = 4e-3
# Of t0, width and background, beside the lifetime.
_OTHERS_WEIGHT = 0.15
# Fixed factors that bring what the layers must learn near 1. They are folded into the weights afterwards.
_LOG_SD_START, _DECODER_IN, _DECODER_OUT = -2.0, 3.0, 0.1


def build(inputs: int, sizes: Sequence[int], activation: str, seed: int = 0) -> Any:
    """Return a Keras model of dense layers, whose last one is linear."""

    def dense(at: int, activation: str | None, scale: float) -> Any:
        start = keras.initializers.VarianceScaling(scale, seed=seed + at)
        return keras.layers.Dense(sizes[at], activation, kernel_initializer=start)

    hidden = [dense(at, activation, 1.0) for at in range(len(sizes) - 1)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, dense(len(hidden), None, 0.01)])


def to_keras(network: Network, activation: str) -> Any:
    """Return a stored network as a Keras model."""
    model = build(len(network[0]) - 1, [layer.shape[1] for layer in network], activation)
    model.set_weights([part for layer in network for part in (layer[1:], layer[0])])
    return model


class Student:
    """The networks while they learn."""

    def __init__(self, examples: Examples, recipe: Recipe, seed: int) -> None:
        self._recipe, self._groups = recipe, examples.shape_roots.shape[1]
        self._whitening = _whitening(examples.inputs[:: len(examples.inputs) // 100_000 + 1], self._groups)
        self._estimator = build(self._groups + EXTRA_INPUTS, (*ESTIMATOR, 2 * QUANTITIES), "silu", seed)
        self._decoder = build(QUANTITIES - 1, (*DECODER, self._groups), "silu", seed + 10)
        gates = examples.paper_inputs.shape[1] - 1
        self._paper = build(gates, (*PAPER, 1), "relu", seed + 20) if recipe.preset else None
        networks = filter(None, (self._estimator, self._decoder, self._paper))
        self.weights = [weight for network in networks for weight in network.trainable_weights]

    def loss(self, batch: Examples, noise: Any) -> Any:
        """Return what learning minimises. `noise` is standard normal, for each of the paper's inputs."""
        outputs = self._estimator(batch.inputs @ self._whitening[1:] + self._whitening[0])
        errors, log_sd = outputs[:, :QUANTITIES] - batch.quantities, outputs[:, QUANTITIES:] + _LOG_SD_START
        unknown = 1 - batch.inputs[:, self._groups + GIVEN :: 2]
        loss = _OTHERS_WEIGHT * tf.reduce_sum(unknown * _surprise(errors[:, 1:], log_sd[:, 1:]), 1)
        error, log_sd = errors[:, LOG_TAU], log_sd[:, LOG_TAU]
        if self._paper:
            # The deviation is to describe the answer that is given, which is the paper's.
            squares, paper_error = self._paper_errors(batch, noise)
            loss += squares + _surprise(error, tf.stop_gradient(log_sd))
            error = tf.stop_gradient(paper_error)
        gaps = self._decoder(_DECODER_IN * batch.shape_quantities) * _DECODER_OUT - batch.shape_roots
        distance = tf.reduce_mean(tf.sqrt(tf.reduce_sum(gaps**2, 1) + 1e-8))
        return tf.reduce_mean(loss + _surprise(error, log_sd)) + 0.1 * tf.math.log(distance)

    def _paper_errors(self, batch: Examples, noise: Any) -> tuple[Any, Any]:
        """Return the squared error in ns on the paper's own curves, and the scaled error on every curve."""
        assert self._paper
        log_peak, gates = batch.paper_inputs[:, :1], batch.paper_inputs[:, 1:]
        middle, half = self._recipe.log_tau_scale()
        log_tau = batch.quantities[:, LOG_TAU] * half + middle
        limits, own = self._recipe.limits(), batch.quantities[:, :BACKGROUND]
        inside = tf.reduce_all((own >= limits[:, 0]) & (own <= limits[:, 1]), 1)
        inside &= batch.quantities[:, BACKGROUND] < self._recipe.scaled(BACKGROUND, _PAPER_BACKGROUND)
        noisy = self._paper(gates + noise * _PAPER_NOISE_COUNTS * tf.exp(-log_peak))[:, 0]
        clean = tf.math.log(tf.maximum(self._paper(gates)[:, 0], 0.01))
        return tf.where(inside, tf.square(noisy - tf.exp(log_tau)), 0.0), (clean - log_tau) / half

    def networks(self) -> list[Network]:
        """Return the estimator, the decoder and the paper's network, as plain layers."""
        estimator, decoder, paper = (
            [np.vstack(layer.get_weights()[::-1]) for layer in network.layers] if network else []
            for network in (self._estimator, self._decoder, self._paper)
        )
        bias, estimator[0] = estimator[0][0], self._whitening @ estimator[0][1:]
        estimator[0][0] += bias
        estimator[-1][0, QUANTITIES:] += _LOG_SD_START
        decoder[0][1:] *= _DECODER_IN
        decoder[-1] *= _DECODER_OUT
        return [tuple(estimator), tuple(decoder), tuple(paper)]


def learn(examples: Examples, recipe: Recipe, *, progress: bool) -> list[Network]:
    """Return the networks of a `Student` that has learnt from the examples."""
    random = np.random.default_rng([recipe.seed, 2])
    student, calls = Student(examples, recipe, int(random.integers(1 << 30))), recipe.steps // _STEPS_PER_CALL
    schedule = keras.optimizers.schedules.PolynomialDecay(_LEARNING_RATE, calls * _STEPS_PER_CALL, 0.0)
    # Muon comes nearer the bound than Adam does in the same time, above all on bright decays.
    optimizer = keras.optimizers.Muon(schedule, weight_decay=0.01, adam_weight_decay=None)
    optimizer.build(student.weights)

    # Keras's own loop would spend longer between such small steps than in them.
    def take_steps(batches: Examples, noise: Any) -> None:
        def take_step(step: Any) -> list[Any]:
            with tf.GradientTape() as tape:
                loss = student.loss(Examples(*(tf.cast(array[step], "float32") for array in batches)), noise)
            optimizer.apply(tape.gradient(loss, student.weights), student.weights)
            return [step + 1]

        tf.while_loop(lambda step: step < _STEPS_PER_CALL, take_step, [0])

    compiled = tf.function(take_steps, jit_compile=True, autograph=False)
    with tqdm(
        desc="Training", total=calls * _STEPS_PER_CALL, unit="step", mininterval=1, disable=not progress
    ) as bar:
        for _ in range(calls):
            curves = random.integers(len(examples.inputs), size=(_STEPS_PER_CALL, _BATCH))
            shapes = random.integers(len(examples.shape_roots), size=(_STEPS_PER_CALL, _SHAPE_BATCH))
            arrays: list[Any] = list(examples)
            picks = (curves, curves, curves, shapes, shapes)
            batches = Examples(*(np.take(array, pick, 0) for array, pick in zip(arrays, picks, strict=True)))
            compiled(batches, random.standard_normal(examples.paper_inputs[:_BATCH, 1:].shape, np.float32))
            bar.update(_STEPS_PER_CALL)
    return student.networks()


def _surprise(error: Any, log_sd: Any) -> Any:
    """Return −ln of a normal density, eased beyond four deviations so that no one curve dominates."""
    return 16 * (tf.sqrt(1 + tf.square(error * tf.exp(-log_sd)) / 16) - 1) + log_sd


def _whitening(inputs: NDArray[np.float32], groups: int) -> NDArray[np.float32]:
    """Return a linear layer that centres the inputs and evens out their spread."""
    values = inputs.astype(np.float64)
    spread = values.std(axis=0)
    matrix = np.diag(np.where(spread > 1e-6, 1 / np.maximum(spread, 0.3), 0))
    variances, directions = np.linalg.eigh(np.cov(values[:, :groups].T))
    matrix[:groups, :groups] = directions / np.sqrt(variances + 1e-3) @ directions.T
    return np.vstack([-values.mean(axis=0) @ matrix, matrix]).astype(np.float32)
