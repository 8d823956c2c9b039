"""The balanced network of Brunel (2000), with delays and Poisson input.

Of 12,500 neurons per unit of scale, the first 80% excite. Each has 1,000 excitatory, 250 inhibitory
and 1,000 external inputs. A spike moves the voltage, in mV, at once, 1.5 ms later.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models, simulation
from ranvier.models._networks import cuba
from ranvier.models._networks.network import STEP_MS, Network, four_to_one, random_matrix

MAX_SCALE = 10
_JUMP = 0.1
_CELLS = models.LIF(STEP_MS, 20, threshold=20, reset=10, refractory=2, surrogate=None)


class State(NamedTuple):
    v: jax.Array
    refractory: Any  # Steps left.
    clock: simulation.Clock


def step(
    params: Any, state: State, arrived: jax.Array, *, seed: int, eta: float
) -> tuple[State, jax.Array]:
    matrices, ids = params
    excitation, inhibition = cuba.deliver(matrices, arrived)
    external = simulation.poisson(seed, state.clock, ids, 1000 * eta * 10 * STEP_MS / 1000)
    cells = models.LIFState(state.v, state.refractory, arrived)
    cells, spikes = _CELLS.step(cells, jump=excitation + inhibition + _JUMP * external)
    return State(cells.v, cells.refractory, state.clock.tick()), spikes


def network(scale: float, seed: int, mesh: Any = None, g: float = 5, eta: float = 2) -> Network:
    """`g` is inhibition over excitation, and `eta` the external rate over the threshold rate."""
    neurons, random = round(scale * 12_500), np.random.default_rng(seed)
    populations = four_to_one(neurons)

    def synapses(sources: int, inputs: int, weight: float) -> Any:
        return random_matrix(
            mesh,
            "fixed_fan_in",
            (sources, neurons),
            inputs,
            seed=random.integers(2**63),
            weight=np.float32(weight),
            repeats=inputs > sources,
        )

    matrices = (
        synapses(populations["excitatory"], 1000, _JUMP),
        synapses(populations["inhibitory"], 250, -g * _JUMP),
    )
    v = jnp.asarray(random.uniform(0, 20, neurons), np.float32)
    return Network(
        "Brunel",
        populations,
        1250 * neurons,
        functools.partial(step, seed=seed, eta=eta),
        (matrices, jnp.arange(neurons, dtype=np.uint32)),
        State(v, jnp.zeros(neurons, np.int32), simulation.Clock.at(0)),
        delay=simulation.to_steps(1.5, STEP_MS),
    )
