"""Row Q3: the full microcircuit with Poisson drive: wall time over model time, and memory."""

import json
import os
import re
import subprocess
import sys

import jax
import numpy as np
from benchmarks import harness

from ranvier.models._networks import microcircuit

# The demo, in a process of its own, which then tells how much memory it has needed.
_DEMO = """
import sys
from ranvier import _cli
status = _cli.main(["demo", "microcircuit", "--json", *sys.argv[1:]])
print(open("/proc/self/status").read())
sys.exit(status)
"""


def _records(seconds: int, bar: float | None, scale: float = 1) -> list[harness.Record]:
    environment = os.environ | {
        "JAX_PLATFORMS": jax.config.jax_platforms,
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    command = [sys.executable, "-c", _DEMO, f"--ms={1000 * seconds}", f"--scale={scale}"]
    line, _, status = subprocess.check_output(command, env=environment, text=True).partition("\n")
    report = json.loads(line)
    assert report["fused"], "the loop could not be fused"
    rates = list(report["population_rates_hz"].values())
    # Scaling keeps the mean and variance of a neuron's input, but not the correlations.
    np.testing.assert_allclose(rates, microcircuit.NEST_RATES, rtol=0.15 if scale == 1 else 0.5)
    size = "" if scale == 1 else f" at scale {scale}"
    return [
        {
            "name": f"The microcircuit{size} in fused_scan, {seconds} s of model time",
            "unit": "s a model second",
            "ranvier": report["wall_over_model_time"],
            "at_most": bar,
        },
        {
            "name": "Peak memory of that process",
            "unit": "GB",
            "ranvier": int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9,
            "at_most": 3,
        },
    ]


def measure() -> list[harness.Record]:
    return _records(1, None)


def measure_small() -> list[harness.Record]:
    return _records(1, None, scale=0.1)[:1]


def measure_gpu() -> list[harness.Record]:
    return _records(10, 0.2)[:1]
