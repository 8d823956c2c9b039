"""Row B5: plasticity of a CSR matrix, whose weights `lax.scan` carries."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from benchmarks import floor, harness, matrix, plain

from ranvier._selftest import references

# Enough to dwarf the one copy that each run makes of the weights it is given.
STEPS = 400


def _workload(on_pre: bool, bounds: tuple[Any, Any], library: Any) -> Any:
    side, _ = matrix.sizes()

    def learn(w: Any, xs: Any) -> Any:
        def step(data: Any, x: Any) -> tuple[Any, None]:
            (spikes, trace), now = x, w.with_data(data)
            if on_pre:
                return now.update_on_pre(spikes, trace, *bounds).data, None
            return now.update_on_post(trace, spikes, *bounds).data, None

        return jax.lax.scan(step, w.data, xs)[0]

    w = matrix.csr(library)
    xs = matrix.events(0.01, STEPS, side), 0.01 * matrix.values(STEPS, side)
    return learn, (w if on_pre else w.build_weight_indices(), xs)


def _work(on_pre: bool, is_clipped: bool) -> floor.Work:
    """On post, each weight is on a cache line of its own. A clip reads the other weights too."""
    entries = math.prod(matrix.sizes())
    index_bytes, weight_bytes = (4, 4) if on_pre else (8, 64)
    updated = weight_bytes * entries / 100
    read = index_bytes * entries / 100 + (4 * entries - updated) * is_clipped
    return floor.Work((4 + index_bytes) * entries, read, updated)


def _verify(on_pre: bool, bounds: tuple[Any, Any], run: Any, args: tuple[Any, ...]) -> None:
    """The weights start within the bounds, so only those that change need a clip."""
    w = matrix.reference()
    places = scipy.sparse.csr_array((np.arange(w.nnz), w.indices, w.indptr), w.shape)
    by_neuron, data = places if on_pre else places.T.tocsr(), w.data.copy()
    for spikes, trace in zip(*map(np.asarray, args[-1]), strict=True):
        active = by_neuron[np.flatnonzero(spikes)]
        changed = data[active.data] + trace[active.indices]
        data[active.data] = changed if bounds[0] is None else np.clip(changed, *bounds)
    references.error_of(run(*args), data, harness.TOLERANCE)


def measure() -> Iterator[harness.Record]:
    for side in ("pre", "post"):
        for kind, bounds in [("clipped", (0.0, 1.0)), ("unbounded", (None, None))]:
            workload = functools.partial(_workload, side == "pre", bounds)
            verify = functools.partial(_verify, side == "pre", bounds)
            # It gets several steps on a CPU too, to outweigh its copy of the weights.
            baseline = harness.last_steps(workload, STEPS, math.prod(matrix.sizes()) / 10, verify)
            yield harness.compare(
                f"Plasticity on {side}, {kind}",
                workload,
                STEPS,
                harness.Targets(3, 10, 1.5, 5),
                _work(side == "pre", kind == "clipped"),
                verify,
                baseline._replace(libraries={"elementwise": plain.Library("CSR")}),
            )


measure_gpu = measure
