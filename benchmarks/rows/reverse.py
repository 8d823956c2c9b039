"""Row B2: `W @ spikes` through the reverse index."""

import math
from typing import Any

from benchmarks import floor, harness, matrix


def measure() -> list[harness.Record]:
    spikes = matrix.events(0.01, 150, matrix.sizes()[0])

    def workload(library: Any) -> Any:
        loop = harness.in_scan(lambda w, x: w @ library.BinaryArray(x))
        return loop, (matrix.csr(library).build_weight_indices(), spikes)

    # Each weight is on a cache line of its own.
    entries = math.prod(matrix.sizes())
    work = floor.Work(12 * entries, (8 + 64) * entries / 100)
    targets = harness.Targets(2.5, 4, 1.2, 2)
    verify = harness.by_last_input(lambda x: matrix.reference() @ x)
    baseline = harness.last_steps(workload, len(spikes), entries, verify)
    name = "W @ spikes, 1% active"
    return [harness.compare(name, workload, len(spikes), targets, work, verify, baseline)]


measure_gpu = measure
