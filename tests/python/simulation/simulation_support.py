"""A network with every kind of state. As a script, it prints hashes of its runs, and threads."""

import hashlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ranvier
from ranvier import simulation as sim

LOOPS = {"scan": jax.lax.scan, "fused": ranvier.fused_scan}
both_loops = pytest.mark.parametrize("scan", LOOPS.values(), ids=LOOPS)


def assert_equal(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def noisy_network(size):
    """Its step, and a state whose clock is about to pass 2**32."""
    random = np.random.default_rng(0)
    matrix = ranvier.random.fixed_fan_out(
        (size, size), 30, seed=1, weight=lambda shape: random.normal(0, 0.1, shape).astype("f")
    )
    synapses = sim.DelayedMatrix.build(matrix, random.integers(1, 9, (size, 30)))

    def step(state, _):
        v, axons, dendrites, clock = state
        axons, arrived = axons.pop()
        dendrites, current = dendrites.send(arrived, synapses).pop()
        v = 0.9 * v + current + 0.05 * sim.poisson(3, clock, size, 2.32)
        spikes = v + 0.1 * sim.normal(3, clock, size) > 1
        state = jnp.where(spikes, 0, v), axons.add(spikes, 15), dendrites, clock.tick()
        return state, sim.record(spikes)

    queues = sim.Queue.empty(size, 15, bool), sim.Queue.empty(size, 8)
    return step, (jnp.asarray(random.random(size), "f"), *queues, sim.Clock.at(2**32 - 30))


if __name__ == "__main__":
    step, state = noisy_network(30_000)
    for scan in LOOPS.values():
        result = scan(step, state, length=60)
        assert result[1].counts().sum() > 30_000
        print(
            hashlib.sha256(
                b"".join(map(bytes, map(np.asarray, jax.tree.leaves(result))))
            ).hexdigest()
        )
    print(sum("Eigen" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")))
