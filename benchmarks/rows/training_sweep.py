"""The dense network of row T1 at other sizes, batches and activities."""

import itertools
from collections.abc import Iterator

from benchmarks import harness
from benchmarks.rows import training

NO_SLOWER = harness.Targets(1, 3, 1, 3)


def measure() -> Iterator[harness.Record]:
    for hidden, batch, active in itertools.product((64, 256, 2048), (1, 16, 256), (0.01, 0.3)):
        steps = min(100, max(10, 2**28 // (hidden * hidden * batch)))
        weights, xs, labels = training.dense_arguments((140, hidden, 20), steps, batch, active)
        # A bias of the input weights makes the hidden neurons about as active as the inputs.
        weights[0] += (active > 0.1) * 0.4 / (140 * active)
        name = f"{hidden:,} hidden, batch {batch}, {active:.0%} active, {steps} steps"
        yield training.against_plain_jax(
            name, training.dense_loss, (weights, xs, labels), NO_SLOWER
        )
