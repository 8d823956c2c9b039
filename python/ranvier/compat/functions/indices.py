"""Index arrays from one format to another.

They need concrete input, and give NumPy arrays unless it holds JAX arrays. Sorting is stable,
repeats stay apart, and `data[perm]` is the data in the new order.
"""

from typing import Any

import jax
import numpy as np

from ranvier._product import reorder, structure
from ranvier._runtime.arguments import (
    MAX_NEURONS,
    Shape,
    as_array,
    check_shape,
    is_traced,
    matrix_shape,
)
from ranvier._runtime.errors import ShapeError

__all__ = [
    "coo2csr",
    "coo_to_csc_index",
    "csc_to_csr_index",
    "csr_to_coo_index",
    "csr_to_csc_index",
]


def _on_host(where: str, name: str, value: Any, limit: int | None = None) -> np.ndarray:
    array = structure.integers(where, name, value)
    if is_traced(array):
        raise ValueError(f"{where}: {name} is traced. Call this outside jit, scan and vmap.")
    if array.ndim != 1:
        raise ShapeError(f"{where}: {name} has shape {array.shape}; expected one axis.")
    array = np.asarray(array)
    if limit is None:
        return array
    structure.check_range(where, name, array, limit)
    return array.astype(np.int32, copy=False)


def _like(inputs: tuple[Any, ...], *results: Any) -> tuple[Any, ...]:
    is_jax = any(isinstance(array, jax.Array) for array in inputs)
    return jax.tree.map(as_array, results) if is_jax else results


def _expand(where: str, indptr: Any, entries: int, count: int | None = None) -> np.ndarray:
    offsets = _on_host(where, "indptr", indptr)
    check_shape(where, "indptr", offsets, (max(len(offsets), 1) if count is None else count + 1,))
    structure.check_offsets(where, offsets, entries)
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets).astype(np.int64))


def _group(where: str, keys: np.ndarray, others: np.ndarray, count: int) -> tuple[Any, Any, Any]:
    if keys.shape != others.shape:
        raise ShapeError(
            f"{where}: the two index arrays have lengths {len(keys)} and {len(others)}."
        )
    indptr, perm = reorder.sort_by_key(keys, count)
    return indptr, others[perm], perm


def _flip(
    where: str, indptr: Any, indices: Any, sides: Shape, include_perm: bool
) -> tuple[Any, ...]:
    minor = _on_host(where, "indices", indices, sides[1])
    offsets, major, perm = _group(
        where, minor, _expand(where, indptr, len(minor), sides[0]), sides[1]
    )
    return _like((indptr, indices), offsets, major, perm if include_perm else None)


def csr_to_coo_index(indptr: Any, indices: Any) -> tuple[Any, ...]:
    """The (rows, cols) of a CSR matrix's entries."""
    cols = _on_host("csr_to_coo_index", "indices", indices, MAX_NEURONS)
    return _like((indptr, indices), _expand("csr_to_coo_index", indptr, len(cols)), cols)


def coo2csr(row_ids: Any, col_ids: Any, *, shape: Shape) -> tuple[Any, ...]:
    """The (indptr, cols, perm) of the CSR form."""
    m, n = matrix_shape("coo2csr", shape)
    rows, cols = (
        _on_host("coo2csr", "row_ids", row_ids, m),
        _on_host("coo2csr", "col_ids", col_ids, n),
    )
    return _like((row_ids, col_ids), *_group("coo2csr", rows, cols, m))


def coo_to_csc_index(pre_ids: Any, indices: Any, *, shape: Shape) -> tuple[Any, ...]:
    """The (indptr, rows, perm) of the CSC form of entries with those rows and columns."""
    where = "coo_to_csc_index"
    m, n = matrix_shape(where, shape)
    rows, cols = _on_host(where, "pre_ids", pre_ids, m), _on_host(where, "indices", indices, n)
    return _like((pre_ids, indices), *_group(where, cols, rows, n))


def csr_to_csc_index(
    csr_indptr: Any,
    csr_indices: Any,
    *,
    shape: Shape,
    include_perm: bool = True,
    method: str = "coo",
    column_block_size: int = 4096,
) -> tuple[Any, ...]:
    """The (indptr, rows, perm) of the CSC form; `perm` is None unless `include_perm`.

    Every `method` and `column_block_size` means the same counting sort.
    """
    where = "csr_to_csc_index"
    methods = ("coo", "numpy", "gpu_column_block")
    if method not in methods:
        raise ValueError(f"{where}: method is {method!r}; expected one of {methods}.")
    return _flip(where, csr_indptr, csr_indices, matrix_shape(where, shape), include_perm)


def csc_to_csr_index(
    csc_indptr: Any, csc_indices: Any, *, shape: Shape, include_perm: bool = True
) -> tuple[Any, ...]:
    """The (indptr, cols, perm) of the CSR form; `perm` is None unless `include_perm`."""
    where = "csc_to_csr_index"
    return _flip(where, csc_indptr, csc_indices, matrix_shape(where, shape)[::-1], include_perm)
