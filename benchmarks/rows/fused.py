"""Row D: the COBA network in `fused_scan`, against the peer in `lax.scan`."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
from benchmarks import harness
from benchmarks.rows import coba as in_scan

import ranvier
from ranvier.models._networks import coba

SIZES = [(4000, 5000, harness.Targets(40, 75, 8, 15)), (400_000, 300, harness.Targets(7, 15, 4, 8))]

_FIRST_RESULT = """
import time, jax, ranvier
from ranvier.models._networks import coba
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
        environment = os.environ | {
            "RANVIER_CACHE_DIR": cache,
            "JAX_PLATFORMS": jax.config.jax_platforms,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # This process holds most of a GPU's memory.
        }
        return float(
            subprocess.check_output([sys.executable, "-c", _FIRST_RESULT], env=environment)
        )


def measure() -> Iterator[harness.Record]:
    print(
        f"  the first result on a cold cache takes {_first_result_seconds():.2f} s; the bar is 3 s"
    )
    for size in SIZES:
        ours = functools.partial(workload, *size[:2])
        yield in_scan.compare("fused_scan", ours, ranvier.fused_scan, size)


measure_gpu = measure
