"""Prunes synapses of a fixed-number matrix, and regrows as many."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.stored.matrix import StoredMatrix
from ranvier._product import reorder, structure
from ranvier._runtime import units
from ranvier._runtime.arguments import Array, as_array, check_shape, check_weights, is_traced
from ranvier._runtime.errors import DTypeError


@functools.partial(jax.jit, static_argnums=(3, 4))
def _regrow(
    key: Any, indices: Array, pruned: Array, choices: int, self_connections: bool
) -> tuple[Array, Array]:
    """All rows draw one new index at a time, as its rank among those that they lack."""
    rows, width = indices.shape
    own = jnp.arange(rows, dtype=np.int32)[:, None]
    # Each row's distinct indices ascend, and `choices` fills the rest.
    barred = jnp.full_like(own, choices) if self_connections else jnp.minimum(own, choices)
    taken = jnp.sort(jnp.hstack([indices, barred]), axis=1)
    taken = taken.at[:, 1:].set(jnp.where(taken[:, 1:] == taken[:, :-1], choices, taken[:, 1:]))
    taken = jnp.pad(jnp.sort(taken, axis=1), ((0, 0), (0, width)), constant_values=choices)
    places = jnp.arange(taken.shape[1], dtype=np.int32)
    free = choices - (taken < choices).sum(1, np.int32, keepdims=True)
    turns = jnp.cumsum(pruned, 1, np.int32) - 1
    changed = pruned & (turns < free)

    def draw(turn: Any, state: Any) -> Any:
        indices, taken = state
        limit = jnp.maximum(free - turn, 1)
        rank = jax.random.randint(jax.random.fold_in(key, turn), (rows, 1), 0, limit, np.int32)
        before = ((taken < choices) & (taken - places <= rank)).sum(1, np.int32, keepdims=True)
        drawn = rank + before
        later = jnp.where(places == before, drawn, jnp.roll(taken, 1, axis=1))
        indices = jnp.where(changed & (turns == turn), drawn, indices)
        return indices, jnp.where(places < before, taken, later)

    most = changed.sum(1, np.int32).max(initial=0)
    return jax.lax.fori_loop(np.int32(0), most, draw, (indices, taken))[0], changed


def rewire(
    matrix: StoredMatrix, key: Any, pruned: Any, weight: Any, self_connections: bool
) -> tuple[Any, Array]:
    where, conn = f"{type(matrix).__name__}.rewire", matrix._conn
    pruned, shape = as_array(pruned), matrix._stored_shape()
    if pruned.dtype != bool:
        raise DTypeError(f"{where}: pruned has type {pruned.dtype}; expected a mask of bools.")
    check_shape(where, "pruned", pruned, shape)
    # A bad traced index is refused here, or else stays bad.
    old = jnp.asarray(reorder.coordinates(conn)[1]).reshape(shape)
    indices, changed = _regrow(key, old, pruned, conn.cols, bool(self_connections))
    if matrix._is_static and is_traced(indices):
        raise ValueError(
            f"{where}: a static structure cannot change under jit or scan. Rewire the matrix "
            "without with_static_structure, and differentiate by its data."
        )
    data, unit = units.split(matrix.data)
    if data.shape == shape:
        fresh = as_array(0 if weight is None else units.in_unit(weight, unit, f"{where}: weight"))
        check_weights(where, "weight", fresh, shape)
        data = jnp.where(changed, fresh.astype(data.dtype), data)
    elif weight is not None:
        raise ValueError(
            f"{where}: all synapses share one weight. Leave weight out, or give each its own."
        )
    conn = structure.fixed(where, indices, conn.rows, conn.cols)
    new = matrix._as(type(matrix), units.restore(data, unit), conn, matrix._columns)
    return new.build_weight_indices() if matrix._is_indexed else new, changed
