"""A spiking classifier, trained by surrogate gradients through two sparse matrices.

Each class is a template in which every input spikes once; a sample is a template with jittered
times. All classes have the same spike counts, so only the timing tells them apart.
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ranvier
from ranvier import models

INPUTS, HIDDEN, CLASSES, STEPS, BATCH = 100, 200, 8, 30, 32
Layers = tuple[ranvier.CSR, ranvier.CSR]
CELLS, READOUT = models.LIF(dt=1, tau=4.5), models.LeakyReadout(dt=1, tau=10)


def logits(layers: Layers, inputs: jax.Array) -> jax.Array:
    """`inputs` is (time, batch, neurons). The readout is each output's mean potential."""

    def step(state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        hidden, spikes = CELLS.step(state[0], jump=ranvier.BinaryArray(x) @ layers[0])
        # The gradient reaches the first layer through these events, silent ones included.
        output, _ = READOUT.step(state[1], jump=ranvier.BinaryArray(spikes) @ layers[1])
        return (hidden, output), output

    start = CELLS.init((inputs.shape[1], HIDDEN)), READOUT.init((inputs.shape[1], CLASSES))
    return jax.lax.scan(step, start, inputs)[1].mean(0)


def loss(layers: Layers, inputs: jax.Array, labels: jax.Array) -> jax.Array:
    return -jax.nn.log_softmax(logits(layers, inputs))[jnp.arange(len(labels)), labels].mean()


@jax.jit
def train(layers: Layers, squares: Layers, *batch: jax.Array) -> tuple[Layers, Layers, jax.Array]:
    """One step of RMSProp. With static structure, a matrix's only leaf is its weights."""
    value, grads = jax.value_and_grad(loss)(layers, *batch)
    squares = jax.tree.map(lambda s, g: 0.9 * s + 0.1 * g**2, squares, grads)
    layers = jax.tree.map(lambda w, g, s: w - 0.005 * g / (s**0.5 + 1e-8), layers, grads, squares)
    return layers, squares, value


def main() -> int:
    random = np.random.default_rng(0)
    templates = random.integers(STEPS, size=(CLASSES, INPUTS))

    def samples(count: int) -> tuple[np.ndarray, np.ndarray]:
        labels = random.integers(CLASSES, size=count)
        times = np.rint(random.normal(templates[labels], 2)) % STEPS
        return times == np.arange(STEPS)[:, None, None], labels

    def layer(shape: tuple[int, int], prob: float, spread: float) -> ranvier.CSR:
        matrix = ranvier.random.by_probability(shape, prob, seed=shape[0])
        return matrix.apply(lambda _: random.normal(0, spread, matrix.nse)).with_static_structure()

    layers = layer((INPUTS, HIDDEN), 0.2, 0.4), layer((HIDDEN, CLASSES), 0.5, 0.05)
    squares = jax.tree.map(jnp.zeros_like, layers)
    inputs, labels = samples(500)  # Never trained on.
    accuracy = jax.jit(lambda layers: (logits(layers, inputs).argmax(1) == labels).mean())
    print(f"Before training: accuracy {accuracy(layers):.0%}")
    for iteration in range(1, 101):
        layers, squares, value = train(layers, squares, *samples(BATCH))
        if iteration % 25 == 0:
            print(f"Iteration {iteration}: loss {value:.3f}, accuracy {accuracy(layers):.0%}")
    return 0 if accuracy(layers) > 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
