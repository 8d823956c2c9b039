"""Row D: the full microcircuit with Poisson drive, as wall time over model time. It has no peer."""

import contextlib
import io
import json

import numpy as np
from benchmarks import harness

from ranvier import _cli
from ranvier.models._networks import microcircuit


def _record(seconds: int, bar: float | None, scale: float = 1) -> harness.Record:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        options = "--json", f"--ms={1000 * seconds}", f"--scale={scale}"
        status = _cli.main(["demo", "microcircuit", *options])
    if status != 0:
        raise SystemExit(status)
    report = json.loads(output.getvalue())
    assert report["fused"], "the loop could not be fused"
    rates = list(report["population_rates_hz"].values())
    # Scaling keeps the mean and variance of a neuron's input, but not the correlations.
    np.testing.assert_allclose(rates, microcircuit.NEST_RATES, rtol=0.15 if scale == 1 else 0.5)
    size = "" if scale == 1 else f" at scale {scale}"
    return {
        "name": f"The microcircuit{size} in fused_scan, {seconds} s of model time",
        "unit": "s a model second",
        "ranvier": report["wall_over_model_time"],
        "at_most": bar,
    }


def measure() -> list[harness.Record]:
    return [_record(1, None)]


def measure_small() -> list[harness.Record]:
    return [_record(1, None, scale=0.1)]


def measure_gpu() -> list[harness.Record]:
    return [_record(10, 0.2)]
