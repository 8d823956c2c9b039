"""Turns the arrays that a step closes over into arguments, which XLA does not copy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._fuse.replay import replay
from ranvier._fuse.scan import Step


def _hides_constants(equation: Any) -> bool:
    if equation.primitive.name != "jit":
        return False
    inner = equation.params["jaxpr"]
    return bool(inner.consts) or any(map(_hides_constants, inner.eqns))


def _look_through(equation: Any, operands: list[Any]) -> list[Any] | None:
    if not _hides_constants(equation):
        return None
    inner = equation.params["jaxpr"]
    return replay(inner, inner.consts, operands, _look_through)


def open_step(step: Step, state: Any, x: Any) -> tuple[Callable[..., Any], list[Any], Any]:
    """`opened` and `arrays` such that `opened(arrays, state, x)` is `step(state, x)`, and the
    shapes of that."""
    # JAX remembers the trace of a function, with the values that it closed over then.
    closed, shapes = jax.make_jaxpr(lambda *args: step(*args), return_shape=True)(state, x)
    if any(map(_hides_constants, closed.eqns)):
        flatten = jax.make_jaxpr(
            functools.partial(replay, closed, closed.consts, replace=_look_through)
        )
        closed = flatten(jax.tree.leaves((state, x)))

    def opened(arrays: Sequence[Any], state: Any, x: Any) -> Any:
        results = replay(closed, arrays, jax.tree.leaves((state, x)), _look_through)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return opened, [jnp.asarray(array) for array in closed.consts], shapes
