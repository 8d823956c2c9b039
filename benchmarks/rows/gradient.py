"""Row B6: value and gradient, by the weights and the events, of a batch through a CSR matrix."""

import math
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness, matrix


def measure() -> list[harness.Record]:
    spikes = matrix.events(0.01, 3, 32, matrix.sizes()[0]).astype(np.float32)

    def workload(library: Any) -> Any:
        def step(w: Any, x: Any) -> Any:
            def loss(data: Any, events: Any) -> Any:
                return ((library.BinaryArray(events) @ w.with_data(data)) ** 2).mean()

            return jax.value_and_grad(loss, (0, 1))(w.data, x)

        return harness.in_scan(step), (matrix.csr(library), spikes)

    # The gradient by events reads the whole matrix, and that by weights writes a float an entry.
    entries = math.prod(matrix.sizes())
    work = floor.Work(12 * entries, 8 * entries, 4 * entries)
    targets = harness.Targets(2, 5, 1.2, 3)
    return [
        harness.compare("Value and gradient, batch of 32", workload, len(spikes), targets, work)
    ]


measure_gpu = measure
