"""Spike-timing-dependent plasticity finds a pattern that repeats in noise.

2,000 inputs fire at random. A quarter of the time, half of them replay the same 50 ms of spikes, at
the same rate as the noise. Unsupervised, each output neuron learns to fire during the pattern and
at no other time (after Masquelier, Guyonneau and Thorpe, 2008). A step is 1 ms.
"""

import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp

import ranvier

INPUTS, OUTPUTS, WINDOW = 2000, 5, 50
SPIKE_CHANCE = 0.06
TARGET_CHANCE = 0.0065  # Of an output spike in a step: a little over one for each pattern.
POTENTIATION, DEPRESSION = 0.012, 0.0058


class State(NamedTuple):
    synapses: ranvier.CSR
    v: jax.Array
    threshold: jax.Array
    pre_trace: jax.Array
    post_trace: jax.Array


def step(state: State, inputs: jax.Array) -> tuple[State, jax.Array]:
    synapses = state.synapses
    v = 0.9 * state.v + ranvier.BinaryArray(inputs) @ synapses
    fired = v > state.threshold
    threshold = state.threshold + 2 * (fired - TARGET_CHANCE)  # Keeps the rate in range.
    pre_trace = 0.9 * state.pre_trace + inputs
    # An input after an output spike is weakened, and one before it strengthened.
    synapses = synapses.update_on_pre(inputs, -DEPRESSION * state.post_trace)
    synapses = synapses.update_on_post(POTENTIATION * pre_trace, fired, w_min=0, w_max=1)
    post_trace = 0.96 * state.post_trace + fired
    return State(synapses, jnp.where(fired, 0, v), threshold, pre_trace, post_trace), fired


@jax.jit
def present(state: State, pattern: jax.Array, key: jax.Array) -> tuple[State, jax.Array, jax.Array]:
    """Runs 200 windows. Returns how often each output fired with the pattern, and without."""

    def window(state: State, key: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        noise_key, choice_key = jax.random.split(key)
        inputs = jax.random.bernoulli(noise_key, SPIKE_CHANCE, (WINDOW, INPUTS))
        has_pattern = jax.random.bernoulli(choice_key, 0.25)
        replayed = inputs.at[:, : pattern.shape[1]].set(pattern)
        state, fired = jax.lax.scan(step, state, jnp.where(has_pattern, replayed, inputs))
        return state, (has_pattern, fired.any(0))

    state, (has_pattern, fired) = jax.lax.scan(window, state, jax.random.split(key, 200))
    return (
        state,
        fired.mean(0, where=has_pattern[:, None]),
        fired.mean(0, where=~has_pattern[:, None]),
    )


def main(seed: int = 0) -> int:
    pattern_key, weight_key, *keys = jax.random.split(jax.random.key(seed), 7)
    pattern = jax.random.bernoulli(pattern_key, SPIKE_CHANCE, (WINDOW, INPUTS // 2))
    synapses = ranvier.random.by_probability((INPUTS, OUTPUTS), 0.8, seed=0)
    synapses = synapses.apply(
        lambda _: jax.random.uniform(weight_key, (synapses.nse,), minval=0.2, maxval=0.7)
    )
    traces = jnp.zeros(INPUTS), jnp.zeros(OUTPUTS)
    state = State(
        synapses.build_weight_indices(), jnp.zeros(OUTPUTS), jnp.full(OUTPUTS, 400.0), *traces
    )
    for block, key in enumerate(keys, 1):
        state, hits, false_alarms = present(state, pattern, key)
        print(f"{block * 10:4} s: hits {hits.mean():4.0%}, false alarms {false_alarms.mean():4.0%}")
    learned = int(((hits > 0.8) & (false_alarms < 0.1)).sum())
    print(f"{learned} of {OUTPUTS} neurons have learned the pattern.")
    return 0 if learned >= 0.8 * OUTPUTS else 1


if __name__ == "__main__":
    sys.exit(main())
