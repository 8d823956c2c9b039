"""Row B6: value and gradient, by the weights and the events, of a batch through a CSR matrix."""

import math
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness, matrix, plain


def _reference(x: np.ndarray) -> Any:
    w = matrix.reference()
    y = matrix.pushed(x, w)
    by_y, targets = 2 * y / y.size, w.indices.reshape(matrix.sizes())
    by_weights = np.zeros(targets.shape)
    for events, cotangent in zip(x != 0, by_y, strict=True):
        by_weights[events] += cotangent[targets[events]]
    return (y**2).mean(), (by_weights.ravel(), (w @ by_y.T).T)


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
    verify = harness.by_last_input(_reference)
    baseline = harness.last_steps(workload, len(spikes), 32 * entries, verify)
    # JAX's own CSR gives a wrong gradient by the weights of a transposed product.
    baseline = baseline._replace(libraries={"sparse.BCOO": plain.Library("BCOO")})
    name = "Value and gradient, batch of 32"
    return [harness.compare(name, workload, len(spikes), targets, work, verify, baseline)]


measure_gpu = measure
