"""Stimulate some neurons of your own connectome, and list those that respond.

The stimulated neurons fire at random; the others integrate and fire. A spike arrives after 1 ms,
and adds the synapse's share of all the weight that its target receives, so the weights may be in
any unit. Firing subtracts 1, and only a positive potential leaks (20 ms), so a neuron cannot keep
firing faster than its inputs do on average.
"""

import dataclasses
import difflib
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier._matrices.events.unpacked import BinaryArray
from ranvier._matrices.stored.compressed import CSR
from ranvier._runtime.errors import UsageError
from ranvier.models._networks.network import STEP_MS, Network

TAU_MS = 20
DELAY_MS = 1


@dataclasses.dataclass(frozen=True)
class Named(Network):
    names: list[str] = dataclasses.field(default_factory=list)
    stimulated: list[int] = dataclasses.field(default_factory=list)


class State(NamedTuple):
    v: jax.Array
    clock: simulation.Clock


def _nearest(name: str, names: list[str]) -> list[str]:
    """Those that contain it, such as AVAL and AVAR for `ava`; else the most alike."""
    wanted = name.casefold()
    if longer := [other for other in names if wanted and wanted in other.casefold()]:
        return sorted(
            longer, key=lambda other: (not other.casefold().startswith(wanted), len(other))
        )[:5]
    # difflib is too slow for a whole brain, so shared runs of three characters make a short list.
    runs = {wanted[i : i + 3] for i in range(min(len(wanted), 40))}
    shortlist = sorted(names, key=lambda other: -sum(map(other.casefold().__contains__, runs)))
    folded = {other.casefold(): other for other in shortlist[:2000]}
    return [folded[other] for other in difflib.get_close_matches(wanted, folded, 5, cutoff=0)]


def numbers_of(wanted: list[str], names: list[str]) -> list[int]:
    """In order, and each once. An unknown name is refused."""
    numbers = {name: i for i, name in enumerate(names)}
    for name in wanted:
        if name.strip() not in numbers:
            nearest = ", ".join(map(repr, _nearest(name.strip(), names)))
            raise UsageError(f"there is no neuron {name!r}. The nearest are {nearest}.")
    return sorted({numbers[name.strip()] for name in wanted})


def network(
    found: Any, title: str, stimulate: list[str], *, seed: int, rate: float, threshold: float
) -> Named:
    """The network of a `Connectome`, whose matrix it takes over. `rate` is in Hz."""
    stimulated, neurons = numbers_of(stimulate, found.names), len(found.names)
    shares = found.matrix
    shares.resize((neurons, neurons))
    totals = np.bincount(shares.indices, np.abs(shares.data), neurons)
    shares.data = (shares.data / np.where(totals, totals, 1)[shares.indices]).astype(np.float32)
    ids = jnp.arange(neurons, dtype=np.int32)
    params = CSR.from_scipy(shares), jnp.asarray(np.isin(ids, stimulated)), ids
    mean = -math.log1p(-rate * STEP_MS / 1000)  # Of events, one or more of which are a spike.

    def step(params: Any, state: State, arrived: jax.Array) -> tuple[State, jax.Array]:
        matrix, is_stimulated, ids = params
        v = jnp.minimum(state.v, math.exp(-STEP_MS / TAU_MS) * state.v)
        v += BinaryArray(arrived) @ matrix
        is_driven = simulation.poisson(seed, state.clock, ids, mean) > 0
        spikes = jnp.where(is_stimulated, is_driven, v >= threshold)
        return State(jnp.where(spikes, v - 1, v), state.clock.tick()), spikes

    state = State(jnp.zeros(neurons, np.float32), simulation.Clock.at(0))
    delay = simulation.to_steps(DELAY_MS, STEP_MS)
    parts = {"all": neurons}, shares.nnz, step, params, state, delay
    return Named(title, *parts, found.names, stimulated)


def responders(network: Named, counts: np.ndarray) -> np.ndarray:
    """The most active first."""
    active = np.setdiff1d(np.flatnonzero(counts), network.stimulated)
    return active[np.argsort(-counts[active], stable=True)]
