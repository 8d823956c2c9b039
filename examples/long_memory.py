"""A GRU learns to recall a cue across hundreds of steps of noise, in each of its three modes.

One early step of each sequence is flagged, and shows one of four symbols. Every other step shows a
random symbol too. The answer is read from the last state.
"""

import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ranvier import pararnn

SYMBOLS, STATE, STEPS, BATCH, ITERATIONS = 4, 16, 400, 16, 200
OPTIMISER = optax.adam(optax.cosine_decay_schedule(0.05, ITERATIONS))


def samples(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    shown = random.integers(SYMBOLS, size=(count, STEPS))
    cue = random.integers(STEPS // 10, size=(count, 1))
    flags = 4 * (np.arange(STEPS) == cue)
    x = np.concatenate([np.eye(SYMBOLS)[shown], flags[..., None]], axis=2)
    return x.astype(np.float32), np.take_along_axis(shown, cue, 1)[:, 0]


@jax.jit
def loss(model: Any, x: jax.Array, labels: jax.Array) -> jax.Array:
    cell, readout = model
    logits = cell(x)[:, -1] @ readout
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@jax.jit
def train(model: Any, state: Any, *batch: jax.Array) -> tuple[Any, Any]:
    updates, state = OPTIMISER.update(jax.grad(loss)(model, *batch), state)
    return optax.apply_updates(model, updates), state


def final_loss(mode: str) -> float:
    random = np.random.default_rng(0)
    cell = pararnn.GRUDiagMH(SYMBOLS + 1, STATE, num_heads=1, mode=mode)
    cell.b.value = cell.b.value.at[0].set(-jnp.log(STEPS))  # Start with gates that forget slowly.
    model = cell, jnp.zeros((STATE, SYMBOLS))
    state = OPTIMISER.init(model)
    for _ in range(ITERATIONS):
        model, state = train(model, state, *samples(random, BATCH))
    return float(loss(model, *samples(random, 256)))


def main(modes: Sequence[str] = ("sequential", "parallel", "fused")) -> int:
    print(f"Guessing: loss {np.log(SYMBOLS):.5f}")
    losses = []
    for mode in modes:
        losses.append(final_loss(mode))
        print(f"Trained in {mode} mode: loss {losses[-1]:.5f} on new sequences")
    return 0 if max(losses) < 0.05 and max(losses) < 1.01 * min(losses) else 1


if __name__ == "__main__":
    sys.exit(main())
