"""Row E: a cell's loss and gradients in fused mode, against the same cell in `lax.scan`."""

import functools
import statistics
from typing import Any

import jax
import jax.numpy as jnp
from benchmarks import harness
from jax.nn import sigmoid

from ranvier import pararnn

BATCH, STEPS, INPUTS, STATE = 8, 4096, 256, 256


def _project(cell: Any, x: jax.Array) -> jax.Array:
    """(3, ..., N)."""
    by_head = x.reshape(*x.shape[:-1], cell.num_heads, -1)
    u = jnp.einsum("...ki,kivj->v...kj", by_head, cell.B.value)
    return u.reshape(3, *x.shape[:-1], -1) + jnp.expand_dims(cell.b.value, range(1, x.ndim))


def _step(cell: Any, state: Any, u: Any) -> Any:
    (c, h), a = state, cell.A.value
    if isinstance(cell, pararnn.GRUDiagMH):
        z, r = sigmoid(a[0] * h + u[0]), sigmoid(a[1] * h + u[1])
        return None, (1 - z) * h + z * jnp.tanh(a[2] * h * r + u[2])
    f = sigmoid(a[0] * h + cell.C.value[0] * c + u[0])
    c = f * c + (1 - f) * jnp.tanh(a[2] * h + u[2])
    return c, sigmoid(a[1] * h + cell.C.value[1] * c + u[1]) * jnp.tanh(c)


def in_scan(cell: Any, x: jax.Array, *, hoisted: bool, recomputed: bool) -> jax.Array:
    """The projection is inside the loop or `hoisted`; a step's gates are stored or `recomputed`."""

    def advance(state: Any, given: Any) -> Any:
        state = _step(cell, state, given if hoisted else _project(cell, given))
        return state, state[1]

    x, zeros = x.swapaxes(0, 1), jnp.zeros((len(x), cell.state_dim))
    start = (None if isinstance(cell, pararnn.GRUDiagMH) else zeros, zeros)
    body = jax.checkpoint(advance, prevent_cse=False) if recomputed else advance
    return jax.lax.scan(body, start, tuple(_project(cell, x)) if hoisted else x)[1].swapaxes(0, 1)


def program(run: Any, cell: Any, x: jax.Array) -> harness.Program:
    loss = jax.value_and_grad(lambda cell, x: (run(cell, x) ** 2).sum(2).mean(), (0, 1))
    compiled = jax.jit(loss).lower(cell, x).compile()
    return lambda: jax.block_until_ready(compiled(cell, x))


def peers(cell: Any, x: jax.Array) -> dict[str, harness.Program]:
    return {
        f"lax.scan{', hoisted' * hoisted}{', checkpointed' * recomputed}": program(
            functools.partial(in_scan, hoisted=hoisted, recomputed=recomputed), cell, x
        )
        for hoisted in (False, True)
        for recomputed in (False, True)
    }


def _milliseconds(programs: list[harness.Program]) -> list[float]:
    runs = [[harness.seconds(each) for each in programs] for _ in range(1 + harness.RUNS)][1:]
    return [1e3 * statistics.median(each) for each in zip(*runs, strict=True)]


def _show_one_narrow_sequence() -> None:
    x = jax.random.normal(jax.random.key(0), (1, 65536, 16))
    cells = [pararnn.GRUDiagMH(16, 16, mode=mode) for mode in pararnn.ApplicationMode]
    times = _milliseconds([program(pararnn.GRUDiagMH.__call__, cell, x) for cell in cells])
    for cell, time in zip(cells, times, strict=True):
        print(f"  a GRU of 16 states takes {time:.4g} ms for 65,536 steps in {cell.mode} mode")


def _projections_alone(cell: Any, x: jax.Array) -> float:
    """The milliseconds of the three matrix products that any way of training the cell needs."""
    heads = cell.num_heads
    a = x.reshape(heads, BATCH * STEPS, -1)[0, :2048]  # Few enough rows to stay in cache.
    w = jnp.ones((INPUTS // heads, 3 * STATE // heads))
    product = jax.jit(jnp.matmul)
    repeats = 3 * heads * BATCH * STEPS // len(a)
    return _milliseconds(
        [lambda: [product(a, w).block_until_ready().size for _ in range(repeats)]]
    )[0]


def _compare(name: str, kind: Any, x: jax.Array) -> harness.Record:
    cell = kind(INPUTS, STATE, mode="fused")
    loops = peers(cell, x)
    fastest = harness.fastest_of(loops)
    programs = [program(kind.__call__, cell, x), loops[fastest]]
    programs.append(program(kind.__call__, kind(INPUTS, STATE, mode="parallel"), x))
    expected = programs[1]()
    harness.agree(programs[0](), expected)
    harness.agree(programs[2](), expected)
    fused, peer, parallel = _milliseconds(programs)
    print(f"  {name} in parallel mode, which has no bar, takes {parallel:.4g} ms")
    return {
        "name": f"{name}, forward and backward",
        "unit": "ms",
        "ranvier": fused,
        "peer": peer,
        "peer_configuration": fastest,
        "parallel_mode": parallel,
        "floor": None if harness.on_gpu() else _projections_alone(cell, x),
        **harness.Targets(2, 4, 30, 200).here(),
    }


def measure() -> list[harness.Record]:
    _show_one_narrow_sequence()
    x = jax.random.normal(jax.random.key(0), (BATCH, STEPS, INPUTS))
    return [_compare("GRU", pararnn.GRUDiagMH, x), _compare("LSTM", pararnn.LSTMCIFGDiagMH, x)]


def measure_gpu() -> list[harness.Record]:
    # TensorFloat-32 would round the two sides' projections differently.
    with jax.default_matmul_precision("highest"):
        return measure()
