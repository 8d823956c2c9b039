"""Entries in another order: on the host for concrete structure, and in JAX for traced."""

import ctypes
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import _native
from ranvier._ops.arguments import as_array, is_traced
from ranvier._ops.plain import rows_of_entries
from ranvier._ops.products import multiply
from ranvier._ops.spec import Array, Connectivity, Format, Operand
from ranvier._ops.structure import offset_dtype

_sort_by_key = _native.function(
    "ranvier_sort_by_key",
    *(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64),
    *[ctypes.c_void_p] * 2,
)


def coordinates(conn: Connectivity) -> tuple[Any, Any]:
    """Each stored entry's row and column, flat: NumPy arrays, unless the structure is traced."""
    xp: Any = jnp if is_traced(*conn.arrays().values()) else np
    cols = xp.asarray(conn.indices).ravel()
    if conn.format == Format.COORDINATE:
        return xp.asarray(conn.row_indices), cols
    rows = xp.arange(conn.rows, dtype=np.int32)
    if conn.format == Format.FIXED:
        return xp.repeat(rows, conn.indices.shape[1]), cols
    if xp is jnp:
        return rows_of_entries(conn.indptr, conn.entries), cols
    return np.repeat(rows, np.diff(conn.indptr)), cols


def guard(conn: Connectivity, values: Array, backend: str | None = None) -> Array:
    """`values`, made to depend on a kernel that reads all of a traced structure.

    XLA's gathers and scatters pass over a bad index in silence; the kernel refuses it.
    """
    if not is_traced(*conn.arrays().values()) or not jnp.issubdtype(values.dtype, jnp.inexact):
        return values
    ones = Operand(jnp.ones(conn.cols, jnp.float32))
    degrees = multiply(conn, jnp.ones((), jnp.float32), ones, push=False, backend=backend)
    return values * jnp.where(jnp.isnan(degrees.sum()), jnp.nan, 1).astype(values.dtype)


def sort_by_key(keys: Any, count: int) -> tuple[Any, Any]:
    """Where each of `count` keys starts in a stable sort, and the order of that sort."""
    dtype = offset_dtype("sorting entries", keys.size)
    if is_traced(keys):
        order = jnp.argsort(keys, stable=True)
        starts = jnp.searchsorted(keys[order], jnp.arange(count + 1))
        return starts.astype(dtype), order.astype(dtype)
    keys = np.ascontiguousarray(keys, np.int32)
    offsets, places = np.empty(count + 1, np.int64), np.empty(keys.size, np.int64)
    _sort_by_key(keys.ctypes.data, keys.size, count, offsets.ctypes.data, places.ctypes.data)
    return offsets.astype(dtype), places.astype(dtype)


def compress(rows: Any, cols: Any, row_count: int, col_count: int) -> Connectivity:
    """Compressed rows for entries in any order. Its permutation leads back to that order."""
    indptr, order = sort_by_key(rows, row_count)
    indices = (as_array(cols) if is_traced(order) else cols)[order]
    conn = Connectivity(
        Format.COMPRESSED, row_count, col_count, indices, indptr, permutation=order, distinct=True
    )
    return jax.tree.map(as_array, conn)


def in_own_order(conn: Connectivity) -> Connectivity:
    """`conn` for weights that have been put in its order."""
    return dataclasses.replace(conn, permutation=None, distinct=False)
