"""Diagonals and linear systems of compressed matrices."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import _units
from ranvier._errors import ShapeError
from ranvier._ops import reorder
from ranvier._ops.arguments import as_array, check_shape, is_traced, split_array

if TYPE_CHECKING:
    from ranvier._matrices.compressed import CSR, CompressedSparseData


def diagonal_of(where: str, other: Any, shape: tuple[int, int], unit: _units.Unit) -> Any:
    """The argument of `diag_add`, in the matrix's unit."""
    diagonal = as_array(_units.in_unit(other, unit))
    check_shape(where, "the diagonal", diagonal, (min(shape),))
    return diagonal


def diag_add(matrix: "CompressedSparseData", other: Any) -> Any:
    conn = matrix._conn
    values, unit = _units.split(matrix._values(expand=True))
    diagonal = diagonal_of(f"{type(matrix).__name__}.diag_add", other, matrix.shape, unit)
    rows, cols = reorder.coordinates(conn)
    xp: Any = jnp if is_traced(rows, cols) else np
    places = np.full(len(diagonal), -1)
    if xp is np:
        existing = np.flatnonzero(rows == cols)[::-1]  # The first of any repeats is set last.
        places[rows[existing]] = existing
    missing = np.flatnonzero(places < 0).astype(np.int32)
    places[missing] = conn.entries + np.arange(len(missing))
    values = jnp.pad(values.astype(jnp.result_type(values, diagonal)), (0, len(missing)))
    values = values.at[places].add(diagonal)
    if len(missing) == 0:
        return matrix._replace(data=_units.restore(values, unit))
    rows, cols = xp.concatenate([rows, missing]), xp.concatenate([cols, missing])
    # Sorting by column first leaves each row sorted.
    _, by_col = reorder.sort_by_key(cols, conn.cols)
    grown = reorder.compress(rows[by_col], cols[by_col], conn.rows, conn.cols)
    data = _units.restore(values[by_col][grown.permutation], unit)
    return matrix._as(type(matrix), data, reorder.in_own_order(grown))


def check_system(where: str, shape: tuple[int, int], b: Any) -> tuple[Any, _units.Unit]:
    if shape[0] != shape[1]:
        raise ShapeError(f"{where}: the matrix has shape {shape}, but must be square.")
    rhs, unit = split_array(b)
    check_shape(where, "b", rhs, (shape[0],), (shape[0], None))
    return rhs, unit


def solve(matrix: "CSR", b: Any, tol: float, ordering: int) -> Any:
    from jax.experimental.sparse.linalg import spsolve

    rhs, rhs_unit = check_system("solve", matrix.shape, b)
    values, unit = _units.split(matrix._values(expand=True))
    dtype = jnp.result_type(values, rhs, np.float32)
    values, rhs = values.astype(dtype), rhs.astype(dtype)
    # The solvers need sorted rows, and no repeats: those can be merged only if they are known.
    rows, cols = matrix._coordinates()
    if is_traced(rows, cols):
        order = jnp.lexsort((cols, rows))
        values, cols, indptr = values[order], cols[order], matrix.indptr
    else:
        size = max(matrix.shape[0], 1)
        cells, merged = np.unique(rows.astype(np.int64) * size + cols, return_inverse=True)
        values = jnp.zeros(len(cells), dtype).at[merged].add(values)
        cols, (indptr, _) = cells % size, reorder.sort_by_key(cells // size, matrix.shape[0])
    system = (values, jnp.asarray(cols, np.int32), jnp.asarray(indptr, np.int32))
    if rhs.ndim == 1:
        x = spsolve(*system, rhs, tol, ordering)
    else:
        x = jax.lax.map(lambda column: spsolve(*system, column, tol, ordering), rhs.T).T
    return _units.attach(x, rhs_unit, None if unit is None else unit**-1)
