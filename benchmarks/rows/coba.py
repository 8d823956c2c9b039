"""Row A: the COBA network in `lax.scan`."""

import functools
from typing import Any

import jax
import numpy as np
from benchmarks import harness

from ranvier._cli import coba

# The first 50 ms are a transient, with fewer spikes than follow.
SETTLING_STEPS = 500


def _workload(neurons: int, steps: int, library: Any) -> Any:
    def run(matrices: Any, state: coba.State) -> coba.State:
        return jax.lax.scan(
            lambda s, _: (coba.step(matrices, s, library), None), state, length=steps
        )[0]

    matrices, state = coba.build(neurons, 0)
    settled = jax.jit(
        lambda m, s: jax.lax.fori_loop(0, SETTLING_STEPS, lambda _, s: coba.step(m, s), s)
    )
    return run, (coba.build(neurons, 0, library)[0], settled(matrices, state))


def _same_activity(ours: coba.State, theirs: coba.State) -> None:
    """The network is chaotic, so rounding can separate the spikes; their number must agree."""
    recent = [np.mean(state.refractory > 0) for state in (ours, theirs)]
    np.testing.assert_allclose(*recent, rtol=0.3)
    assert 0.05 < recent[0] < 0.2, "the network does not fire at about 22 Hz"


def measure() -> list[harness.Record]:
    return [
        harness.compare(
            f"COBA in scan, {neurons:,} neurons",
            functools.partial(_workload, neurons, steps),
            steps,
            bars,
            check=_same_activity,
        )
        for neurons, steps, bars in [(4000, 5000, (7, 1.2)), (400_000, 300, (2.2, 1.2))]
    ]


measure_gpu = measure
