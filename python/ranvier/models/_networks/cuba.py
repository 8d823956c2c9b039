"""The CUBA benchmark network of Brette et al. (2007), with current-based synapses.

Of 4,000 neurons per unit of scale, the first 80% excite. Pairs are connected by chance, so that a
neuron has 80 inputs on average. Voltages and currents are in mV, and steps are exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models
from ranvier._matrices.events.unpacked import BinaryArray
from ranvier.models._networks.network import STEP_MS, Network, four_to_one, random_matrix

MAX_SCALE = 1000
_CELLS = models.CurrentLIF(
    STEP_MS, 20, (5, 10), rest=-49, threshold=-50, reset=-60, refractory=5, surrogate=None
)


class State(NamedTuple):
    v: jax.Array
    ge: jax.Array
    gi: jax.Array
    refractory: Any  # Steps left.


def connect(
    neurons: int, weights: tuple[float, float], random: np.random.Generator, mesh: Any
) -> Any:
    """The excitatory and the inhibitory matrix."""
    chance = min(1, 80 / neurons)
    return tuple(
        random_matrix(
            mesh,
            "by_probability",
            (sources, neurons),
            chance,
            seed=random.integers(2**63),
            weight=np.float32(weight),
        )
        for sources, weight in zip(four_to_one(neurons).values(), weights, strict=True)
    )


def deliver(matrices: Any, arrived: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The input through each of the two matrices."""
    excite, inhibit = matrices
    first_inhibitory = excite.shape[0]
    return (
        BinaryArray(arrived[:first_inhibitory]) @ excite,
        BinaryArray(arrived[first_inhibitory:]) @ inhibit,
    )


def step(matrices: Any, state: State, arrived: jax.Array) -> tuple[State, jax.Array]:
    cells = models.CurrentLIFState(state.v, (state.ge, state.gi), state.refractory, arrived)
    cells, spikes = _CELLS.step(cells, deliver(matrices, arrived))
    return State(cells.v, cells.g[0], cells.g[1], cells.refractory), spikes


def network(scale: float, seed: int, mesh: Any = None) -> Network:
    neurons, random = round(scale * 4000), np.random.default_rng(seed)
    matrices = connect(neurons, (1.62, -9), random, mesh)
    v = jnp.asarray(random.uniform(-60, -50, neurons), np.float32)
    state = State(v, jnp.zeros_like(v), jnp.zeros_like(v), jnp.zeros(neurons, np.int32))
    return Network(
        "CUBA", four_to_one(neurons), sum(m.nse for m in matrices), step, matrices, state
    )
