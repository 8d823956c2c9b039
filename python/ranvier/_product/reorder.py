"""Entries in another order: on the host for concrete structure, and in JAX for traced."""

import ctypes
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import structure
from ranvier._product.plain import rows_of_entries
from ranvier._product.products import multiply
from ranvier._product.spec import Connectivity, Format, Operand
from ranvier._runtime import native
from ranvier._runtime.arguments import Array, as_array, is_traced

_sort_by_key = native.function(
    "ranvier_sort_by_key",
    *(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64),
    *[ctypes.c_void_p] * 2,
)


def _is_sound(conn: Connectivity, backend: str | None = None) -> Array:
    """Has a kernel read all of a traced structure. A CPU raises if it is bad.

    XLA's own gathers and scatters would pass over a bad index in silence.
    """
    ones = Operand(jnp.ones(conn.cols, jnp.float32))
    degrees = multiply(conn, jnp.ones((), jnp.float32), ones, push=False, backend=backend)
    return ~jnp.isnan(degrees.sum())


def coordinates(conn: Connectivity) -> tuple[Any, Any]:
    """Each stored entry's row and column, flat and checked.

    They are NumPy arrays unless the structure is traced. Where a bad traced one cannot be refused
    they are all -1, which no kernel accepts.
    """
    xp: Any = jnp if is_traced(*conn.arrays().values()) else np
    if xp is np:
        structure.verify(conn)
    cols = xp.asarray(conn.indices).ravel()
    if conn.format == Format.COORDINATE:
        rows = xp.asarray(conn.row_indices)
    elif conn.format == Format.FIXED:
        rows = xp.repeat(xp.arange(conn.rows, dtype=np.int32), conn.indices.shape[1])
    elif xp is jnp:
        rows = rows_of_entries(conn.indptr, conn.entries)
    else:
        rows = np.repeat(np.arange(conn.rows, dtype=np.int32), np.diff(conn.indptr))
    if xp is np:
        return rows, cols
    is_sound = _is_sound(conn)
    rows, cols = (jnp.where(is_sound, ids.astype(np.int32), -1) for ids in (rows, cols))
    return rows, cols


def guard(conn: Connectivity, values: Array, backend: str | None = None) -> Array:
    """`values`, or NaN where a bad traced structure cannot be refused."""
    if not is_traced(*conn.arrays().values()) or not jnp.issubdtype(values.dtype, jnp.inexact):
        return values
    return values * jnp.where(_is_sound(conn, backend), 1, jnp.nan).astype(values.dtype)


def sort_by_key(keys: Any, count: int) -> tuple[Any, Any]:
    """Where each of `count` keys starts in a stable sort, and the order of that sort."""
    dtype = structure.offset_dtype("sorting entries", keys.size)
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


def with_places_of(conn: Connectivity, index: Connectivity) -> Connectivity:
    """An index that leads to the entries of `conn`, made to lead on to their weights."""
    if conn.permutation is None:
        return index
    with jax.ensure_compile_time_eval():
        places = conn.permutation[index.permutation]
    return dataclasses.replace(
        index, permutation=places, places=conn.places, distinct=conn.distinct
    )


def in_own_order(conn: Connectivity) -> Connectivity:
    """`conn` for weights that have been put in its order."""
    return dataclasses.replace(conn, permutation=None, distinct=False)
