"""Learns delays, on a task that weights alone cannot solve.

Each of the inputs fires once in a trial. A class is a pattern of their spike times, and each
pattern has its mirror image in time as another class. A readout neuron for each class sums its
input in a short window, and answers with its peak. A pattern and its mirror image give every
weighted sum the same peak, so with equal delays no weights can get more than half of the trials
right. Delays that undo a pattern make its spikes arrive together.
"""

import jax
import jax.numpy as jnp
import numpy as np

import ranvier
from ranvier import simulation as sim

INPUTS, CLASSES, SPAN, MAX_DELAY, STEPS = 16, 4, 12, 16, 48
BATCH, UPDATES = 32, 200
PRE, POST = np.divmod(np.arange(INPUTS * CLASSES), CLASSES)


def draw_trials(patterns: np.ndarray, random: np.random.Generator, count: int) -> tuple:
    """Spikes as (steps, trials, inputs), and each trial's class. A trial starts at any time."""
    labels = random.integers(CLASSES, size=count)
    times = patterns[labels] + random.integers(6, 12, (count, 1))
    return np.arange(STEPS)[:, None, None] == times, labels


def answers(params: dict, spikes: jax.Array) -> jax.Array:
    synapses = sim.DelayedMatrix.from_edges(
        PRE, POST, params["weights"], params["delays"], shape=(INPUTS, CLASSES), max_delay=MAX_DELAY
    )

    def step(queue: sim.Queue, x: jax.Array) -> tuple:
        queue, arriving = queue.pop()
        return queue.send(x, synapses), arriving

    queue = sim.Queue.empty(CLASSES, MAX_DELAY, trials=spikes.shape[1])
    arriving = ranvier.fused_scan(step, queue, spikes)[1]
    window = np.exp(-0.5 * ((np.arange(STEPS)[:, None] - np.arange(STEPS)) / 2) ** 2)
    return jnp.tensordot(window, arriving, 1).max(0)


@jax.jit
def update(params: dict, rates: dict, spikes: jax.Array, labels: jax.Array) -> dict:
    def loss(params: dict) -> jax.Array:
        return -jax.nn.log_softmax(answers(params, spikes))[jnp.arange(len(labels)), labels].mean()

    new = jax.tree.map(
        lambda x, rate, slope: x - rate * slope, params, rates, jax.grad(loss)(params)
    )
    return new | {"delays": jnp.clip(new["delays"], 1, MAX_DELAY)}


def train(delay_rate: float, seed: int = 0) -> float:
    """The share of fresh trials that it then gets right."""
    random = np.random.default_rng(seed)
    half = random.integers(SPAN + 1, size=(CLASSES // 2, INPUTS))
    patterns = np.vstack([half, SPAN - half])
    params = {"weights": jnp.full(PRE.size, 0.5), "delays": jnp.full(PRE.size, MAX_DELAY / 2)}
    rates = {"weights": 0.05, "delays": delay_rate}
    for _ in range(UPDATES):
        params = update(params, rates, *draw_trials(patterns, random, BATCH))
    spikes, labels = draw_trials(patterns, random, 1024)
    return float((answers(params, spikes).argmax(1) == labels).mean())


if __name__ == "__main__":
    print(f"Weights alone:      {train(delay_rate=0.0):.0%} right")
    print(f"Weights and delays: {train(delay_rate=10.0):.0%} right")
