"""Row B3: spikes through a generated matrix, in its fast direction."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from benchmarks import floor, harness, matrix, plain

from ranvier._selftest import references

ACTIVITY = 0.01
SEED = 1
FAMILIES = {"shared": ("JITCScalarR", (0.5,)), "normal": ("JITCNormalR", (0.5, 0.25))}


def _workload(family: str, spikes: jax.Array, library: Any) -> Any:
    side, length = matrix.sizes()
    name, parameters = FAMILIES[family]
    weights = getattr(library, name)(
        (*parameters, length / side, SEED), shape=(side, side), corder=True
    )
    return harness.in_scan(lambda w, x: library.BinaryArray(x) @ w), (weights, spikes)


def _same_input(ours: jax.Array, theirs: jax.Array) -> None:
    """A seed gives each library its own matrix; the mean and spread of the input must agree."""
    np.testing.assert_allclose(np.mean(ours), np.mean(theirs), rtol=0.03)
    np.testing.assert_allclose(np.std(ours), np.std(theirs), rtol=0.3)


def _reference(family: str, x: np.ndarray) -> np.ndarray:
    (side, length), (mean, *deviation) = matrix.sizes(), FAMILIES[family][1]
    _, targets, words = references.generated_entries(SEED, length / side, np.flatnonzero(x), side)
    spread = deviation[0] * references.normal_draws(words) if deviation else np.zeros(len(words))
    return np.bincount(targets, mean + spread, side)


def _stored_baseline(spikes: jax.Array) -> harness.Baseline:
    """Plain JAX has no generated matrix, so it gets a stored one of the same density."""

    def workload(library: Any) -> Any:
        loop = harness.in_scan(lambda w, x: library.BinaryArray(x) @ w)
        return loop, (matrix.csr(library), spikes)

    verify = harness.by_last_input(lambda x: matrix.pushed(x, matrix.reference()))
    baseline = harness.last_steps(workload, len(spikes), math.prod(matrix.sizes()), verify)
    return baseline._replace(libraries={f"stored {k}": v for k, v in plain.for_pushes().items()})


def measure() -> Iterator[harness.Record]:
    spikes = matrix.events(ACTIVITY, 200, matrix.sizes()[0])
    for family in FAMILIES:
        yield harness.compare(
            f"Generated, {family} weights, 1% active",
            functools.partial(_workload, family, spikes),
            len(spikes),
            harness.Targets(3, 6, 1.2, 2),
            floor.push(*matrix.sizes(), ACTIVITY)._replace(read=0),
            harness.by_last_input(functools.partial(_reference, family)),
            _stored_baseline(spikes),
            check=_same_input,
        )


measure_gpu = measure
