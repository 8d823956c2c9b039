"""Compares `fused_scan` with `lax.scan`."""

import jax
import numpy as np
import pytest

from ranvier import fused_scan


def assert_same(ours, theirs):
    """The same structure, types, weakness and values."""
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for k, (a, b) in enumerate(zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)):
        assert jax.typeof(a) == jax.typeof(b), f"leaf {k}"
        np.testing.assert_array_equal(a, b, err_msg=f"leaf {k}")


def check(step, init, xs=None, length=None, **options):
    ours = fused_scan(step, init, xs, length, **options)
    assert_same(ours, jax.lax.scan(step, init, xs, length, **options))
    return ours


def apply_once(scan, function, *args):
    """`function(*args)` as the one step of a loop."""
    _, results = scan(lambda _, x: (None, function(*x)), None, [x[None] for x in args])
    return jax.tree.map(lambda y: y[0], results)


def seeds(quick, exhaustive):
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, exhaustive)]
    return [*range(quick), *slow]
