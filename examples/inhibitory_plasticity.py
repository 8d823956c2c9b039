"""Inhibitory plasticity balances a network (Vogels et al., Science 334, 2011).

8,000 excitatory and 2,000 inhibitory neurons, in mV, ms and nS. The synapses from inhibitory onto
excitatory neurons start at 0, and grow until those fire at a few Hz.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ranvier

EXCITATORY, INHIBITORY = 8000, 2000
NEURONS = EXCITATORY + INHIBITORY
DT, REFRACTORY_STEPS = 0.1, 50


class State(NamedTuple):
    v: jax.Array
    excitation: jax.Array
    inhibition: jax.Array
    rest: jax.Array  # The steps for which a neuron is still refractory.
    trace: jax.Array
    spikes: jax.Array
    weights: jax.Array


def build(seed: int = 0) -> tuple[Any, State]:
    """The synapses from E onto all, from I onto I, and from I onto E; and the first state."""
    sides = [(EXCITATORY, NEURONS), (INHIBITORY, INHIBITORY), (INHIBITORY, EXCITATORY)]
    excite, inhibit, plastic = (
        ranvier.random.by_probability(shape, 0.02, seed=3 * seed + k, weight=weight)
        for k, (shape, weight) in enumerate(zip(sides, (0.3, 3.0, 0.0), strict=True))
    )
    # With all neurons as columns, each of these matrices reaches its own part of one array.
    inhibit = ranvier.CSR(
        (inhibit.data, inhibit.indices + EXCITATORY, inhibit.indptr), shape=(INHIBITORY, NEURONS)
    )
    plastic = ranvier.CSR((plastic.data, plastic.indices, plastic.indptr), shape=inhibit.shape)
    v = jnp.asarray(np.random.default_rng(seed).uniform(-60, -50, NEURONS), np.float32)
    zeros = jnp.zeros(NEURONS)
    state = State(v, zeros, zeros, zeros.astype(int), zeros, zeros > 0, jnp.zeros(plastic.nse))
    return (excite, inhibit, plastic.build_weight_indices()), state


def on_pre(weight: Any, pre: None, post_trace: Any, rate: float) -> tuple[Any, Any]:
    weight = jnp.clip(weight + rate * (post_trace - 0.12), 0, 100)
    return weight, weight


def on_post(weight: Any, pre_trace: Any, post: None, rate: float) -> Any:
    return jnp.clip(weight + rate * pre_trace, 0, 100)


def step(synapses: Any, s: State) -> State:
    """The last step's spikes act on the synapses; then the neurons take an Euler step."""
    excite, inhibit, plastic = synapses
    from_e, from_i = s.spikes[:EXCITATORY], s.spikes[EXCITATORY:]
    weights, learned = plastic.deliver_on_pre(
        on_pre, from_i, edge_state=s.weights, post_vals=s.trace, params=0.01
    )
    weights = plastic.apply_on_post(
        on_post, s.spikes, edge_state=weights, pre_vals=s.trace[EXCITATORY:], params=0.01
    )
    excitation = s.excitation + ranvier.BinaryArray(from_e) @ excite
    inhibition = s.inhibition + ranvier.BinaryArray(from_i) @ inhibit + learned
    current = 10 * (-60 - s.v) - excitation * s.v + inhibition * (-80 - s.v) + 200
    v = jnp.where(s.rest > 0, s.v, s.v + DT / 200 * current)
    spikes = v > -50
    return State(
        jnp.where(spikes, -60, v),
        excitation * (1 - DT / 5),
        inhibition * (1 - DT / 10),
        jnp.where(spikes, REFRACTORY_STEPS - 1, jnp.maximum(s.rest - 1, 0)),
        (s.trace + s.spikes) * math.exp(-DT / 20),
        spikes,
        weights,
    )


@jax.jit
def simulate(synapses: Any, state: State) -> tuple[State, jax.Array]:
    """The state after five seconds, and the excitatory neurons' rate in the last of them, in Hz."""

    def counting(carry: Any, _: None) -> tuple[Any, None]:
        state = step(synapses, carry[0])
        return (state, carry[1] + state.spikes), None

    state, _ = ranvier.fused_scan(lambda s, _: (step(synapses, s), None), state, length=40_000)
    (state, counts), _ = ranvier.fused_scan(counting, (state, 0 * state.rest), length=10_000)
    return state, counts[:EXCITATORY].mean()


if __name__ == "__main__":
    last, rate = simulate(*build())
    print(f"{rate:.1f} Hz, with weights of {last.weights.mean():.2f} ± {last.weights.std():.2f} nS")
