"""Row B4: spikes through a dense matrix."""

from typing import Any

from benchmarks import harness, matrix


def measure() -> list[harness.Record]:
    side = 8192 if harness.on_gpu() else 4096
    spikes, weights = matrix.events(0.01, 2000, side), matrix.values(side, side)

    def workload(library: Any) -> Any:
        return harness.in_scan(lambda w, x: library.BinaryArray(x) @ w), (weights, spikes)

    return [harness.compare("spikes @ dense, 1% active", workload, len(spikes), (1.5, 1.2))]


measure_gpu = measure
