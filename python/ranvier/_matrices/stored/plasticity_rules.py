"""Users' own plasticity rules, written in JAX for one synapse."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._matrices.events.arrays import unwrap
from ranvier._product import checked, reorder, structure
from ranvier._product.plain import is_event
from ranvier._product.spec import Operand
from ranvier._runtime.arguments import Shape, as_array, is_traced, matrix_shape
from ranvier._runtime.errors import ShapeError

Rule = Callable[[Any, Any, Any, Any], Any]


def _leaves(where: str, name: str, tree: Any, length: int) -> Any:
    def check(leaf: Any) -> Any:
        array = as_array(leaf)
        if array.shape[:1] != (length,):
            raise ShapeError(
                f"{where}: {name} has an array of shape {array.shape}; expected ({length}, ...)."
            )
        return array

    return jax.tree.map(check, tree)


def _evaluate(rule: Callable[..., Any], active: Any, *arguments: Any) -> Any:
    """`rule` on every synapse. The caller drops the results of the silent ones.

    Their cotangents are then zero, but zero times an infinite slope is NaN. So they take the
    arguments of an active synapse; and if there is none, what the rule closes over is held fixed.
    """
    if active.size == 0:
        return jax.vmap(rule)(*arguments)
    first = jnp.argmax(active)

    def of_active(leaf: Any) -> Any:
        stand_in = jax.lax.stop_gradient(jnp.asarray(leaf)[first])
        return jnp.where(active.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, stand_in)

    def if_any_active(array: Any) -> Any:
        if not is_traced(array) or not jnp.issubdtype(array.dtype, jnp.inexact):
            return array
        return jnp.where(active[first], array, jax.lax.stop_gradient(array))

    def on_all(*arguments: Any) -> Any:
        with jax.ensure_compile_time_eval():  # The rule may branch on a concrete parameter.
            return jax.vmap(rule)(*arguments)

    arguments = jax.tree.map(of_active, arguments)
    closed, shapes = jax.make_jaxpr(on_all, return_shape=True)(*arguments)
    constants = [if_any_active(array) for array in closed.consts]
    results = jax.core.eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, results))


def _apply(
    side: int,
    rule: Rule,
    state: Any,
    arrays: tuple[Any, Any],
    spikes: Any,
    values: Any,
    params: Any,
    shape: Shape,
) -> Any:
    where = f"csr_apply_on_{('pre', 'post')[side]}"
    shape = matrix_shape(where, shape)
    conn = structure.compressed(where, *arrays, *shape)
    ends = reorder.coordinates(conn)
    events, _ = checked.check_operand(
        where, "the spikes", Operand(unwrap(spikes)), shape[side], (1,), False
    )
    state = _leaves(where, "edge_state", state, conn.entries)
    pre, post = (
        jax.tree.map(lambda leaf, end=end: leaf[end], _leaves(where, name, tree, size))
        for name, tree, size, end in zip(
            ("pre_vals", "post_vals"), values, shape, ends, strict=True
        )
    )
    active = is_event(events.value)[ends[side]]
    new = _evaluate(lambda edge, i, j: rule(edge, i, j, params), active, state, pre, post)
    trees: list[Any] = [jax.tree.structure(tree) for tree in (new, state)]
    if trees[0] != trees[1]:
        raise TypeError(
            f"{where}: the rule returned {trees[0]}; expected the structure of "
            f"edge_state, {trees[1]}."
        )

    def choose(after: Any, before: Any) -> Any:
        if after.shape != before.shape:
            raise ShapeError(
                f"{where}: the rule turned shape {before.shape[1:]} into {after.shape[1:]}."
            )
        chosen = jnp.where(active.reshape(-1, *[1] * (before.ndim - 1)), after, before)
        return reorder.guard(conn, chosen.astype(before.dtype))

    return jax.tree.map(choose, new, state)


def csr_apply_on_pre(
    rule: Rule,
    edge_state: Any,
    indices: Any,
    indptr: Any,
    pre_spike: Any,
    *,
    pre_vals: Any = None,
    post_vals: Any = None,
    params: Any = None,
    shape: Shape,
) -> Any:
    """The state after `rule(edge, pre, post, params)` has run on the synapses of spiking neurons.

    `edge_state`, `pre_vals` and `post_vals` are pytrees whose arrays lead with the synapses, the
    presynaptic and the postsynaptic neurons; the rule sees one element of each. It is evaluated on
    every synapse, so the cost does not follow the spikes; that of `update_csr_on_binary_pre` does.
    """
    values = (pre_vals, post_vals)
    return _apply(0, rule, edge_state, (indices, indptr), pre_spike, values, params, shape)


def csr_apply_on_post(
    rule: Rule,
    edge_state: Any,
    indices: Any,
    indptr: Any,
    post_spike: Any,
    *,
    pre_vals: Any = None,
    post_vals: Any = None,
    params: Any = None,
    shape: Shape,
) -> Any:
    """As `csr_apply_on_pre`, for the synapses onto spiking neurons."""
    values = (pre_vals, post_vals)
    return _apply(1, rule, edge_state, (indices, indptr), post_spike, values, params, shape)
