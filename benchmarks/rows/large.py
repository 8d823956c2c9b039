"""Row Q4: what a step of fused COBA costs once its state and synapses have left the cache."""

import functools
import statistics
from typing import Any

import jax
import numpy as np
from benchmarks import harness
from benchmarks.rows import coba as in_scan

import ranvier
from ranvier.models._networks import coba

SIZES = [(400_000, 1000), (4_000_000, 100)]  # Neurons and steps.


def _program(neurons: int, steps: int) -> harness.Program:
    @functools.partial(jax.jit, static_argnums=2)
    def run(matrices: Any, state: coba.State, steps: int) -> coba.State:
        def step(state: coba.State, _: None) -> tuple[coba.State, None]:
            return coba.step(matrices, state), None

        return ranvier.fused_scan(step, state, length=steps)[0]

    matrices, state = coba.build(neurons, 0)
    state = run(matrices, state, in_scan.SETTLING_STEPS)
    return lambda: jax.block_until_ready(run(matrices, state, steps))


def measure() -> list[harness.Record]:
    programs = [_program(*size) for size in SIZES]
    in_scan.same_activity(*(program() for program in programs))
    runs = [list(map(harness.seconds, programs)) for _ in range(harness.RUNS)]
    times = np.array(runs) * 1e6 / [steps for _, steps in SIZES]
    floors = [in_scan.work(neurons).microseconds() for neurons, _ in SIZES]
    return [
        {
            "name": "COBA in fused_scan, 4,000,000 neurons",
            "unit": "us",
            "ranvier": statistics.median(times[:, 1]),
            "floor": floors[1],
        },
        {
            "name": "That step over one of 400,000 neurons",
            "unit": "times",
            "ranvier": statistics.median(times[:, 1] / times[:, 0]),
            "floor": floors[1] / floors[0],
            "at_most": 20,
        },
    ]
