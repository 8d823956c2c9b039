"""Row D: two small networks in `fused_scan`, against plain JAX with no library at all.

XLA can compile such a loop into one kernel. Its products are event-driven too: a loop lists the
next few spikes, and scatters their rows of a padded table of targets. It has the same synapses and
input, and the faster of two numbers of spikes at a time counts.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import harness

import ranvier
from ranvier import simulation
from ranvier.models._networks import brunel, coba
from ranvier.models._networks.network import Network

STEPS = 4000


def _table(matrix: Any) -> jax.Array:
    """Each row's targets, padded with one that is out of range."""
    rows = matrix.tocsr()
    lengths = np.diff(rows.indptr)
    table = np.full((len(lengths), lengths.max()), matrix.shape[1], np.int32)
    table[np.arange(lengths.max()) < lengths[:, None]] = rows.indices
    return jnp.asarray(table)


def _count(spikes: jax.Array, table: jax.Array, neurons: int, at_once: int) -> jax.Array:
    """How many spikes reach each neuron."""
    ranks = jnp.cumsum(spikes)

    def add(k: jax.Array, counts: jax.Array) -> jax.Array:
        rows = jnp.searchsorted(ranks, k * at_once + 1 + jnp.arange(at_once))
        return counts.at[table.at[rows].get(mode="fill", fill_value=neurons)].add(1, mode="drop")

    return jax.lax.fori_loop(0, -(-ranks[-1] // at_once), add, jnp.zeros(neurons))


def _coba(state: Any, excitation: jax.Array, inhibition: jax.Array) -> tuple[Any, jax.Array]:
    v, ge, gi, left = state
    ge, gi = ge * math.exp(-0.02) + 0.6 * excitation, gi * math.exp(-0.01) + 6.7 * inhibition
    v = jnp.where(left > 0, v, v + 0.005 * (-40 - v - ge * v + gi * (-80 - v)))
    spikes = v >= -50
    return (jnp.where(spikes, -60, v), ge, gi, jnp.where(spikes, 50, left - 1)), spikes


def _brunel(state: Any, excitation: jax.Array, inhibition: jax.Array) -> tuple[Any, jax.Array]:
    v, left, clock = state
    jump = 0.1 * (excitation - 5 * inhibition + simulation.poisson(0, clock, len(v), 2.0))
    v = jnp.where(left > 0, v, v * math.exp(-0.005) + jump)
    spikes = v >= 20
    return (jnp.where(spikes, 10, v), jnp.where(spikes, 20, left - 1), clock.tick()), spikes


def _plain(network: Network, matrices: Any, step: Any, at_once: int) -> harness.Program:
    def run(tables: Any, state: Any) -> jax.Array:
        def advance(carry: Any, t: jax.Array) -> tuple[Any, None]:
            state, ring, counts = carry
            arrived = jnp.split(ring[t % network.delay], [len(tables[0])])
            pairs = zip(arrived, tables, strict=True)
            state, spikes = step(state, *(_count(*x, network.neurons, at_once) for x in pairs))
            return (state, ring.at[t % network.delay].set(spikes), counts + spikes), None

        ring = jnp.zeros((network.delay, network.neurons), bool)
        start = tuple(state), ring, jnp.zeros(network.neurons, np.int32)
        return jax.lax.scan(advance, start, jnp.arange(STEPS))[0][2]

    return harness.compile_for(lambda _: (run, (list(map(_table, matrices)), network.state)), None)


def fused(network: Network, steps: int) -> harness.Program:
    """Each call gives each neuron's number of spikes."""

    def run(params: Any, carry: Any) -> jax.Array:
        own = dataclasses.replace(network, params=params)

        def step(carry: Any, _: None) -> tuple[Any, None]:
            state, spikes = own.advance(carry[0])
            return (state, carry[1] + spikes), None

        counts = jnp.zeros(network.neurons, np.int32)
        return ranvier.fused_scan(step, (carry, counts), length=steps)[0][1]

    return harness.compile_for(lambda _: (run, (network.params, network.start())), None)


def _compare(network: Network, matrices: Any, step: Callable[..., Any]) -> harness.Record:
    forms = {f"{k} spikes at a time": _plain(network, matrices, step, k) for k in (4, 16)}
    fastest = harness.fastest_of(forms)
    programs = fused(network, STEPS), forms[fastest]
    np.testing.assert_allclose(*(program().sum() for program in programs), rtol=0.1)
    runs = [list(map(harness.seconds, programs)) for _ in range(harness.RUNS)]
    ours, theirs = (1e6 * statistics.median(x) / STEPS for x in zip(*runs, strict=True))
    return {
        "name": f"{network.title} against plain JAX, {network.neurons:,} neurons",
        "unit": "us",
        "ranvier": ours,
        "peer": theirs,
        "peer_configuration": fastest,
        "bar": None,
    }


def measure() -> Iterator[harness.Record]:
    network = coba.network(1, seed=0)
    yield _compare(network, network.params, _coba)
    network = brunel.network(1, seed=0)
    yield _compare(network, network.params[0], _brunel)
