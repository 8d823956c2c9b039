"""The COBAHH benchmark network of Brette et al. (2007), with Hodgkin-Huxley neurons.

It is connected as CUBA is, and stepped by exponential Euler. Units are mV, ms, nS and pF.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier.models._networks import cuba
from ranvier.models._networks.network import STEP_MS, Network, four_to_one
from ranvier.simulation import exprel

MAX_SCALE = 1000
_CAPACITANCE = 200


class State(NamedTuple):
    v: jax.Array
    ge: jax.Array
    gi: jax.Array
    m: jax.Array
    h: jax.Array
    n: jax.Array
    refractory: jax.Array  # Steps until a spike can be detected again.


def _gate(x: jax.Array, opening: jax.Array, closing: jax.Array) -> jax.Array:
    steady = opening / (opening + closing)
    return steady + (x - steady) * jnp.exp(-STEP_MS * (opening + closing))


def step(matrices: Any, state: State, arrived: jax.Array) -> tuple[State, jax.Array]:
    v, ge, gi, m, h, n, refractory = state
    excitation, inhibition = cuba.deliver(matrices, arrived)
    ge, gi = ge + excitation, gi + inhibition
    sodium, potassium = 20_000 * m**3 * h, 6000 * n**4
    current = 10 * (-60 - v) - ge * v + gi * (-80 - v) + sodium * (50 - v) + potassium * (-90 - v)
    conductance = 10 + ge + gi + sodium + potassium
    u = v + 63
    m = _gate(m, 0.32 * 4 / exprel((13 - u) / 4), 0.28 * 5 / exprel((u - 40) / 5))
    h = _gate(h, 0.128 * jnp.exp((17 - u) / 18), 4 / (1 + jnp.exp((40 - u) / 5)))
    n = _gate(n, 0.032 * 5 / exprel((15 - u) / 5), 0.5 * jnp.exp((10 - u) / 40))
    v = v + STEP_MS / _CAPACITANCE * current * exprel(-STEP_MS / _CAPACITANCE * conductance)
    refractory = jnp.maximum(refractory - 1, 0)
    spikes = (v > -20) & (refractory == 0)
    refractory = jnp.where(spikes, simulation.to_steps(3, STEP_MS), refractory)
    ge, gi = ge * math.exp(-STEP_MS / 5), gi * math.exp(-STEP_MS / 10)
    return State(v, ge, gi, m, h, n, refractory), spikes


def network(scale: float, seed: int, mesh: Any = None) -> Network:
    neurons, random = round(scale * 4000), np.random.default_rng(seed)
    matrices = cuba.connect(neurons, (6, 67), random, mesh)
    v, ge, gi = (
        jnp.asarray(random.normal(mean, deviation, neurons), np.float32)
        for mean, deviation in [(-65, 5), (40, 15), (200, 120)]
    )
    closed = jnp.zeros_like(v)
    state = State(v, ge, gi, closed, closed, closed, jnp.zeros(neurons, np.int32))
    synapses = sum(matrix.nse for matrix in matrices)
    return Network("COBAHH", four_to_one(neurons), synapses, step, matrices, state)
