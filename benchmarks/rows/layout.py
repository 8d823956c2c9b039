"""Row F: the layout plans on 64 MiB, as a share of a plain copy's bandwidth, beside XLA's own.

Each program writes into the buffer of its last result, so that no time goes to new pages.
"""

import statistics
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import harness

from ranvier import layout

RUNS = 7
SQUARE, CUBE, PADDED = (4096, 4096), (256, 256, 256), (4090, 4090)
KEEPS, TURNS = harness.Targets(0.8, 0.95, 0.8, 0.95), harness.Targets(0.4, 0.7, 0.6, 0.9)

XLA = types.SimpleNamespace(
    concat=jnp.concatenate,
    fill=jnp.full,
    flip=jnp.flip,
    pad=jnp.pad,
    permute=jnp.transpose,
    repeat=jnp.tile,
    roll=jnp.roll,
    tril=jnp.tril,
    write_slice=jax.lax.dynamic_update_slice,
)


def _backward(forward: Callable[..., Any], shape: tuple[int, ...]) -> Callable[..., Any]:
    return lambda lib, dy: jax.vjp(lambda x: forward(lib, x), jnp.zeros(shape))[1](dy)[0]


def _reflect(lib: Any, x: Any) -> Any:
    return lib.pad(x, 3, "reflect")


def _tile(lib: Any, x: Any) -> Any:
    return lib.repeat(x, (2, 2))


def _transpose(lib: Any, x: Any) -> Any:
    return lib.permute(x)


# The name, the targets, the shape of the input, and the work.
CASES: list[tuple[str, harness.Targets, tuple[int, ...], Callable[..., Any]]] = [
    ("Concat, last axis", KEEPS, (4096, 2048), lambda lib, x: lib.concat([x, x], 1)),
    ("Fill", KEEPS, (), lambda lib, x: lib.fill(SQUARE, x)),
    ("Flip, both axes", KEEPS, SQUARE, lambda lib, x: lib.flip(x)),
    ("Pad, constant", KEEPS, PADDED, lambda lib, x: lib.pad(x, 3)),
    ("Pad, reflect", KEEPS, PADDED, _reflect),
    ("Pad, reflect, backward", KEEPS, SQUARE, _backward(_reflect, PADDED)),
    ("Permute (1, 0, 2)", KEEPS, CUBE, lambda lib, x: lib.permute(x, (1, 0, 2))),
    ("Repeat (2, 2)", KEEPS, (2048, 2048), _tile),
    ("Repeat (2, 2), backward", KEEPS, SQUARE, _backward(_tile, (2048, 2048))),
    ("Roll, both axes", KEEPS, SQUARE, lambda lib, x: lib.roll(x, (100, 33), (0, 1))),
    ("Roll, rows of 32", KEEPS, (2**19, 32), lambda lib, x: lib.roll(x, 3, 1)),
    ("Tril", KEEPS, SQUARE, lambda lib, x: lib.tril(x)),
    ("Transpose", TURNS, SQUARE, _transpose),
    ("Transpose, 4,001 x 4,193", TURNS, (4001, 4193), _transpose),
    ("Permute (2, 1, 0)", TURNS, CUBE, _transpose),
    ("Permute (0, 2, 3, 1)", TURNS, (64,) * 4, lambda lib, x: lib.permute(x, (0, 2, 3, 1))),
]


def _timer(work: Callable[[Any, Any], Any], out: Any, x: Any) -> tuple[Callable[[], float], Any]:
    """A function that gives the seconds of `work(out, x)`; and the result. `out` is donated."""
    compiled = jax.jit(work, donate_argnums=0, keep_unused=True).lower(out, x).compile()
    held = [compiled(out, x)]
    calls = 50 if harness.on_gpu() else 1  # A GPU's call is shorter than the wait for it.

    def seconds() -> float:
        # A run that is not timed, so that none pays for writing back what another left in cache.
        held[0] = compiled(held[0], x).block_until_ready()
        start = time.perf_counter()
        for _ in range(calls):
            held[0] = compiled(held[0], x)
        held[0].block_until_ready()
        return (time.perf_counter() - start) / calls

    return seconds, np.array(held[0])


def _values(shape: tuple[int, ...], dtype: Any = np.float32) -> jax.Array:
    """Whole numbers, so that sums are exact in any order."""
    return jnp.asarray(np.random.default_rng(0).integers(1, 256, shape, np.uint8).astype(dtype))


def measure() -> Iterator[harness.Record]:
    plain = _values(SQUARE)
    copies = [
        _timer(copy, jnp.zeros_like(plain), plain)[0]
        for copy in (lambda _, x: jnp.copy(x), lambda _, x: layout.permute(x, (0, 1)))
    ]

    def compare(
        name: str, targets: Any, x: Any, work: Any, out: Any, read: float = 1
    ) -> harness.Record:
        """The plain copy is the faster of XLA's and the engine's, scaled to the bytes that move."""
        (ours, got), (theirs, want) = (
            _timer(lambda y, x, lib=lib: work(lib, y, x), jnp.zeros(out.shape, out.dtype), x)
            for lib in (layout, XLA)
        )
        np.testing.assert_equal(np.array_equal(got, want), True, name)
        runs = [[timer() for timer in (ours, theirs, *copies)] for _ in range(RUNS)]
        own, xla, *copy = (1e3 * statistics.median(each) for each in zip(*runs, strict=True))
        moved = x.nbytes * read + (x.nbytes if name == "WriteSlice" else got.nbytes)
        return {
            "name": name,
            "unit": "ms",
            "ranvier": own,
            "peer": min(copy) * moved / (2 * plain.nbytes),
            "xla": xla,
            **targets.here(),
        }

    def case(name: str, targets: Any, x: Any, work: Any, read: float = 1) -> harness.Record:
        out = jax.eval_shape(lambda x: work(XLA, x), x)
        return compare(name, targets, x, lambda lib, _, x: work(lib, x), out, read)

    for name, targets, shape, work in CASES:
        yield case(
            name, targets, _values(shape), work, {"Tril": 0.5, "Concat, last axis": 2}.get(name, 1)
        )
    yield case("Transpose, int8", TURNS, _values((8192, 8192), np.int8), _transpose)
    yield compare(
        "WriteSlice", KEEPS, _values(PADDED), lambda lib, y, x: lib.write_slice(y, x, (3, 3)), plain
    )
    yield case(
        "Flip, then multiply and add",
        harness.Targets(0, 0, 0, 0),
        plain,
        lambda lib, x: 2 * lib.flip(x) + 1,
    )


measure_gpu = measure
