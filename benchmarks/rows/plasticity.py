"""Row B5: plasticity of a CSR matrix, whose weights a loop carries."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from benchmarks import floor, harness, matrix, plain

import ranvier
from ranvier._selftest import references

# Enough to dwarf the one copy that each run makes of the weights it is given.
STEPS = 400


# The bounds of the update on pre and of that on post, or None where there is no such update.
Updates = tuple[tuple[Any, ...] | None, tuple[Any, ...] | None]
_CLIPPED = 0.0, 1.0
_CASES: dict[str, Updates] = {
    "pre, clipped": (_CLIPPED, None),
    "pre, unbounded": ((), None),
    "post, clipped": (None, _CLIPPED),
    "post, unbounded": (None, ()),
    "pre and post, only post clipped": ((), _CLIPPED),
}


def _workload(updates: Updates, scan: Any, library: Any) -> Any:
    side, _ = matrix.sizes()
    on_pre, on_post = updates

    def learn(w: Any, xs: Any) -> Any:
        def step(data: Any, x: Any) -> tuple[Any, None]:
            (spikes, trace), now = x, w.with_data(data)
            now = now if on_pre is None else now.update_on_pre(spikes, trace, *on_pre)
            now = now if on_post is None else now.update_on_post(trace, spikes, *on_post)
            return now.data, None

        return (scan if library is ranvier else jax.lax.scan)(step, w.data, xs)[0]

    w = matrix.csr(library)
    xs = matrix.events(0.01, STEPS, side), 0.01 * matrix.values(STEPS, side)
    return learn, (w if on_post is None else w.build_weight_indices(), xs)


def _work(updates: Updates, is_fused: bool) -> floor.Work:
    """On post, each weight is on a cache line of its own. A clip reads the other weights too."""
    entries = math.prod(matrix.sizes())
    costs = [cost for cost, x in zip([(4, 4), (8, 64)], updates, strict=True) if x is not None]
    index_bytes, weight_bytes = map(sum, zip(*costs, strict=True))
    updated = weight_bytes * entries / 100
    read = index_bytes * entries / 100 + (4 * entries - updated) * (any(updates) and not is_fused)
    return floor.Work((4 + index_bytes) * entries, read, updated)


def _verify(updates: Updates, run: Any, args: tuple[Any, ...]) -> None:
    """The weights start within the bounds, so only those that change need a clip."""
    w = matrix.reference()
    places = scipy.sparse.csr_array((np.arange(w.nnz), w.indices, w.indptr), w.shape)
    sides, data = (places, places.T.tocsr()), w.data.copy()
    for spikes, trace in zip(*map(np.asarray, args[-1]), strict=True):
        changed = []
        for by_neuron, bounds in zip(sides, updates, strict=True):
            if bounds is None:
                continue
            active = by_neuron[np.flatnonzero(spikes)]
            data[active.data] += trace[active.indices]
            changed.append(active.data)
            for at in changed if bounds else ():
                data[at] = np.clip(data[at], *bounds)
    references.error_of(run(*args), data, harness.TOLERANCE)


def measure() -> Iterator[harness.Record]:
    for loop, scan in [("lax.scan", jax.lax.scan), ("fused_scan", ranvier.fused_scan)]:
        for name, updates in _CASES.items():
            if loop == "lax.scan" and None not in updates:
                continue
            workload = functools.partial(_workload, updates, scan)
            verify = functools.partial(_verify, updates)
            # It gets several steps on a CPU too, to outweigh its copy of the weights.
            baseline = harness.last_steps(workload, STEPS, math.prod(matrix.sizes()) / 10, verify)
            yield harness.compare(
                f"Plasticity in {loop} on {name}",
                workload,
                STEPS,
                harness.Targets(3, 10, 1.5, 5),
                _work(updates, loop == "fused_scan"),
                verify,
                baseline._replace(libraries={"elementwise": plain.Library("CSR")}),
            )


measure_gpu = measure
