"""Results with one element per synapse, and dense rows.

`dt2t` is `w[p] * y[row of p]`, or `y[column of p]` if `transpose`; rows and columns are those of
the (m, n) matrix. In the `*mm` functions the batch comes first, on `y`, on the result, and
optionally on `w`. Units multiply.
"""

from typing import Any

import numpy as np

from ranvier._product import checked, structure
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import Backend, Shape, is_traced, matrix_shape


def _compressed(
    where: str,
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    shape: Shape,
    transpose: bool,
    backend: Backend,
) -> Any:
    flipped = where.startswith("csc")
    conn = structure.compressed(
        where, indices, indptr, *matrix_shape(where, shape)[:: -1 if flipped else 1]
    )
    ranks = (2,) if "mm" in where else (1,)
    return checked.scale_entries(where, conn, y, w, bool(transpose) == flipped, backend, ranks)


def _fixed(
    where: str, w: Any, indices: Any, y: Any, shape: Shape, transpose: bool, backend: Backend
) -> Any:
    conn = structure.fixed(where, indices, *matrix_shape(where, shape))
    return checked.scale_entries(
        where, conn, y, w, not transpose, backend, (2,) if "mm" in where else (1,)
    )


def csrmv_dt2t(
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """`dt2t` of a vector, in CSR order."""
    return _compressed("csrmv_dt2t", y, w, indices, indptr, shape, transpose, backend)


def csrmm_dt2t(
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """`dt2t` of a batch, in CSR order."""
    return _compressed("csrmm_dt2t", y, w, indices, indptr, shape, transpose, backend)


def cscmv_dt2t(
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """`dt2t` of a vector, in CSC order."""
    return _compressed("cscmv_dt2t", y, w, indices, indptr, shape, transpose, backend)


def cscmm_dt2t(
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """`dt2t` of a batch, in CSC order."""
    return _compressed("cscmm_dt2t", y, w, indices, indptr, shape, transpose, backend)


def csrmv_yw2y(
    y: Any,
    w: Any,
    indices: Any,
    indptr: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """The former name of `csrmv_dt2t`."""
    return _compressed("csrmv_yw2y", y, w, indices, indptr, shape, transpose, backend)


def fcnmv_dt2t(
    weights: Any, indices: Any, y: Any, *, shape: Shape, transpose: bool, backend: Backend = None
) -> Any:
    """`dt2t` of a vector: (m, k)."""
    return _fixed("fcnmv_dt2t", weights, indices, y, shape, transpose, backend)


def fcnmm_dt2t(
    weights: Any, indices: Any, y: Any, *, shape: Shape, transpose: bool, backend: Backend = None
) -> Any:
    """`dt2t` of a batch: (batch, m, k)."""
    return _fixed("fcnmm_dt2t", weights, indices, y, shape, transpose, backend)


def csr_slice_rows(
    data: Any, indices: Any, indptr: Any, row_indices: Any, *, shape: Shape, backend: Backend = None
) -> Any:
    """Dense rows, (r, n), or (n,) for one index. A negative or too large index gives zeros."""
    where = "csr_slice_rows"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape))
    rows = structure.integers(where, "row_indices", row_indices)
    if not is_traced(rows):
        # Before narrowing could bring an index back into range.
        rows = np.asarray(rows)
        rows = np.where((rows >= 0) & (rows < conn.rows), rows.astype(np.int64), -1)
    selector = checked.row_selector(rows.ravel(), conn.rows)
    dense = checked.product(
        where, Wiring(conn), data, selector, on_rows=True, batch_last=False, backend=backend
    )
    return units.linear(lambda plain: plain.reshape(*rows.shape, conn.cols), dense)
