"""Row B5: plasticity of a CSR matrix, whose weights `lax.scan` carries."""

import functools
import math
from typing import Any

import jax
from benchmarks import floor, harness, matrix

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


def measure() -> list[harness.Record]:
    return [
        harness.compare(
            f"Plasticity on {side}, {kind}",
            functools.partial(_workload, side == "pre", bounds),
            STEPS,
            harness.Targets(3, 10, 1.5, 5),
            _work(side == "pre", kind == "clipped"),
        )
        for side in ("pre", "post")
        for kind, bounds in [("clipped", (0.0, 1.0)), ("unbounded", (None, None))]
    ]


measure_gpu = measure
