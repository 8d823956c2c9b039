"""The cortical microcircuit of Potjans and Diesmann (2014), with 299 million synapses.

It has 77,169 neurons, Poisson input, and a weight and a delay for each synapse. Voltages are in mV
above rest, and currents in the mV that they would cause if they lasted. A scale below 1 keeps that
share of the neurons and of each one's inputs, with weights and a constant drive that preserve the
input's mean and variance. The rates are then lower.
"""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import models, sharding, simulation
from ranvier._matrices.stored.compressed import CSR
from ranvier.models._networks.network import STEP_MS, Network

MAX_SCALE = 1
WARMUP_MS = 500

NAMES = ("L23E", "L23I", "L4E", "L4I", "L5E", "L5I", "L6E", "L6I")
SIZES = np.array([20683, 5834, 21915, 5479, 4850, 1065, 14395, 2948])
EXTERNAL_INPUTS = np.array([1600, 1500, 2100, 1900, 2000, 1900, 2900, 2100])
START_MEAN = np.array([-68.28, -63.16, -63.33, -63.45, -63.11, -61.66, -66.72, -61.43]) + 65
START_DEVIATION = np.array([5.36, 4.57, 4.74, 4.94, 4.94, 4.55, 5.46, 4.48])
# Of the full model in NEST, in Hz. They set the drive of a smaller one, and nothing at full size.
NEST_RATES = np.array([0.903, 2.965, 4.414, 5.876, 7.569, 8.633, 1.105, 7.829])
# By target, then source.
CHANCES = np.array(
    [
        [0.1009, 0.1689, 0.0437, 0.0818, 0.0323, 0, 0.0076, 0],
        [0.1346, 0.1371, 0.0316, 0.0515, 0.0755, 0, 0.0042, 0],
        [0.0077, 0.0059, 0.0497, 0.135, 0.0067, 0.0003, 0.0453, 0],
        [0.0691, 0.0029, 0.0794, 0.1597, 0.0033, 0, 0.1057, 0],
        [0.1004, 0.0622, 0.0505, 0.0057, 0.0831, 0.3726, 0.0204, 0],
        [0.0548, 0.0269, 0.0257, 0.0022, 0.06, 0.3158, 0.0086, 0],
        [0.0156, 0.0066, 0.0211, 0.0166, 0.0572, 0.0197, 0.0396, 0.2252],
        [0.0364, 0.001, 0.0034, 0.0005, 0.0277, 0.008, 0.0658, 0.1443],
    ]
)
SYNAPSES = np.log1p(-CHANCES) / np.log1p(-1 / np.outer(SIZES, SIZES))
WEIGHT = 87.81 * 10 / 250  # pA, times tau_m over the capacitance.
WEIGHTS = WEIGHT * np.tile([1.0, -4.0], (8, 4))
WEIGHTS[0, 2] *= 2
DELAYS_MS = (1.5, 0.75) * 4  # By source. The deviation is half the mean.
EXTERNAL_HZ = 8
TAU_SYN = 0.5

_CELLS = models.CurrentLIF(STEP_MS, 10, TAU_SYN, threshold=15, refractory=2, surrogate=None)
_DRAWS = 1 << 17  # At a time, which bounds the memory.
_BLOCK_ROWS = 128  # A row in its block, a delay and a target make 7 + 8 + 17 bits.


class Params(NamedTuple):
    synapses: simulation.DelayedMatrix
    ids: jax.Array
    external: jax.Array  # Events a step.
    drive: jax.Array


class State(NamedTuple):
    v: jax.Array
    current: jax.Array
    refractory: Any  # Steps left.
    queue: simulation.Queue
    clock: simulation.Clock


