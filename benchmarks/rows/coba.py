"""Row A: the COBA network in `lax.scan`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness, plain

import ranvier
from ranvier._selftest import references
from ranvier.models._networks import coba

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


@functools.cache
def _settled(neurons: int) -> coba.State:
    def settle(matrices: Any, state: coba.State) -> coba.State:
        return jax.lax.fori_loop(0, SETTLING_STEPS, lambda _, s: coba.step(matrices, s), state)

    return jax.jit(settle)(*coba.build(neurons, 0))


def workload(neurons: int, steps: int, library: Any) -> Any:
    def run(matrices: Any, state: coba.State) -> coba.State:
        return jax.lax.scan(
            lambda s, _: (coba.step(matrices, s, library), None), state, length=steps
        )[0]

    return run, (coba.build(neurons, 0, library)[0], _settled(neurons))


def same_activity(ours: coba.State, theirs: coba.State) -> None:
    """The network is chaotic, so rounding can separate the spikes; their number must agree."""
    recent = [np.mean(state.refractory > 0) for state in (ours, theirs)]
    np.testing.assert_allclose(*recent, rtol=0.3)
    assert 0.05 < recent[0] < 0.2, "the network does not fire at about 22 Hz"


def _verify(scan: Callable[..., Any], steps: int, library: Any, run: Any, args: Any) -> None:
    """NumPy checks each spike of the same loop with a record; the timed one must be as active."""

    def record(matrices: Any, state: coba.State) -> Any:
        return coba.record(scan, steps, matrices, state, library)

    last, spikes = jax.jit(record)(*args)
    references.verify_coba(coba.build(len(last.v), 0)[0], args[1], last, spikes)
    same_activity(run(*args), last)


def compare(
    name: str, ours: harness.Workload, scan: Callable[..., Any], size: tuple[Any, ...]
) -> harness.Record:
    """`ours` runs in `scan`, at a size as in SIZES."""
    neurons, steps, targets = size
    few = plain.steps_for(neurons * coba.FAN_OUT, steps)
    baseline = harness.Baseline(
        functools.partial(workload, neurons, few),
        few,
        functools.partial(_verify, jax.lax.scan, few, plain.Library("BCOO")),
        plain.for_pushes(),
    )
    verify = functools.partial(_verify, scan, steps, ranvier)
    title = f"COBA in {name}, {neurons:,} neurons"
    return harness.compare(
        title, ours, steps, targets, work(neurons), verify, baseline, check=same_activity
    )


def measure() -> Iterator[harness.Record]:
    for size in SIZES:
        yield compare("scan", functools.partial(workload, *size[:2]), jax.lax.scan, size)


measure_gpu = measure
