"""Row B3: spikes through a generated matrix, in its fast direction."""

import functools
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness, matrix

ACTIVITY = 0.01
FAMILIES = {"shared": ("JITCScalarR", (0.5,)), "normal": ("JITCNormalR", (0.5, 0.25))}


def _workload(family: str, spikes: jax.Array, library: Any) -> Any:
    side, length = matrix.sizes()
    name, parameters = FAMILIES[family]
    weights = getattr(library, name)(
        (*parameters, length / side, 1), shape=(side, side), corder=True
    )
    return harness.in_scan(lambda w, x: library.BinaryArray(x) @ w), (weights, spikes)


def _same_input(ours: jax.Array, theirs: jax.Array) -> None:
    """A seed gives each library its own matrix; the mean and spread of the input must agree."""
    np.testing.assert_allclose(np.mean(ours), np.mean(theirs), rtol=0.03)
    np.testing.assert_allclose(np.std(ours), np.std(theirs), rtol=0.3)


def measure() -> list[harness.Record]:
    spikes = matrix.events(ACTIVITY, 200, matrix.sizes()[0])
    return [
        harness.compare(
            f"Generated, {family} weights, 1% active",
            functools.partial(_workload, family, spikes),
            len(spikes),
            harness.Targets(3, 6, 1.2, 2),
            floor.push(*matrix.sizes(), ACTIVITY)._replace(read=0),
            check=_same_input,
        )
        for family in FAMILIES
    ]


measure_gpu = measure
