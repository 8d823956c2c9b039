"""The entries of a dense array."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ranvier._runtime import traced, units
from ranvier._runtime.arguments import is_traced, split_array
from ranvier._runtime.errors import ShapeError


def check_index_dtype(where: str, index_dtype: Any) -> None:
    if np.dtype(index_dtype) != np.int32:
        raise ValueError(f"{where}: index_dtype is {np.dtype(index_dtype)}; indices are int32.")


def dense_and_mask(where: str, mat: Any, flipped: bool) -> tuple[Any, Any, units.Unit]:
    """A matrix in storage orientation, where it is not zero, and its unit.

    Whichever is concrete is a NumPy array.
    """
    dense, unit = split_array(mat)
    if dense.ndim != 2:
        raise ShapeError(f"{where}: mat has shape {dense.shape}; expected two axes.")
    array: Any = dense if is_traced(dense) else np.asarray(dense)
    array = array.T if flipped else array
    mask = array != 0
    return array, mask if is_traced(mask) else np.asarray(mask), unit


def zero_unless(is_entry: Any, values: Any) -> Any:
    where = jnp.where if is_traced(is_entry, values) else np.where
    return where(is_entry, values, np.zeros((), values.dtype))


def refuse_if_traced(values: Any, name: str, counts: Any, room: int, keyword: str) -> Any:
    """Where a traced count above `room` cannot be refused, it makes every weight NaN."""
    if not is_traced(counts):
        return values
    if not jnp.issubdtype(values.dtype, jnp.inexact):
        raise TypeError(
            "fromdense: a traced matrix must be floating-point; convert it with astype."
        )
    rule = f"{keyword} is only {room}. Pass a larger one."
    return jnp.where(traced.require(name, counts, counts <= room, rule).all(), values, jnp.nan)


def nonzero_entries(
    where: str, mat: Any, nse: int | None, flipped: bool = False
) -> tuple[Any, Any, Any, tuple[int, int]]:
    """The values, rows and columns of the non-zero elements, by row; and the matrix's shape.

    They are padded to `nse` with explicit zeros in the last position.
    """
    dense, mask, unit = dense_and_mask(where, mat, flipped)
    xp: Any = jnp if is_traced(mask) else np
    count = mask.sum()
    if nse is None and xp is jnp:
        raise ValueError(f"{where}: mat is traced, so its entries cannot be counted. Pass nse.")
    nse = int(count) if nse is None else nse
    if nse < (0 if xp is jnp else count) or (nse > 0 and dense.size == 0):
        raise ValueError(f"{where}: nse is {nse}, but mat has {count} non-zero elements.")
    rows: Any
    cols: Any
    last = [size - 1 for size in dense.shape]
    if xp is jnp:
        rows, cols = jnp.nonzero(mask, size=nse, fill_value=tuple(last))
    else:
        found = zip(np.nonzero(mask), last, strict=True)
        rows, cols = (np.concatenate([axis, np.full(nse - count, end)]) for axis, end in found)
    values = zero_unless(xp.arange(nse) < count, dense[rows, cols])
    values = refuse_if_traced(values, f"{where}: the count of non-zeros", count, nse, "nse")
    shape = dense.shape[::-1] if flipped else dense.shape
    return units.restore(values, unit), rows.astype(np.int32), cols.astype(np.int32), shape
