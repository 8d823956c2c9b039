"""Row B4: spikes through a dense matrix, alone and in batches beside `jnp.matmul`."""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import floor, harness, matrix, plain

import ranvier

SIDES, BATCHES, ACTIVITIES = (128, 512, 2048), (8, 64, 256, 5000), (0.01, 0.1, 0.3, 1.0)
# Never more than 1.2 times slower, and at best never slower.
BESIDE_MATMUL = harness.Targets(1 / 1.2, 1, 1 / 1.2, 1)


def _one_vector() -> harness.Record:
    side = 8192 if harness.on_gpu() else 4096
    spikes, weights = matrix.events(0.01, 2000, side), matrix.values(side, side)

    def workload(library: Any) -> Any:
        return harness.in_scan(lambda w, x: library.BinaryArray(x) @ w), (weights, spikes)

    targets, work = (
        harness.Targets(1.5, 2.5, 1.2, 2),
        floor.Work(weights.nbytes, weights.nbytes / 100),
    )
    verify = harness.by_last_input(lambda x: x @ np.asarray(weights, np.float64))
    # A dense product reads an entry some ten times faster than a sparse one.
    baseline = harness.last_steps(workload, len(spikes), weights.size / 10, verify)
    baseline = baseline._replace(libraries={"dense": plain.Library("dense")})
    name = "spikes @ dense, 1% active"
    return harness.compare(name, workload, len(spikes), targets, work, verify, baseline)


def _value(form: Any, w: jax.Array, x: jax.Array) -> Any:
    """`form` wraps the events; None stands for plain JAX."""
    return jnp.matmul(x, w, precision="highest") if form is None else form(x) @ w


def _gradient(form: Any, w: jax.Array, x: jax.Array) -> Any:
    y, backward = jax.vjp(functools.partial(_value, form), w, x)
    return y, backward(y)


def _batch(step: Callable[..., Any], side: int, batch: int) -> Iterator[harness.Record]:
    steps = int(np.clip(4e8 / (side * side * (batch + 16)), 1, 200))
    weights = matrix.values(side, side)
    shape = jax.ShapeDtypeStruct((steps, batch, side), np.float32)
    programs = [
        jax.jit(harness.in_scan(functools.partial(step, form))).lower(weights, shape).compile()
        for form in (ranvier.BinaryArray, None)
    ]
    for activity in ACTIVITIES:
        spikes = matrix.events(activity, *shape.shape).astype(np.float32)
        calls = [lambda p=p, x=spikes: jax.block_until_ready(p(weights, x)) for p in programs]
        harness.agree(*(call() for call in calls))
        runs = [[harness.seconds(call) for call in calls] for _ in range(3)]
        ours, matmul = (1e6 * statistics.median(each) / steps for each in zip(*runs, strict=True))
        yield {
            "name": f"{step.__name__[1:].title()}, {side} square, batch {batch}, {activity:.0%}",
            "unit": "us",
            "ranvier": ours,
            "peer": matmul,
            "peer_configuration": "jnp.matmul",
            **BESIDE_MATMUL.here(),
        }


def measure() -> Iterator[harness.Record]:
    yield _one_vector()
    for step in (_value, _gradient):
        for side in SIDES:
            for batch in (n for n in BATCHES if n * side < 10**7):  # Or a run takes seconds.
                yield from _batch(step, side, batch)


measure_gpu = measure
