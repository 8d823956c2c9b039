"""From users' index arrays to a checked Connectivity.

Concrete arrays are checked whole, before they are narrowed. Of traced ones only shapes and types
can be; kernels check the values that they read.
"""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ranvier._product.spec import Connectivity, Format
from ranvier._runtime.arguments import Array, as_array, check_no_unit, check_shape, is_traced
from ranvier._runtime.errors import DTypeError, ShapeError

_INT32_MAX = 2**31 - 1

# JAX's arrays cannot change, so one that passed a check need not be read again on the next call.
_passed: weakref.WeakValueDictionary[tuple[int, str, int], Array] = weakref.WeakValueDictionary()


def integers(where: str, name: str, value: Any) -> Any:
    """A JAX or NumPy array of integers, not yet narrowed."""
    check_no_unit(where, name, value)
    if is_traced(*jax.tree.leaves(value)):
        value = as_array(value)
    elif not isinstance(value, jax.Array):
        is_list = isinstance(value, list | tuple)
        value = np.asarray(value)
        value = value.astype(np.int32) if is_list and value.size == 0 else value
    if value.dtype.kind not in "iu":
        raise DTypeError(f"{where}: {name} has type {value.dtype}, but must hold integers.")
    return value


def _checked(
    array: Any, rule: str, limit: int, dtype: Any, check: Callable[[np.ndarray], None] | None
) -> Array:
    if is_traced(array):
        return array
    is_jax = isinstance(array, jax.Array)
    if is_jax and not array.is_fully_addressable:
        return array
    if check is not None and (not is_jax or _passed.get((id(array), rule, limit)) is not array):
        check(np.asarray(array))
        if is_jax:
            _passed[id(array), rule, limit] = array
    if is_jax and array.dtype == dtype:
        return array
    with jax.ensure_compile_time_eval():
        return as_array(array.astype(dtype, copy=False))


def check_range(where: str, name: str, values: np.ndarray, limit: int) -> None:
    if values.size == 0 or (int(values.min()) >= 0 and int(values.max()) < limit):
        return
    position = np.argwhere((values < 0) | (values >= limit))[0]
    raise ValueError(
        f"{where}: {name}[{', '.join(map(str, position))}] is {values[tuple(position)]}; expected "
        f"0 <= value < {limit}. Correct it, or the matrix's shape."
    )


def offset_dtype(where: str, entries: int, asked: Any = "auto") -> np.dtype:
    """The type that numbers the entries."""
    is_auto = isinstance(asked, str) and asked == "auto"
    dtype = np.dtype(np.int64 if entries > _INT32_MAX else np.int32) if is_auto else np.dtype(asked)
    if dtype not in (np.int32, np.int64):
        raise ValueError(f"{where}: indptr_dtype is {dtype}; expected 'auto', int32 or int64.")
    if entries > np.iinfo(dtype).max:
        raise OverflowError(f"{where}: {entries} entries are too many for {dtype}; use int64.")
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise (OverflowError if is_auto else ValueError)(
            f"{where}: int64 offsets, for {entries} entries, need JAX's 64-bit mode. Start with "
            "jax.config.update('jax_enable_x64', True)."
        )
    return dtype


def index_array(where: str, name: str, value: Any, limit: int, check: bool = True) -> Array:
    """Integers from 0 up to `limit`."""
    array = integers(where, name, value)
    dtype = offset_dtype(where, limit)
    # Narrowing would hide a bad value from the kernels' own checks.
    needed = check or not np.can_cast(array.dtype, dtype)
    rule = (lambda values: check_range(where, name, values, limit)) if needed else None
    return _checked(array, "range", limit, dtype, rule)


def check_distinct(where: str, name: str, places: Array) -> None:
    """A checked `index_array` that must be a permutation."""

    def check(values: np.ndarray) -> None:
        counts = np.bincount(values)
        if counts.size and counts.max() > 1:
            raise ValueError(
                f"{where}: {name} holds {counts.argmax()} more than once; expected a permutation."
            )

    _checked(places, "distinct", 0, places.dtype, check)


def check_offsets(where: str, indptr: np.ndarray, entries: int) -> None:
    falls = np.flatnonzero(indptr[1:] < indptr[:-1])
    if indptr[0] == 0 and int(indptr[-1]) == entries and falls.size == 0:
        return
    at = 0 if indptr[0] != 0 else falls[0] + 1 if falls.size else len(indptr) - 1
    after = f", after {indptr[at - 1]}" if at else ""
    raise ValueError(
        f"{where}: indptr[{at}] is {indptr[at]}{after}; offsets must rise from 0 to {entries}, the "
        "length of indices."
    )


def compressed(
    where: str,
    indices: Any,
    indptr: Any,
    rows: int,
    cols: int,
    *,
    indptr_dtype: Any = "auto",
    check: bool = True,
) -> Connectivity:
    indices, indptr = integers(where, "indices", indices), integers(where, "indptr", indptr)
    if indices.ndim != 1:
        raise ShapeError(f"{where}: indices has shape {indices.shape}; expected one axis.")
    check_shape(where, "indptr", indptr, (rows + 1,))
    entries = indices.size
    if rows == 0 and entries > 0:
        raise ShapeError(f"{where}: there are {entries} indices, but indptr gives them no row.")
    dtype = offset_dtype(where, entries, indptr_dtype)
    needed = check or not np.can_cast(indptr.dtype, dtype)
    rule = (lambda values: check_offsets(where, values, entries)) if needed else None
    indptr = _checked(indptr, "offsets", entries, dtype, rule)
    indices = index_array(where, "indices", indices, cols, check)
    return Connectivity(Format.COMPRESSED, rows, cols, indices, indptr)


def fixed(where: str, indices: Any, rows: int, cols: int) -> Connectivity:
    indices = integers(where, "indices", indices)
    if indices.ndim != 2 or len(indices) != rows:
        raise ShapeError(
            f"{where}: indices has shape {indices.shape}; expected ({rows}, connections of each)."
        )
    return Connectivity(Format.FIXED, rows, cols, index_array(where, "indices", indices, cols))


def coordinate(where: str, row: Any, col: Any, rows: int, cols: int) -> Connectivity:
    row, col = integers(where, "row", row), integers(where, "col", col)
    if row.ndim != 1 or row.shape != col.shape:
        raise ShapeError(
            f"{where}: row has shape {row.shape} and col {col.shape}; expected two vectors of one "
            "length."
        )
    row, col = index_array(where, "row", row, rows), index_array(where, "col", col, cols)
    if rows == 0 and row.size > 0:
        raise ShapeError(f"{where}: there are {row.size} entries, but the matrix has no rows.")
    return Connectivity(Format.COORDINATE, rows, cols, indices=col, row_indices=row)


def verify(conn: Connectivity) -> None:
    """Checks a concrete structure that may have come by another way than the functions above."""
    where = "The matrix"
    if conn.format == Format.COMPRESSED:
        compressed(where, conn.indices, conn.indptr, conn.rows, conn.cols)
    elif conn.format == Format.FIXED:
        fixed(where, conn.indices, conn.rows, conn.cols)
    else:
        coordinate(where, conn.row_indices, conn.indices, conn.rows, conn.cols)
