"""Every public operator gives its dense definition, in every way that it can be called."""

import functools
import inspect
import warnings

import jax
import numpy as np
import pytest
from every_operator import OPERATORS, ROWS, SIZE, STRUCTURE

import ranvier as rv

RANDOM = np.random.default_rng(1)
WEIGHTS = (RANDOM.integers(1, 17, (2, len(ROWS))) / 4).astype(np.float32)
X = np.float32([[0, 2, -1, 0, 0.5, 0], [1, 0, 0, -3, 0, 1]])
assert X.shape[1] == SIZE


def one_by_one(function):
    return jax.tree.map(lambda *trials: np.stack(trials), *map(function, WEIGHTS, X))


def looped(scan, call, is_traced):
    def loop(structure):
        return scan(lambda _, trial: (None, call(structure, *trial)), None, (WEIGHTS, X))[1]

    return jax.jit(loop)(STRUCTURE) if is_traced else loop(STRUCTURE)


def gradient(function):
    """By the weights and by x, of a sum in which each element of each result has its own factor."""

    def each(*args):
        results, pullback = jax.vjp(functools.partial(function, *args[:-2]), *args[-2:])
        ramps = {
            k: np.arange(y.size, dtype="f4").reshape(y.shape) % 5 - 1 for k, y in results.items()
        }
        return pullback(ramps)

    return each


def traced(function):
    return functools.partial(jax.jit(function), STRUCTURE)


def constant(function):
    return jax.jit(functools.partial(function, STRUCTURE))


WAYS = {
    "eager": lambda call, _: one_by_one(functools.partial(call, STRUCTURE)),
    "jit, constant": lambda call, _: one_by_one(constant(call)),
    "jit, traced": lambda call, _: one_by_one(traced(call)),
    "scan, constant": lambda call, _: looped(jax.lax.scan, call, False),
    "scan, traced": lambda call, _: looped(jax.lax.scan, call, True),
    "fused_scan, constant": lambda call, fused: looped(fused, call, False),
    "fused_scan, traced": lambda call, fused: looped(fused, call, True),
    "vmap, constant": lambda call, _: constant(jax.vmap(call, (None, 0, 0)))(WEIGHTS, X),
    "vmap, traced": lambda call, _: traced(jax.vmap(call, (None, 0, 0)))(WEIGHTS, X),
    "grad, constant": lambda call, _: one_by_one(constant(gradient(call))),
    "grad, traced": lambda call, _: one_by_one(traced(gradient(call))),
}


@functools.cache
def expected(group, is_gradient):
    def definition(w, x):
        return {name: operator.definition(w, x) for name, operator in OPERATORS[group].items()}

    return one_by_one(jax.jit(gradient(definition) if is_gradient else definition))


def cases():
    """Every commit runs one group in every way, and each other group of functions in one way."""
    for group in OPERATORS:
        for way in WAYS:
            is_quick = group == "binary_csrmv_indexed" or (
                way == "jit, constant" and group.islower()
            )
            yield pytest.param(group, way, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("group", "way"), list(cases()))
def test_an_operator_is_its_definition(group, way):
    operators = OPERATORS[group]

    def call(structure, w, x):
        return {name: operator.call(structure, w, x) for name, operator in operators.items()}

    may_fall_back = not all(operator.fuses for operator in operators.values())
    with warnings.catch_warnings(action="ignore", category=rv.PerformanceWarning):
        got = WAYS[way](call, functools.partial(rv.fused_scan, fallback=may_fall_back))
    want = expected(group, way.startswith("grad"))
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(got), jax.tree.leaves(want), strict=True
    ):
        # Sums of quarters are exact. Only generated weights are rounded.
        bound = 1e-5 * np.abs(theirs).max() if group.startswith("jit") else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=str(path))


def test_no_public_operator_is_left_out():
    covered = {name.split()[0] for group in OPERATORS.values() for name in group}
    functions = (name for name in rv.__all__ if inspect.isfunction(getattr(rv, name)))
    kinds = ("mv", "mm", "update_", "csr_apply", "csr_delay", "csr_slice", "jits", "jitu", "jitn")
    operators = {name for name in functions if any(kind in name for kind in kinds)}
    assert operators and not operators - covered
