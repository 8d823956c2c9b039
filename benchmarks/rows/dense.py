"""Row B4: spikes through a dense matrix."""

from typing import Any

from benchmarks import floor, harness, matrix


def measure() -> list[harness.Record]:
    side = 8192 if harness.on_gpu() else 4096
    spikes, weights = matrix.events(0.01, 2000, side), matrix.values(side, side)

    def workload(library: Any) -> Any:
        return harness.in_scan(lambda w, x: library.BinaryArray(x) @ w), (weights, spikes)

    targets, work = (
        harness.Targets(1.5, 2.5, 1.2, 2),
        floor.Work(weights.nbytes, weights.nbytes / 100),
    )
    return [harness.compare("spikes @ dense, 1% active", workload, len(spikes), targets, work)]


measure_gpu = measure
