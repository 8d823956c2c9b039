"""Row C: the time to the first result of a fused loop with many populations, on a cold cache."""

import tempfile
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import ranvier

STEPS, SOURCES, FAN_OUT = 20, 3, 16


def _network(count: int) -> tuple[Any, Any, Any]:
    """No two populations have the same size or numbers. Each listens to three others."""
    random = np.random.default_rng(count)
    sizes = (200 + random.permutation(count) * 3).tolist()
    sources = random.integers(count, size=(count, SOURCES)).tolist()
    matrices = [
        [
            ranvier.FixedNumPerPre(
                (
                    np.float32(1 / 64),
                    random.integers(size, size=(sizes[k], FAN_OUT), dtype=np.int32),
                ),
                shape=(sizes[k], size),
            )
            for k in own
        ]
        for size, own in zip(sizes, sources, strict=True)
    ]

    def step(matrices: Any, state: Any) -> Any:
        after = []
        for k, (v, g, waits, _) in enumerate(state):
            for source, matrix in zip(sources[k], matrices[k], strict=True):
                g = g + ranvier.BinaryArray(state[source][3]) @ matrix
            v = jnp.where(waits > 0, v, v + (1.5 + k / 1024 - v + g * (2 - v)) / 8)
            spikes = v > 1
            waits = jnp.where(spikes, 3 + k % 5, waits - 1)
            after.append((jnp.where(spikes, 0, v), g * (0.75 + k / 4096), waits, spikes))
        return after, [spikes.sum() for *_, spikes in after]

    zeros = [np.zeros(n, np.float32) for n in sizes]
    state = [(np.float32(random.random(x.size)), x, x.astype(np.int32), x > 0) for x in zeros]
    return step, matrices, state


def _first_result(scan: Any, count: int) -> tuple[float, Any]:
    step, matrices, state = _network(count)
    jax.clear_caches()
    start = time.perf_counter()
    run = jax.jit(lambda own, state: scan(lambda x, _: step(own, x), state, length=STEPS)[1])
    counts = np.asarray(jax.device_get(run(matrices, state)))
    return time.perf_counter() - start, counts


def measure() -> Iterator[dict[str, Any]]:
    before = ranvier.get_cache_dir()
    for count in (10, 100, 300):
        with tempfile.TemporaryDirectory() as cache:
            ranvier.set_cache_dir(cache)
            try:
                seconds, counts = _first_result(ranvier.fused_scan, count)
            finally:
                ranvier.set_cache_dir(before)
        unfused, expected = _first_result(jax.lax.scan, count)
        np.testing.assert_allclose(counts.sum(1), expected.sum(1), rtol=0.02)
        yield {
            "name": f"First result of {count} populations",
            "unit": "s",
            "ranvier": seconds,
            "peer": unfused,
            "peer_configuration": "lax.scan",
            "bar": None,
            **({"at_most": 20} if count == 100 else {}),
        }