def step(
    params: Params, state: State, arrived: jax.Array, *, seed: int, scale: float
) -> tuple[State, jax.Array]:
    cells = models.CurrentLIFState(state.v, state.current, state.refractory, arrived)
    cells, spikes = _CELLS.step(cells, current=params.drive)
    queue, recurrent = state.queue.send(arrived, params.synapses).pop()
    external = simulation.poisson(seed, state.clock, params.ids, params.external, at_most=2.4)
    current = cells.g + recurrent + WEIGHT / math.sqrt(scale) * external  # It acts next step.
    return State(cells.v, current, cells.refractory, queue, state.clock.tick()), spikes


def _draw_delays(random: np.random.Generator, mean_ms: float, count: int) -> np.ndarray:
    """In steps. Those that would round to none are drawn again."""
    mean = mean_ms / STEP_MS
    steps = np.floor(random.standard_normal(count, np.float32) * (mean / 2) + (mean + 0.5))
    if (short := np.flatnonzero(steps < 1)).size:
        steps[short] = _draw_delays(random, mean_ms, short.size)
    return steps


class _Wiring:
    """All projections as one matrix, drawn a block of rows at a time to bound the memory."""

    def __init__(self, sizes: np.ndarray, scale: float, seed: int) -> None:
        self.sizes, self.scale, self.seed = sizes, scale, seed
        random, self.firsts = np.random.default_rng([seed, 0]), np.cumsum(sizes) - sizes
        totals = np.rint(SYNAPSES * scale * (sizes / SIZES)[:, None]).astype(np.int64)

        def share(total: int, size: int) -> np.ndarray:
            """Not `multinomial`, whose numbers differ between NumPy's releases."""
            counts = np.zeros(size, np.int64)
            for first in range(0, total, _DRAWS):
                drawn = random.integers(size, size=min(_DRAWS, total - first), dtype=np.uint32)
                counts += np.bincount(drawn, minlength=size)
            return counts

        # How many synapses each neuron makes onto each population.
        self.counts = np.hstack(
            [[share(t, n) for t in totals[:, k]] for k, n in enumerate(sizes)]
        ).T

    def _block(self, source: int, first: int) -> tuple[np.ndarray, ...]:
        """Its synapses' rows, targets, weights and delays."""
        random, sizes, firsts = (
            np.random.default_rng([self.seed, 1, first]),
            self.sizes,
            self.firsts,
        )
        counts = self.counts[first : min(first + _BLOCK_ROWS, firsts[source] + sizes[source])]
        count = counts.sum()

        def each(by_pair: np.ndarray) -> np.ndarray:
            return np.broadcast_to(by_pair, counts.shape).repeat(counts.ravel())

        # Sorted by row, delay and target, a spike's writes move through the queue in order.
        rows = np.arange(len(counts), dtype=np.uint32)[:, None]
        keys = each(rows << 25 | firsts.astype(np.uint32))
        places = each(sizes.astype(np.uint16))
        for own in (slice(k, k + _DRAWS) for k in range(0, count, _DRAWS)):
            keys[own] += (random.random(places[own].size) * places[own]).astype(np.uint32)
        keys |= _draw_delays(random, DELAYS_MS[source], count).astype(np.uint32) << 17
        keys.sort()
        targets = (keys & 0x1FFFF).view(np.int32)
        means = (WEIGHTS[:, source] / math.sqrt(self.scale)).astype(np.float32).repeat(sizes)
        weights = means[targets] * abs(1 + 0.1 * random.standard_normal(count, np.float32))
        return (
            (keys >> 25).view(np.int32) + int(first),
            targets,
            weights,
            (keys >> 17).astype(np.uint8),
        )

    def map(self, use: Callable[..., Any]) -> list[Any]:
        """`use(first row, rows, targets, weights, delays)` of each block."""
        sizes, firsts = self.sizes, self.firsts
        blocks = [(k, firsts[k] + row) for k in range(8) for row in range(0, sizes[k], _BLOCK_ROWS)]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            return list(pool.map(lambda block: use(block[1], *self._block(*block)), blocks))


