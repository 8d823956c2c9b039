"""The whole-brain model of the fly (Shiu et al., Nature 634, 2024), on your own connectome.

Each weight is a signed number of synapses, and a spike adds 0.275 mV times that to its target's
drive g, 1.8 ms later. The voltage follows g in 20 ms, and g decays in 5 ms. At 7 mV above rest a
neuron fires; both then return to rest, and stay there for 2.2 ms. A stimulated neuron has no such
pause, and gets random kicks, each of which makes it fire. A silenced one reaches no other.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier._matrices.events.unpacked import BinaryArray
from ranvier._matrices.stored.compressed import CSR
from ranvier.models._networks.network import STEP_MS

SYNAPSE_MV, KICK_MV, THRESHOLD_MV = 0.275, 68.75, 7
DELAY_STEPS, REFRACTORY_STEPS = 18, 22
FACTORS = simulation.propagators(STEP_MS, tau_m=20, tau_syn=5)


class Brain(NamedTuple):
    synapses: CSR  # In mV.
    stimulated: jax.Array  # Their numbers.


class State(NamedTuple):
    v: jax.Array  # In mV above rest, as is g.
    g: jax.Array
    refractory: jax.Array  # The steps until it moves again.
    queue: simulation.Queue


def build(counts: Any, stimulated: Sequence[int], silenced: Sequence[int] = ()) -> Brain:
    """`counts` is a square SciPy matrix of compressed rows."""
    weights = SYNAPSE_MV * counts.data.astype(np.float32)
    for neuron in silenced:
        weights[counts.indptr[neuron] : counts.indptr[neuron + 1]] = 0
    synapses = CSR((weights, counts.indices, counts.indptr), shape=counts.shape)
    return Brain(synapses, jnp.asarray(stimulated, np.int32))


def at_rest(neurons: int) -> State:
    zeros = jnp.zeros(neurons, np.float32)
    return State(
        zeros, zeros, zeros.astype(int), simulation.Queue.empty(neurons, DELAY_STEPS, bool)
    )


def kicks(seed: Any, trial: Any, clock: simulation.Clock, count: int, rate: float) -> jax.Array:
    """Whether each stimulated neuron gets a kick in this step. `rate` is in Hz, below 10,000."""
    mean = -np.log1p(-rate * STEP_MS / 1000)  # Of events, one or more of which are a kick.
    return simulation.poisson(seed, clock, count, mean, stream=trial) > 0


def step(brain: Brain, state: State, is_kicked: jax.Array) -> tuple[State, jax.Array]:
    """In Brian2's order: integration, the threshold, input, and the reset."""
    f, left = FACTORS, jnp.maximum(state.refractory - 1, 0)
    v = jnp.where(left > 0, state.v, f.v_to_v * state.v + f.g_to_v * state.g)
    spikes = v > THRESHOLD_MV
    queue, arrived = state.queue.pop()
    g = f.g_to_g * state.g + BinaryArray(arrived) @ brain.synapses
    v = v.at[brain.stimulated].add(np.float32(KICK_MV) * is_kicked)
    return State(
        jnp.where(spikes, 0, v),
        jnp.where(spikes | (left > 0), 0, g),
        jnp.where(spikes, REFRACTORY_STEPS, left).at[brain.stimulated].set(0),
        queue.add(spikes, DELAY_STEPS),
    ), spikes
