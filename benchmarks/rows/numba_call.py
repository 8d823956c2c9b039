"""One call of an empty Numba kernel inside `lax.scan`, against brainevent or a callback."""

import importlib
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


def _by_callback(kernel: Any, outs: Any) -> Callable[[jax.Array], jax.Array]:
    """Plain JAX's way to call a Numba kernel."""

    def call(x: Any) -> np.ndarray:
        out = np.empty(outs.shape, outs.dtype)
        kernel(np.asarray(x), out)
        return out

    return lambda x: jax.pure_callback(call, outs, x)


def _loop(wrap: Callable[..., Any], start: jax.Array) -> Callable[[], Any]:
    kernel = wrap(increment, outs=jax.ShapeDtypeStruct(start.shape, start.dtype))
    scan = jax.jit(lambda x: jax.lax.scan(lambda x, _: (kernel(x), None), x, length=STEPS)[0])
    return lambda: scan(start).block_until_ready()


def _microseconds_per_call(loop: Callable[[], Any]) -> float:
    start = time.perf_counter()
    loop()
    return (time.perf_counter() - start) / STEPS * 1e6


def measure() -> list[dict[str, Any]]:
    has_peer = harness.has_peer()
    theirs = importlib.import_module("brainevent").numba_kernel if has_peer else _by_callback
    start = jax.device_put(np.zeros(1, np.float32), jax.devices("cpu")[0])
    loops = [_loop(wrap, start) for wrap in (ranvier.numba_kernel, theirs)]
    for loop in loops:
        np.testing.assert_array_equal(loop(), [STEPS])
    runs = [[_microseconds_per_call(loop) for loop in loops] for _ in range(RUNS)]
    ours, peer = map(statistics.median, zip(*runs, strict=True))
    name = "Empty Numba call in scan"
    record = {"name": name, "unit": "us", "ranvier": ours, "peer": peer}
    how = {} if has_peer else {"peer_configuration": "plain JAX, pure_callback"}
    return [record | how | harness.Targets(4, 10, 4, 10).here(has_peer)]
