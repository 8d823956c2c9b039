"""Row D: the COBA network in `fused_scan`, against the peer in `lax.scan`."""

import functools
import os
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks import harness
from benchmarks.rows import coba as in_scan

import ranvier
from ranvier._cli import coba

SIZES = [(4000, 5000, harness.Targets(30, 50, 8, 15)), (400_000, 300, harness.Targets(5, 10, 4, 8))]

_FIRST_RESULT = """
import time, jax, ranvier
from ranvier._cli import coba
matrices, state = jax.block_until_ready(coba.build(4000, 0))
start = time.perf_counter()
step = lambda s, _: (coba.step(matrices, s), None)
jax.block_until_ready(ranvier.fused_scan(step, state, length=1000))
print(time.perf_counter() - start)
"""


def workload(neurons: int, steps: int, library: Any) -> Any:
    def fused(matrices: Any, state: coba.State) -> coba.State:
        last, _ = ranvier.fused_scan(
            lambda s, _: (coba.step(matrices, s), None), state, None, steps
        )
        return last

    scanned, args = in_scan.workload(neurons, steps, library)
    return fused if library is ranvier else scanned, args


def _first_result_seconds() -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "RANVIER_CACHE_DIR": cache}
        return float(
            subprocess.check_output([sys.executable, "-c", _FIRST_RESULT], env=environment)
        )


def measure() -> list[harness.Record]:
    print(
        f"  the first result on a cold cache takes {_first_result_seconds():.2f} s; the bar is 3 s"
    )
    return [
        harness.compare(
            f"COBA in fused_scan, {neurons:,} neurons",
            functools.partial(workload, neurons, steps),
            steps,
            targets,
            in_scan.work(neurons),
            check=in_scan.same_activity,
        )
        for neurons, steps, targets in SIZES
    ]


measure_gpu = measure
