"""Rows P1 and P2: a user's rule with two variables a synapse and an `exp`, at 0.5% activity.

The peer evaluates the rule on every synapse, and so takes fewer steps. Without the peer, Ranvier's
own plain JAX does.
"""

import functools
import statistics
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks import floor, harness, matrix

import ranvier

# The first is enough to dwarf the one copy that each run makes of its state.
STEPS, PEER_STEPS = 2000, 16
ACTIVITY = 0.005


def rule(edge: Any, pre: Any, post: Any, rate: Any) -> Any:
    weight, trace = edge
    trace = trace * jnp.exp(-pre * weight) + 1
    return weight + rate * trace * post, trace


def _workload(side: str, scan: Any, steps: int, w: Any, active: float) -> Any:
    rows, cols = w.shape

    def learn(w: Any, state: Any, values: Any, xs: Any) -> Any:
        def step(state: Any, spikes: Any) -> tuple[Any, None]:
            apply = getattr(w, f"apply_on_{side}")
            ends = {"pre_vals": values[0], "post_vals": values[1]}
            return apply(rule, spikes, edge_state=state, params=1e-3, **ends), None

        return scan(step, state, xs)[0]

    values = jnp.abs(matrix.values(rows)), matrix.values(cols)
    spikes = matrix.events(active, steps, rows if side == "pre" else cols)
    return learn, (w, (w.data, jnp.ones_like(w.data)), values, spikes)


def _compile(*settings: Any) -> harness.Program:
    return harness.compile_for(lambda _: _workload(*settings), None)


def _microseconds(programs: list[harness.Program], steps: list[int]) -> list[float]:
    runs = [[harness.seconds(program) for program in programs] for _ in range(harness.RUNS)]
    return [1e6 * statistics.median(x) / n for *x, n in zip(*runs, steps, strict=True)]


def _peer_matrix() -> Any:
    if harness.has_peer():
        import brainevent

        return matrix.csr(brainevent)
    w = matrix.csr(ranvier)
    return ranvier.CSR((w.data, w.indices, w.indptr), shape=w.shape, backend="jax_raw")


def _compare(side: str) -> Iterator[harness.Record]:
    w, theirs = matrix.csr(ranvier), _peer_matrix()
    if side == "post":
        w, theirs = w.build_weight_indices(), theirs.build_weight_indices()
    peer = _compile(side, jax.lax.scan, PEER_STEPS, theirs, ACTIVITY)
    loops = {"fused_scan": ranvier.fused_scan, "lax.scan": jax.lax.scan}
    expected = peer()
    for scan in loops.values():
        harness.agree(_compile(side, scan, PEER_STEPS, w, ACTIVITY)(), expected)
    ours = [_compile(side, scan, STEPS, w, ACTIVITY) for scan in loops.values()]
    *times, peer_time = _microseconds([*ours, peer], [STEPS, STEPS, PEER_STEPS])
    # On post, each variable of a synapse is on a cache line of its own.
    index_bytes, state_bytes = (4, 8) if side == "pre" else (8, 128)
    active = ACTIVITY * w.nse
    work = floor.Work((8 + index_bytes) * w.nse, index_bytes * active, state_bytes * active)
    bars = [(30, 100), (20, 100)] if side == "pre" else [(12, 40)] * 2
    for loop, time, (bar, goal) in zip(loops, times, bars, strict=True):
        yield {
            "name": f"A user's rule on {side}, in {loop}",
            "unit": "us",
            "ranvier": time,
            "peer": peer_time,
            "peer_configuration": None if harness.has_peer() else "plain JAX",
            "floor": None if harness.on_gpu() else work.microseconds(),
            **harness.Targets(bar, goal, 1, 3).here(harness.has_peer()),
        }


def _tenfold() -> harness.Record:
    """The first tenth of the rows against all, with equally many of them active."""
    w = matrix.csr(ranvier)
    fused = functools.partial(_compile, "pre", ranvier.fused_scan, 4 * STEPS)
    programs = [
        fused(w, ACTIVITY),
        fused(w.slice_rows(np.arange(len(w.indptr) // 10)), 10 * ACTIVITY),
    ]
    large, small = _microseconds(programs, [4 * STEPS] * 2)
    return {
        "name": "A user's rule on pre: ten times the synapses, as many of them active",
        "unit": "times the time",
        "ranvier": large / small,
        "at_most": 2,
    }


def measure() -> Iterator[harness.Record]:
    yield from _compare("pre")
    yield from _compare("post")
    yield _tenfold()


measure_gpu = measure
