"""Row A: the COBA network in `lax.scan`."""

import functools
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness

from ranvier._cli import coba

# The first 50 ms are a transient, with fewer spikes than follow.
SETTLING_STEPS = 500
SIZES = [
    (4000, 5000, harness.Targets(7, 10, 1.2, 2)),
    (400_000, 300, harness.Targets(2.2, 3.5, 1.2, 2)),
]


def work(neurons: int) -> floor.Work:
    """A neuron has 17 bytes of state, and fires at 22 Hz."""
    added = neurons * 22e-4 * coba.FAN_OUT
    return floor.Work(17 * neurons, 4 * added, 17 * neurons, added, neurons)


def workload(neurons: int, steps: int, library: Any) -> Any:
    def run(matrices: Any, state: coba.State) -> coba.State:
        return jax.lax.scan(
            lambda s, _: (coba.step(matrices, s, library), None), state, length=steps
        )[0]

    matrices, state = coba.build(neurons, 0)
    settled = jax.jit(
        lambda m, s: jax.lax.fori_loop(0, SETTLING_STEPS, lambda _, s: coba.step(m, s), s)
    )
    return run, (coba.build(neurons, 0, library)[0], settled(matrices, state))


def same_activity(ours: coba.State, theirs: coba.State) -> None:
    """The network is chaotic, so rounding can separate the spikes; their number must agree."""
    recent = [np.mean(state.refractory > 0) for state in (ours, theirs)]
    np.testing.assert_allclose(*recent, rtol=0.3)
    assert 0.05 < recent[0] < 0.2, "the network does not fire at about 22 Hz"


def measure() -> list[harness.Record]:
    return [
        harness.compare(
            f"COBA in scan, {neurons:,} neurons",
            functools.partial(workload, neurons, steps),
            steps,
            targets,
            work(neurons),
            check=same_activity,
        )
        for neurons, steps, targets in SIZES
    ]


measure_gpu = measure
