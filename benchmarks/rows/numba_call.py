"""One call of an empty Numba kernel inside `lax.scan`, against brainevent."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numba
import numpy as np
from benchmarks import harness

import ranvier

STEPS = 20_000
RUNS = 7


@numba.njit
def increment(x: np.ndarray, out: np.ndarray) -> None:
    """As near to empty as a kernel can be while its result shows that every call ran."""
    out[0] = x[0] + 1


def _loop(library: Any, start: jax.Array) -> Callable[[], Any]:
    kernel = library.numba_kernel(increment, outs=jax.ShapeDtypeStruct(start.shape, start.dtype))
    scan = jax.jit(lambda x: jax.lax.scan(lambda x, _: (kernel(x), None), x, length=STEPS)[0])
    return lambda: scan(start).block_until_ready()


def _microseconds_per_call(loop: Callable[[], Any]) -> float:
    start = time.perf_counter()
    loop()
    return (time.perf_counter() - start) / STEPS * 1e6


def measure() -> list[dict[str, Any]]:
    if not harness.has_peer():
        return []
    import brainevent

    start = jax.device_put(np.zeros(1, np.float32), jax.devices("cpu")[0])
    loops = [_loop(library, start) for library in (ranvier, brainevent)]
    for loop in loops:
        np.testing.assert_array_equal(loop(), [STEPS])
    runs = [[_microseconds_per_call(loop) for loop in loops] for _ in range(RUNS)]
    ours, peer = map(statistics.median, zip(*runs, strict=True))
    name = "Empty Numba call in scan"
    return [{"name": name, "unit": "us", "ranvier": ours, "peer": peer, "bar": 4, "goal": 10}]
