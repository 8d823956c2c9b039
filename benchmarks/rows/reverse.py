"""Row B2: `W @ spikes` through the reverse index."""

from typing import Any

from benchmarks import harness, matrix


def measure() -> list[harness.Record]:
    spikes = matrix.events(0.01, 150, matrix.sizes()[0])

    def workload(library: Any) -> Any:
        loop = harness.in_scan(lambda w, x: w @ library.BinaryArray(x))
        return loop, (matrix.csr(library).build_weight_indices(), spikes)

    return [harness.compare("W @ spikes, 1% active", workload, len(spikes), (2.5, 1.2))]


measure_gpu = measure
