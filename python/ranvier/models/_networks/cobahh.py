"""The COBAHH benchmark network of Brette et al. (2007), with Hodgkin-Huxley neurons.

It is connected as CUBA is, and stepped by exponential Euler. Units are mV, ms, nS and pF.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models
from ranvier.models._networks import cuba
from ranvier.models._networks.network import STEP_MS, Network, four_to_one

MAX_SCALE = 1000
_CELLS = models.HodgkinHuxley(
    STEP_MS,
    capacitance=200,
    g_leak=10,
    g_na=20_000,
    g_k=6000,
    e_leak=-60,
    e_k=-90,
    kinetics="traub",
    refractory=2.9,
    surrogate=None,
)
_EXCITATION = models.Exponential(STEP_MS, 5, reversal=0)
_INHIBITION = models.Exponential(STEP_MS, 10, reversal=-80)


class State(NamedTuple):
    v: jax.Array
    ge: jax.Array
    gi: jax.Array
    m: jax.Array
    h: jax.Array
    n: jax.Array
    refractory: Any  # Steps until a spike can be detected again.


def step(matrices: Any, state: State, arrived: jax.Array) -> tuple[State, jax.Array]:
    v, ge, gi, m, h, n, refractory = state
    excitation, inhibition = cuba.deliver(matrices, arrived)
    ge, gi = ge + excitation, gi + inhibition
    current = _EXCITATION.current(ge, v) + _INHIBITION.current(gi, v)
    cells = models.HodgkinHuxleyState(v, m, h, n, refractory, arrived)
    cells, spikes = _CELLS.step(cells, current, conductance=ge + gi)
    ge, gi = _EXCITATION.step(ge, v=v)[0], _INHIBITION.step(gi, v=v)[0]
    return State(cells.v, ge, gi, cells.m, cells.h, cells.n, cells.refractory), spikes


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
