"""The COBA benchmark network of Vogels and Abbott (2005).

Of 4,000 neurons per unit of scale, the first 80% excite. Each has 80 targets, drawn with
replacement. Voltages are in mV, conductances in units of the leak, and a step is 0.1 ms.
"""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models, sharding
from ranvier._matrices.events.unpacked import BinaryArray
from ranvier._matrices.stored.fixed import FixedNumPerPre
from ranvier.models._networks.network import STEP_MS, Network, excitatory_count, four_to_one

MAX_SCALE = 2000  # 8 million neurons, and 2.6 GB of indices.
NEURONS_PER_SCALE = 4000
FAN_OUT = 80
REFRACTORY_STEPS = 50
_CELLS = models.LIF(
    STEP_MS,
    20,
    rest=-40,
    threshold=-50,
    reset=-60,
    refractory=REFRACTORY_STEPS * STEP_MS,
    method="euler",
    surrogate=None,
)
_EXCITATION = models.Exponential(STEP_MS, 5, reversal=0)
_INHIBITION = models.Exponential(STEP_MS, 10, reversal=-80)
# What the network takes from a `library`. Benchmarks pass brainevent instead.
_RANVIER = types.SimpleNamespace(BinaryArray=BinaryArray, FixedNumPerPre=FixedNumPerPre)


class State(NamedTuple):
    v: jax.Array
    ge: jax.Array
    gi: jax.Array
    refractory: Any  # Steps left.
    spikes: jax.Array


def _sharded(random: np.random.Generator, shape: tuple[int, int], weight: float, mesh: Any) -> Any:
    """Each device draws the same targets, a block at a time, and keeps its own."""
    start, block = random.bit_generator.state, 8192

    def edges(first: int, end: int) -> Any:
        random.bit_generator.state, found = start, []
        for row in range(0, shape[0], block):
            size = min(block, shape[0] - row), FAN_OUT
            targets = random.integers(shape[1], size=size, dtype=np.int32).ravel()
            own = np.flatnonzero((targets >= first) & (targets < end))
            found.append(((row + own // FAN_OUT).astype(np.int32), targets[own]))
        return *map(np.concatenate, zip(*found, strict=True)), np.float32(weight)

    return sharding.from_edges(edges, shape, mesh)


def build(
    neurons: int, seed: int, library: Any = _RANVIER, mesh: Any = None
) -> tuple[tuple[Any, Any], State]:
    """The excitatory and inhibitory matrices, and the first state."""
    random = np.random.default_rng(seed)
    excitatory = excitatory_count(neurons)

    def synapses(sources: int, weight: float) -> Any:
        if mesh is not None:
            return _sharded(random, (sources, neurons), weight, mesh)
        targets = jnp.asarray(random.integers(neurons, size=(sources, FAN_OUT), dtype=np.int32))
        return library.FixedNumPerPre((jnp.float32(weight), targets), shape=(sources, neurons))

    matrices = synapses(excitatory, 0.6), synapses(neurons - excitatory, 6.7)
    v = jnp.asarray(random.normal(-55, 2, neurons), np.float32)
    zeros = jnp.zeros_like(v)
    return matrices, State(v, zeros, zeros, zeros.astype(np.int32), zeros.astype(bool))


def step(matrices: tuple[Any, Any], state: State, library: Any = _RANVIER) -> State:
    (excite, inhibit), (v, ge, gi, refractory, spikes) = matrices, state
    first_inhibitory = excite.shape[0]
    ge, ie = _EXCITATION.step(ge, library.BinaryArray(spikes[:first_inhibitory]) @ excite, v)
    gi, ii = _INHIBITION.step(gi, library.BinaryArray(spikes[first_inhibitory:]) @ inhibit, v)
    cells, spikes = _CELLS.step(models.LIFState(v, refractory, spikes), ie + ii)
    return State(cells.v, ge, gi, cells.refractory, spikes)


def record(
    scan: Callable[..., Any],
    steps: int,
    matrices: tuple[Any, Any],
    state: State,
    library: Any = _RANVIER,
) -> tuple[State, jax.Array]:
    """The last state, and each step's spikes."""

    def advance(state: State, _: None) -> tuple[State, jax.Array]:
        state = step(matrices, state, library)
        return state, state.spikes

    return scan(advance, state, length=steps)


def _step(matrices: tuple[Any, Any], state: Any, arrived: jax.Array) -> tuple[Any, jax.Array]:
    after = step(matrices, State._make((*state, arrived)))
    return after[:-1], after.spikes


def network(scale: float, seed: int, mesh: Any = None) -> Network:
    neurons = round(scale * NEURONS_PER_SCALE)
    matrices, state = build(neurons, seed, mesh=mesh)
    return Network("COBA", four_to_one(neurons), neurons * FAN_OUT, _step, matrices, state[:-1])
