"""Rows T1 to T4: the gradients of recurrent networks in `fused_scan`."""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import floor, harness, plain

import ranvier

DENSE_TARGETS = harness.Targets(3, 6, 1, 3), harness.Targets(3, 10, 1, 3)


def _spike_with(slope: Callable[[Any], Any]) -> Callable[[Any], Any]:
    spike = jax.custom_jvp(lambda v: (v > 1).astype(v.dtype))
    spike.defjvps(lambda dv, _, v: dv * slope(jnp.abs(v - 1)))
    return spike


smooth_spike = _spike_with(lambda distance: 1 / (1 + 5 * distance) ** 2)
triangle_spike = _spike_with(lambda distance: 0.3 * jnp.maximum(0, 1 - distance))


def _leaked(v: Any, spikes: Any) -> Any:
    return 0.9 * v * (1 - jax.lax.stop_gradient(spikes))


def _through_events(spikes: Any, weights: Any) -> Any:
    return ranvier.BinaryArray(spikes) @ weights


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def dense_loss(scan: Any, product: Any, is_input_first: bool, w: Any, xs: Any, labels: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        v, spikes, out = state
        v = _leaked(v, spikes) + (x if is_input_first else product(x, w[0])) + product(spikes, w[1])
        spikes = smooth_spike(v)
        out = 0.9 * out + product(spikes, w[2])
        return (v, spikes, out), out

    rest = [jnp.zeros((len(labels), matrix.shape[1])) for matrix in w]
    _, outs = scan(step, tuple(rest), product(xs, w[0]) if is_input_first else xs)
    return _cross_entropy(outs.mean(0), labels)


def digits_loss(scan: Any, product: Any, is_input_first: bool, w: Any, xs: Any, labels: Any) -> Any:
    """As examples/spoken_digits.py, but every step returns its spikes."""

    def step(state: Any, x: Any) -> Any:
        v = _leaked(*state) + (x if is_input_first else product(x, w[0])) + product(state[1], w[1])
        spikes = triangle_spike(v)
        return (v, spikes), spikes

    rest = jnp.zeros((len(labels), len(w[1])))
    _, spikes = scan(step, (rest, rest), product(xs, w[0]) if is_input_first else xs)
    rates = spikes.mean((0, 1))
    return _cross_entropy(0.1 * spikes.sum(0) @ w[2], labels) + 3 * jnp.mean(rates**2)


def dense_arguments(sizes: tuple[int, int, int], steps: int, batch: int, active: float) -> Any:
    random = np.random.default_rng(0)
    inputs, hidden, outputs = sizes
    weights = [
        random.normal(0, 0.35 / np.sqrt(inputs * active), (inputs, hidden)),
        random.normal(0, 0.3 / np.sqrt(hidden), (hidden, hidden)),
        random.normal(0, 1 / np.sqrt(hidden), (hidden, outputs)),
    ]
    xs = random.random((steps, batch, inputs), np.float32) < active
    return *jax.tree.map(jnp.float32, (weights, xs)), jnp.asarray(
        random.integers(outputs, size=batch)
    )


def _agree(ours: Any, theirs: Any) -> None:
    """Rounding moves a few spikes, so gradients agree in their norm and not in every element."""
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        error = float(jnp.linalg.norm(jnp.ravel(a) - jnp.ravel(b)) / jnp.linalg.norm(jnp.ravel(b)))
        if not error < 0.02:
            raise AssertionError(f"a gradient differs from plain JAX's by {error:.1%}")


def against_plain_jax(name: str, loss: Any, args: Any, targets: harness.Targets) -> harness.Record:
    def compiled(*form: Any) -> harness.Program:
        function = jax.value_and_grad(functools.partial(loss, *form))
        return harness.compile_for(lambda _: (function, args), None)

    ours = compiled(ranvier.fused_scan, _through_events, False)
    with jax.default_matmul_precision("highest"):
        others = {
            "plain JAX": compiled(jax.lax.scan, jnp.matmul, False),
            "plain JAX, the input's product first": compiled(jax.lax.scan, jnp.matmul, True),
        }
    fastest = harness.fastest_of(others)
    _agree(ours(), others[fastest]())
    runs = [[harness.seconds(run) for run in (ours, others[fastest])] for _ in range(harness.RUNS)]
    times = [statistics.median(each) * 1e3 for each in zip(*runs, strict=True)]
    record = {"name": name, "unit": "ms", "ranvier": times[0], "peer": times[1]}
    return {**record, "peer_configuration": fastest, **targets.here()}


def sparse_workload(batch: int, steps: int, neurons: int, library: Any) -> Any:
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.3 / np.sqrt(80), (neurons, 80)).astype(np.float32)
    targets = random.integers(neurons, size=(neurons, 80), dtype=np.int32)
    drive = 0.22 * random.random((steps, *[batch] * (batch > 1), neurons), np.float32)

    def loss(weights: Any, structure: Any, drive: Any) -> Any:
        matrix = structure.with_data(weights)

        def step(state: Any, x: Any) -> Any:
            v = _leaked(*state) + x + library.BinaryArray(state[1]) @ matrix
            spikes = smooth_spike(v)
            return (v, spikes), spikes.mean()

        rest = jnp.zeros_like(drive[0])
        if library is ranvier:
            return ranvier.fused_scan(step, (rest, rest), drive)[1].mean()
        return jax.lax.scan(jax.checkpoint(step), (rest, rest), drive)[1].mean()

    arrays = jnp.asarray(weights), jnp.asarray(targets)
    matrix = library.FixedNumPerPre(arrays, shape=(neurons, neurons))
    return jax.value_and_grad(loss), (matrix.data, matrix, jnp.asarray(drive))


def sparse_row(batch: int, steps: int = 500, neurons: int = 4000) -> harness.Record:
    workload = functools.partial(sparse_workload, batch, steps, neurons)
    short = functools.partial(sparse_workload, batch, 20, neurons)
    bcoo = plain.Library("BCOO")

    def verify(*_: Any) -> None:
        """Over the first steps, which plain JAX can do in reasonable time."""
        _agree(*(harness.compile_for(short, library)() for library in (ranvier, bcoo)))

    entries = 80 * neurons
    return harness.compare(
        f"T4: sparse network, batch {batch}",
        workload,
        steps,
        harness.Targets(10, 30, 1, 3),
        floor.Work(8 * entries, 8 * entries, batch * entries // 10),
        verify,
        harness.Baseline(short, 20, verify, {"sparse.BCOO": bcoo}),
        check=_agree,
    )


def measure() -> Iterator[harness.Record]:
    for name, loss, sizes, targets in (
        ("T1: dense, 700-256-20", dense_loss, ((700, 256, 20), 250, 64, 0.03), DENSE_TARGETS[0]),
        ("T2: dense, 140-128-20", dense_loss, ((140, 128, 20), 100, 128, 0.1), DENSE_TARGETS[1]),
        ("T3: digits, 140-256-10", digits_loss, ((140, 256, 10), 100, 50, 0.087), DENSE_TARGETS[1]),
    ):
        yield against_plain_jax(name, loss, dense_arguments(*sizes), targets)
    for batch in (1, 16):
        yield sparse_row(batch)


def measure_small() -> Iterator[harness.Record]:
    arguments = dense_arguments((40, 64, 10), 20, 16, 0.1)
    yield against_plain_jax("T1: dense, 40-64-10", dense_loss, arguments, DENSE_TARGETS[0])
    yield sparse_row(1, 20, 400)


measure_gpu = measure
