"""Trains a recurrent spiking network to recognise spoken digits.

    python examples/spoken_digits.py spikes.npz [--epochs 6] [--plot curve.png]

The file holds the Free Spoken Digit Dataset (CC BY-SA 4.0, recorded and labelled by its
contributors) as spikes: `spikes` of (recordings, steps, channels), with the 140 channels packed by
`np.packbits`; `labels`; and `test`, which marks the recordings that are never trained on.

A recording is 100 steps of 8 ms. Each of 35 mel bands, in dB below the recording's peak, drives
four integrate-and-fire units, which respond to the 12 dB above -52, -40, -28 and -16 dB with up to
0.4 spikes a step. Takes 0 to 4 are the test set.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure
from tqdm import tqdm

from ranvier import BinaryArray, fused_scan, models

CHANNELS, NEURONS, DIGITS, BATCH = 140, 256, 10, 50
Weights = dict[str, jax.Array]
CELLS = models.LIF(dt=1, tau=10)


def count_spikes(weights: Weights, sounds: jax.Array) -> jax.Array:
    """Of each neuron in each trial. `sounds` is (steps, trials, channels)."""

    def step(state: Any, x: jax.Array) -> tuple[Any, None]:
        cell, counts = state
        jump = BinaryArray(x) @ weights["input"] + BinaryArray(cell.spikes) @ weights["recurrent"]
        cell, spikes = CELLS.step(cell, jump=jump)
        return (cell, counts + spikes), None

    rest = CELLS.init((sounds.shape[1], NEURONS))
    return fused_scan(step, (rest, rest.spikes), sounds)[0][1]


def loss(weights: Weights, sounds: jax.Array, labels: jax.Array) -> jax.Array:
    counts = count_spikes(weights, sounds)
    logits = 0.1 * counts @ weights["readout"]
    rates = counts.mean(0) / len(sounds)
    error = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    return error + 3 * jnp.mean(rates**2)


@jax.jit
def accuracy(weights: Weights, sounds: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.mean((count_spikes(weights, sounds) @ weights["readout"]).argmax(1) == labels)


def first_weights(random: np.random.Generator) -> Weights:
    def draw(rows: int, cols: int, gain: float) -> jax.Array:
        return jnp.asarray(random.normal(0, gain / np.sqrt(rows), (rows, cols)), np.float32)

    return {
        "input": draw(CHANNELS, NEURONS, 0.5),
        "recurrent": draw(NEURONS, NEURONS, 0.2),
        "readout": draw(NEURONS, DIGITS, 1),
    }


def trainer(updates: int) -> tuple[optax.GradientTransformation, Callable[..., Any]]:
    """Adam with a falling rate, and a function that takes one step of it."""
    rate = optax.cosine_decay_schedule(3e-3, updates)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate))

    @jax.jit
    def train(weights: Weights, state: Any, sounds: jax.Array, labels: jax.Array) -> Any:
        value, gradient = jax.value_and_grad(loss)(weights, sounds, labels)
        change, state = optimizer.update(gradient, state)
        return optax.apply_updates(weights, change), state, value

    return optimizer, train


def read(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sounds as (steps, recordings, channels), their labels, and which are for the test."""
    with np.load(path / "spikes.npz" if path.is_dir() else path) as data:
        sounds = np.unpackbits(data["spikes"], -1, CHANNELS).view(bool).swapaxes(0, 1)
        return sounds, data["labels"].astype(np.int32), data["test"]


def plot(losses: list[float], accuracies: list[float], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(np.linspace(0, len(accuracies), len(losses)), losses)
    left.set(xlabel="Epoch", ylabel="Training loss")
    right.plot(range(1, len(accuracies) + 1), 100 * np.array(accuracies), marker="o")
    right.set(xlabel="Epoch", ylabel="Test accuracy (%)")
    figure.savefig(path)


def main(arguments: list[str]) -> float:
    """Returns the last accuracy on the test set."""
    parser = argparse.ArgumentParser(description="Trains a spiking network on spoken digits.")
    parser.add_argument("data", type=Path, help="spikes.npz, or the folder that holds it")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default="spoken_digits.png")
    args = parser.parse_args(arguments)
    if args.epochs < 1 or args.seed < 0 or not args.plot.parent.is_dir():
        parser.error(
            "give at least one epoch, a seed of 0 or more, and a plot in a folder that exists"
        )
    try:
        sounds, labels, is_test = read(args.data)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"{args.data} is no .npz file with spikes, labels and test: {error}")

    random = np.random.default_rng(args.seed)
    training = np.flatnonzero(~is_test)
    batches = len(training) // BATCH
    weights = first_weights(random)
    optimizer, train = trainer(args.epochs * batches)
    state = optimizer.init(weights)
    losses, accuracies = [], []
    for epoch in range(1, args.epochs + 1):
        order = random.permutation(training)[: batches * BATCH].reshape(batches, BATCH)
        for batch in tqdm(order, f"Epoch {epoch}", leave=False, disable=None):
            weights, state, value = train(weights, state, sounds[:, batch], labels[batch])
            losses.append(float(value))
        accuracies.append(float(accuracy(weights, sounds[:, is_test], labels[is_test])))
        mean = np.mean(losses[-batches:])
        print(f"Epoch {epoch}: loss {mean:.3f}, test accuracy {accuracies[-1]:.1%}")
    plot(losses, accuracies, args.plot)
    print(f"The curves are in {args.plot}.")
    return accuracies[-1]


if __name__ == "__main__":
    main(sys.argv[1:])
