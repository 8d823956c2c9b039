"""What the reference networks have in common."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import random, sharding, simulation

STEP_MS = 0.1


def random_matrix(mesh: Any, rule: str, *sizes: Any, **options: Any) -> Any:
    """A matrix by a rule of `ranvier.random`. On several devices, each makes its own shard."""
    if mesh is not None:
        return getattr(sharding, rule)(*sizes, mesh, **options)
    return getattr(random, rule)(*sizes, **options).tocsr()


def excitatory_count(neurons: int) -> int:
    return neurons * 4 // 5


def four_to_one(neurons: int) -> dict[str, int]:
    excitatory = excitatory_count(neurons)
    return {"excitatory": excitatory, "inhibitory": neurons - excitatory}


@dataclasses.dataclass(frozen=True)
class Network:
    """A network in steps of STEP_MS.

    Attributes:
        populations: their names and sizes, in the order of the neurons.
        step: `step(params, state, arrived)` gives the next state and the spikes. `arrived` holds
            all neurons' spikes of `delay` steps before, and nothing else passes between neurons.
        params: the matrices, and constant arrays. Here and in `state`, neurons are the last axis.
    """

    title: str
    populations: dict[str, int]
    synapses: int
    step: Callable[[Any, Any, jax.Array], tuple[Any, jax.Array]]
    params: Any
    state: Any
    delay: int = 1

    @property
    def neurons(self) -> int:
        return sum(self.populations.values())

    def start(self) -> tuple[Any, Any]:
        """The first carry of `advance`: the state, and no spikes on their way."""
        if self.delay == 1:
            return self.state, jnp.zeros(self.neurons, bool)
        return self.state, simulation.Queue.empty(self.neurons, self.delay, bool)

    def advance(self, carry: tuple[Any, Any], _: None = None) -> tuple[tuple[Any, Any], jax.Array]:
        """A step for `scan`, whose output is the spikes."""
        state, in_flight = carry
        if self.delay == 1:
            state, spikes = self.step(self.params, state, in_flight)
            return (state, spikes), spikes
        in_flight, arrived = in_flight.pop()
        state, spikes = self.step(self.params, state, arrived)
        return (state, in_flight.add(spikes, self.delay)), spikes

    def rates(self, counts: np.ndarray, steps: int) -> dict[str, float]:
        """Each population's mean rate in Hz, from each neuron's number of spikes."""
        parts = np.split(np.asarray(counts), np.cumsum(list(self.populations.values()))[:-1])
        seconds = steps * STEP_MS / 1000
        return {
            name: int(part.sum(dtype=np.int64)) / max(part.size, 1) / seconds
            for name, part in zip(self.populations, parts, strict=True)
        }
