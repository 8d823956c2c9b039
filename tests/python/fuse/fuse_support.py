"""Compares `fused_scan` with `lax.scan`. XLA miscompiles a few loops, so a Python loop over the
step settles any difference in values.
"""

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


def is_equal(ours, theirs):
    """Whether all leaves have the same values. NaN equals NaN."""
    pairs = zip(*jax.device_get([jax.tree.leaves(ours), jax.tree.leaves(theirs)]), strict=True)
    return all(
        np.shape(a) == np.shape(b) and np.all((a == b) | (a != a) & (b != b)) for a, b in pairs
    )


def python_scan(step, init, xs=None, length=None, reverse=False, unroll=1):
    """`lax.scan`, one step and one operation at a time."""
    length = len(jax.tree.leaves(xs)[0]) if length is None else length
    carry, outputs = init, [None] * length
    for t in reversed(range(length)) if reverse else range(length):
        carry, outputs[t] = step(carry, jax.tree.map(lambda x, t=t: x[t], xs))
    return carry, jax.tree.map(lambda *ys: jax.numpy.stack(ys), *outputs)


def assert_right(ours, scanned, in_python):
    """`ours` has the types of `scanned`, and its values or else those of `in_python()`."""
    assert jax.tree.map(jax.typeof, ours) == jax.tree.map(jax.typeof, scanned)
    if not is_equal(ours, scanned):
        settled = in_python()
        for k, pair in enumerate(zip(*map(jax.tree.leaves, (ours, settled)), strict=True)):
            np.testing.assert_array_equal(*pair, err_msg=f"leaf {k}")


def check_run(run):
    """`run(scan)` gives the same with each kind of scan."""
    ours = run(fused_scan)
    assert_right(ours, run(jax.lax.scan), lambda: run(python_scan))
    return ours


def check(step, init, xs=None, length=None, **options):
    return check_run(lambda scan: scan(step, init, xs, length, **options))


def apply_once(scan, function, *args):
    """`function(*args)` as the one step of a loop."""
    _, results = scan(lambda _, x: (None, function(*x)), None, [x[None] for x in args])
    return jax.tree.map(lambda y: y[0], results)


def seeds(quick, exhaustive):
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, exhaustive)]
    return [*range(quick), *slow]
