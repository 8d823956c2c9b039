"""Turns the arrays that a step closes over into arguments, which XLA does not copy."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import source_info_util

from ranvier._fuse.scan import Step


def _hides_constants(equation: Any) -> bool:
    if equation.primitive.name != "jit":
        return False
    inner = equation.params["jaxpr"]
    return bool(inner.consts) or any(map(_hides_constants, inner.eqns))


def _evaluate(closed: Any, consts: Sequence[Any], *args: Any) -> list[Any]:
    """Looks through each `jit` that holds constants, and keeps the user's lines for errors."""
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, read(equation.invars)
        if _hides_constants(equation):
            results = _evaluate(params["jaxpr"], params["jaxpr"].consts, *operands)
        else:
            with (
                source_info_util.user_context(equation.source_info.traceback),
                equation.ctx.manager,
            ):
                results = primitive.bind(*operands, **primitive.get_bind_params(params))
            results = results if primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def open_step(step: Step, state: Any, x: Any) -> tuple[Callable[..., Any], list[Any], Any]:
    """`opened` and `arrays` such that `opened(arrays, state, x)` is `step(state, x)`, and the
    shapes of that."""
    closed, shapes = jax.make_jaxpr(step, return_shape=True)(state, x)
    if any(map(_hides_constants, closed.eqns)):
        flat = functools.partial(_evaluate, closed, closed.consts)
        closed = jax.make_jaxpr(flat)(*jax.tree.leaves((state, x)))

    def opened(arrays: Sequence[Any], state: Any, x: Any) -> Any:
        results = _evaluate(closed, arrays, *jax.tree.leaves((state, x)))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return opened, [jnp.asarray(array) for array in closed.consts], shapes
