"""Row B4: spikes through a dense matrix."""

from typing import Any

import numpy as np
from benchmarks import floor, harness, matrix, plain


def measure() -> list[harness.Record]:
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
    return [harness.compare(name, workload, len(spikes), targets, work, verify, baseline)]


measure_gpu = measure
