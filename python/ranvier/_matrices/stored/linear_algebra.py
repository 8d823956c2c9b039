"""Diagonals and linear systems of compressed matrices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.stored.matrix import StoredMatrix
from ranvier._product import reorder
from ranvier._runtime import placement, units
from ranvier._runtime.arguments import as_array, check_real, check_shape, is_traced, split_array
from ranvier._runtime.errors import ShapeError


def diagonal_of(where: str, other: Any, shape: tuple[int, int], unit: units.Unit) -> Any:
    """The argument of `diag_add`, in the matrix's unit."""
    units.check_dimension(f"{where}: the diagonal needs the matrix's unit.", other, unit)
    diagonal = as_array(units.in_unit(other, unit))
    check_shape(where, "the diagonal", diagonal, (min(shape),))
    return diagonal


def diag_add(matrix: StoredMatrix, other: Any) -> Any:
    conn = matrix._conn
    values, unit = units.split(matrix._values(expand=True))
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
        return matrix._replace(data=units.restore(values, unit))
    if matrix._columns:
        raise ValueError(
            f"diag_add would create entries without a value in {list(matrix._columns)}. "
            "Remove those columns first, as in with_columns(name=None)."
        )
    rows, cols = xp.concatenate([rows, missing]), xp.concatenate([cols, missing])
    # Sorting by column first leaves each row sorted.
    _, by_col = reorder.sort_by_key(cols, conn.cols)
    grown = reorder.compress(rows[by_col], cols[by_col], conn.rows, conn.cols)
    data = units.restore(values[by_col][grown.permutation], unit)
    return matrix._as(type(matrix), data, reorder.in_own_order(grown), matrix._columns)


def check_system(where: str, shape: tuple[int, int], b: Any) -> tuple[Any, units.Unit]:
    if shape[0] != shape[1]:
        raise ShapeError(f"{where}: the matrix has shape {shape}, but must be square.")
    rhs, unit = split_array(b)
    check_shape(where, "b", rhs, (shape[0],), (shape[0], None))
    return rhs, unit


def solve(matrix: StoredMatrix, b: Any) -> Any:
    """By SciPy's SuperLU, on the host. Derivatives come from the product and further solves."""
    rhs, rhs_unit = check_system("solve", matrix.shape, b)
    values, unit = units.split(matrix._values(expand=True))
    check_real("solve", "data", values)
    check_real("solve", "b", rhs)
    dtype = np.float64 if np.float64 in (values.dtype, rhs.dtype) else np.float32
    plain = matrix._replace(data=values.astype(dtype), _is_static=False)
    # Inside shard_map, a linear solve needs all that it reads to vary alike.
    leaves, tree = jax.tree.flatten((plain, matrix._coordinates(), rhs.astype(dtype)))
    plain, coordinates, rhs = jax.tree.unflatten(tree, placement.vary(leaves, leaves))

    def solver(transposed: bool) -> Callable[[Any, Any], Any]:
        def on_host(data: Any, rows: Any, cols: Any, right: Any) -> np.ndarray:
            import scipy.sparse.linalg

            ends = (
                (np.array(cols), np.array(rows)) if transposed else (np.array(rows), np.array(cols))
            )
            system = scipy.sparse.csc_array((np.array(data), ends), shape=matrix.shape)
            return scipy.sparse.linalg.spsolve(system, np.array(right)).reshape(right.shape)

        def call(_: Any, right: Any) -> Any:
            result, arrays = jax.ShapeDtypeStruct(right.shape, dtype), (plain.data, *coordinates)
            x = jax.pure_callback(on_host, result, *arrays, right, vmap_method="sequential")
            return placement.vary([x], [right])[0]

        return call

    x = jax.lax.custom_linear_solve(plain.__matmul__, rhs, solver(False), solver(True))
    return units.attach(x, rhs_unit, None if unit is None else unit**-1)
