"""The whole-brain model of the fly (Shiu et al., Nature 634, 2024), on your own connectome.

Each weight is a signed number of synapses, and a spike adds 0.275 mV times that to its target's
drive g, 1.8 ms later. The voltage follows g in 20 ms, and g decays in 5 ms. At 7 mV above rest a
neuron fires; both then return to rest, and stay there for 2.2 ms. A stimulated neuron has no such
pause, and gets random kicks, each of which makes it fire. A silenced one reaches no other.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models, simulation
from ranvier._matrices.events.unpacked import BinaryArray
from ranvier._matrices.stored.compressed import CSR
from ranvier.models._networks.network import STEP_MS

SYNAPSE_MV, KICK_MV, THRESHOLD_MV = 0.275, 68.75, 7
DELAY_STEPS = 18
# Brian2's 2.2 ms include the step of the spike.
CELLS = models.CurrentLIF(STEP_MS, 20, 5, threshold=THRESHOLD_MV, refractory=2.1, surrogate=None)


class Brain(NamedTuple):
    synapses: CSR  # In mV.
    stimulated: jax.Array  # Their numbers.


class State(NamedTuple):
    cells: models.CurrentLIFState  # In mV above rest.
    queue: simulation.Queue


def build(counts: Any, stimulated: Sequence[int], silenced: Sequence[int] = ()) -> Brain:
    """`counts` is a square SciPy matrix of compressed rows."""
    weights = SYNAPSE_MV * counts.data
    for neuron in silenced:
        weights[counts.indptr[neuron] : counts.indptr[neuron + 1]] = 0
    synapses = CSR((weights, counts.indices, counts.indptr), shape=counts.shape)
    return Brain(synapses, jnp.asarray(stimulated, np.int32))


def at_rest(neurons: int) -> State:
    return State(CELLS.init(neurons), simulation.Queue.empty(neurons, DELAY_STEPS, bool))


def kicks(seed: Any, trial: Any, clock: simulation.Clock, count: int, rate: float) -> jax.Array:
    """Whether each stimulated neuron gets a kick in this step. `rate` is in Hz, below 10,000."""
    mean = -np.log1p(-rate * STEP_MS / 1000)  # Of events, one or more of which are a kick.
    return simulation.poisson(seed, clock, count, mean, stream=trial) > 0


def step(brain: Brain, state: State, is_kicked: jax.Array) -> tuple[State, jax.Array]:
    """In Brian2's order: integration, the threshold, input, and the reset."""
    cells, spikes = CELLS.step(state.cells)
    queue, arrived = state.queue.pop()
    v = cells.v.at[brain.stimulated].add(KICK_MV * is_kicked.astype(cells.v.dtype))
    g = cells.g + BinaryArray(arrived) @ brain.synapses
    is_deaf = spikes | (jnp.asarray(state.cells.refractory) > 0)
    left = jnp.asarray(cells.refractory).at[brain.stimulated].set(0)
    cells = cells._replace(v=jnp.where(spikes, 0, v), g=jnp.where(is_deaf, 0, g), refractory=left)
    return State(cells, queue.add(spikes, DELAY_STEPS)), spikes


@functools.partial(jax.jit, static_argnames=["scan", "seed", "rate", "steps"])
def count_spikes(
    brain: Brain, trial: Any, *, scan: Callable[..., Any], seed: int, rate: float, steps: int
) -> jax.Array:
    """Of each neuron, in one trial from rest. `scan` is `fused_scan` or `lax.scan`."""
    neurons = brain.synapses.shape[0]

    def advance(carry: Any, _: None) -> tuple[Any, None]:
        state, clock, counts = carry
        state, spikes = step(brain, state, kicks(seed, trial, clock, len(brain.stimulated), rate))
        return (state, clock.tick(), counts + spikes), None

    start = at_rest(neurons), simulation.Clock.at(0), jnp.zeros(neurons, np.int32)
    return scan(advance, start, length=steps)[0][-1]
