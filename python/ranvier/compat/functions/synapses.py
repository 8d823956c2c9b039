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
from ranvier.compat.functions.publish import publish

__all__ = [
    "cscmm_dt2t",
    "cscmv_dt2t",
    "csr_slice_rows",
    "csrmm_dt2t",
    "csrmv_dt2t",
    "csrmv_yw2y",
    "fcnmm_dt2t",
    "fcnmv_dt2t",
]


def _compressed(where: str, *arrays: Any, shape: Shape, transpose: bool, backend: Backend) -> Any:
    y, w, indices, indptr = arrays
    flipped = where.startswith("csc")
    sides = matrix_shape(where, shape)[:: -1 if flipped else 1]
    conn = structure.compressed(where, indices, indptr, *sides)
    ranks = (2,) if "mm" in where else (1,)
    return checked.scale_entries(where, conn, y, w, bool(transpose) == flipped, backend, ranks)


def _fixed(where: str, *arrays: Any, shape: Shape, transpose: bool, backend: Backend) -> Any:
    w, indices, y = arrays
    conn = structure.fixed(where, indices, *matrix_shape(where, shape))
    ranks = (2,) if "mm" in where else (1,)
    return checked.scale_entries(where, conn, y, w, not transpose, backend, ranks)


_COMPRESSED = "y, w, indices, indptr, *, shape, transpose=False, backend=None"
_FIXED = "weights, indices, y, *, shape, transpose, backend=None"

csrmv_dt2t = publish(_compressed, f"csrmv_dt2t({_COMPRESSED})", "`dt2t` of a vector, in CSR order.")
csrmm_dt2t = publish(_compressed, f"csrmm_dt2t({_COMPRESSED})", "`dt2t` of a batch, in CSR order.")
cscmv_dt2t = publish(_compressed, f"cscmv_dt2t({_COMPRESSED})", "`dt2t` of a vector, in CSC order.")
cscmm_dt2t = publish(_compressed, f"cscmm_dt2t({_COMPRESSED})", "`dt2t` of a batch, in CSC order.")
csrmv_yw2y = publish(_compressed, f"csrmv_yw2y({_COMPRESSED})", "The former name of `csrmv_dt2t`.")
fcnmv_dt2t = publish(_fixed, f"fcnmv_dt2t({_FIXED})", "`dt2t` of a vector: (m, k).")
fcnmm_dt2t = publish(_fixed, f"fcnmm_dt2t({_FIXED})", "`dt2t` of a batch: (batch, m, k).")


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
