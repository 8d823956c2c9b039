"""Indexing of matrices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.base import DataRepresentation
from ranvier._product.checked import row_selector
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import is_traced


def positions(index: Any, size: int, axis: str = "row") -> Any:
    """Non-negative integers for an int, list, array, mask or slice along one axis.

    Where a traced index that is out of range cannot be refused, it becomes `size`.
    """
    if is_traced(index):
        if index.dtype.kind not in "iu":
            raise IndexError(f"A traced {axis} index must hold integers, not {index.dtype}.")
        limits = jnp.iinfo(index.dtype)
        is_inside = (index >= max(-size, limits.min)) & (index <= min(max(size - 1, 0), limits.max))
        rule = f"expected {-size} <= value < {size}."
        is_inside = traced.require(f"The {axis} index", index, is_inside & (size > 0), rule)
        return jnp.where(is_inside, index.astype(int) % max(size, 1), size)
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    array = np.asarray(index)
    if array.dtype == bool and array.shape == (size,):
        return np.flatnonzero(array)
    if array.size and array.dtype.kind not in "iu":
        raise IndexError(f"A {axis} index must be integers, a slice or a mask; got {index!r}.")
    outside = (array < -size) | (array >= size)
    if outside.any():
        raise IndexError(f"The {axis} index {array[outside][0]} is out of range for size {size}.")
    return array.astype(np.int64) % max(size, 1)


def take(
    array: Any,
    key: tuple[Any, ...],
    axes: tuple[str, ...] = ("row", "column"),
    filling: Any = None,
) -> Any:
    """`array[key]`, with checks where JAX would clamp or fill. `axes` names the array's."""
    if not is_traced(*key):
        np.broadcast_to(False, array.shape)[key]  # NumPy refuses the index, if it is bad.
        return array[key]
    checked, axis = [], 0
    for position, part in enumerate(key):
        if part is Ellipsis:
            axis = len(axes) - sum(later is not None for later in key[position + 1 :])
        elif part is not None:
            if axis < len(axes) and not isinstance(part, slice):
                part = positions(part, array.shape[axis], axes[axis])
            axis += 1
        checked.append(part)
    return jnp.asarray(array).at[tuple(checked)].get(mode="fill", fill_value=filling)


def _rows(matrix: DataRepresentation, rows: Any) -> Any:
    count, width = matrix.shape
    dtype = matrix.dtype  # type: ignore[attr-defined]
    if not jnp.issubdtype(dtype, jnp.floating):
        return jnp.take(matrix.todense(), rows, axis=0)
    dense = matrix._multiply("indexing", row_selector(rows.ravel(), count), from_rows=True)

    def finish(plain: Any) -> Any:
        plain = plain.reshape(*rows.shape, width)
        return jnp.where((rows < count)[..., None], plain, jnp.nan) if is_traced(rows) else plain

    return units.linear(finish, dense)


def get_item(matrix: DataRepresentation, index: Any) -> Any:
    key = index if isinstance(index, tuple) else (index,)
    if len(key) not in (1, 2):
        raise IndexError(f"A matrix takes one or two indices, got {len(key)}.")
    rows = positions(key[0], matrix.shape[0])
    if len(key) == 1:
        return _rows(matrix, rows)
    cols = positions(key[1], matrix.shape[1], "column")
    if any(isinstance(part, slice) for part in key):
        return units.linear(lambda plain: jnp.take(plain, cols, axis=-1), _rows(matrix, rows))
    rows, cols = jnp.broadcast_arrays(rows, cols)

    def element(pair: Any) -> Any:
        return units.linear(lambda row: jnp.take(row, pair[1]), _rows(matrix, pair[0]))

    # A few dense rows at a time, however many elements are asked for.
    elements = jax.lax.map(element, (rows.ravel(), cols.ravel()), batch_size=64)
    return units.linear(lambda plain: plain.reshape(rows.shape), elements)


def entries_of_rows(indptr: Any, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a matrix made of some rows of another, and the entries that it takes."""
    if is_traced(indptr, rows):
        raise ValueError(
            "slice_rows: the result's size depends on traced indices. Call it outside jit, or on "
            "`with_static_structure()`; `matrix[rows]` gives dense rows anywhere."
        )
    indptr = np.asarray(indptr, np.int64)
    lengths = indptr[rows + 1] - indptr[rows]
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return offsets, np.repeat(indptr[rows] - offsets[:-1], lengths) + np.arange(offsets[-1])