def _for_jax(size: int, dtype: Any) -> np.ndarray:
    """Zeros, which take no memory until they are written, and which JAX does not copy on a CPU."""
    size = size * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)  # For that, they must start on a cache line.
    return room[-room.ctypes.data % 64 :][:size].view(dtype)


def connect(sizes: np.ndarray, scale: float, seed: int) -> simulation.DelayedMatrix:
    wiring = _Wiring(sizes, scale, seed)
    indptr = np.concatenate([[0], np.cumsum(wiring.counts.sum(1))])
    targets, weights, delays = (_for_jax(indptr[-1], t) for t in (np.int32, np.float32, np.uint8))

    def fill(first: int, rows: np.ndarray, *drawn: np.ndarray) -> None:
        own = slice(indptr[first], indptr[first] + rows.size)
        targets[own], weights[own], delays[own] = drawn

    wiring.map(fill)
    # One at a time, so that a GPU's copies need no more of the host's memory.
    targets = jax.device_put(targets).block_until_ready()
    weights = jax.device_put(weights).block_until_ready()
    delays = jax.device_put(delays).block_until_ready()
    matrix = CSR((weights, targets, indptr), shape=(len(indptr) - 1,) * 2)
    return simulation.DelayedMatrix.build(matrix, delays)


def _connect_shards(sizes: np.ndarray, scale: float, seed: int, mesh: Any) -> Any:
    """The same matrix. Each device draws all of it, and keeps the synapses onto its own neurons."""
    wiring = _Wiring(sizes, scale, seed)
    ends, inputs = (np.append(0, np.cumsum(x)) for x in (sizes, wiring.counts.sum(0)))
    bounds = np.rint(np.interp(np.linspace(0, inputs[-1], mesh.size + 1), inputs, ends))

    def edges(first: int, end: int) -> Any:
        def keep(_: int, *drawn: np.ndarray) -> list[np.ndarray]:
            own = np.flatnonzero((drawn[1] >= first) & (drawn[1] < end))
            return [values[own] for values in drawn]

        return list(map(np.concatenate, zip(*wiring.map(keep), strict=True)))

    neurons = sharding.Partition(tuple(bounds.astype(int)), mesh)
    return sharding.from_edges(edges, (neurons.neurons,) * 2, neurons)


def network(scale: float, seed: int, mesh: Any = None) -> Network:
    random = np.random.default_rng([seed, 2])
    sizes = np.rint(SIZES * scale).astype(int)
    neurons, wiring = int(sizes.sum()), (sizes, scale, seed)
    synapses = connect(*wiring) if mesh is None else _connect_shards(*wiring, mesh)

    def each(by_population: np.ndarray) -> jax.Array:
        return jnp.asarray(np.repeat(by_population, sizes), np.float32)

    recurrent = (WEIGHTS * SYNAPSES) @ NEST_RATES / SIZES
    mean_input = (recurrent + WEIGHT * EXTERNAL_INPUTS * EXTERNAL_HZ) * TAU_SYN / 1000
    external = each(scale * EXTERNAL_INPUTS * EXTERNAL_HZ * STEP_MS / 1000)
    drive = each((1 - math.sqrt(scale)) * mean_input)
    v = each(START_MEAN) + each(START_DEVIATION) * random.standard_normal(neurons, np.float32)
    queue = simulation.Queue.empty(neurons, synapses.max_delay, np.float32)
    ring = jax.device_put(_for_jax(queue.ring.size, np.float32).reshape(queue.ring.shape))
    queue = dataclasses.replace(queue, ring=ring)
    return Network(
        "Microcircuit",
        dict(zip(NAMES, sizes.tolist(), strict=True)),
        synapses.matrix.nse,
        functools.partial(step, seed=seed, scale=scale),
        Params(synapses, jnp.arange(neurons, dtype=np.uint32), external, drive),
        State(v, jnp.zeros_like(v), jnp.zeros(neurons, np.int32), queue, simulation.Clock.at(0)),
    )
