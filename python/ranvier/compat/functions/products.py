"""Products on raw arrays.

In every function, `shape` is that of the matrix W, (m, n), and W is never transposed in it:

    transpose=False    W x      (n,) -> (m,)      `*mm`: (n, batch) -> (m, batch)
    transpose=True     W^T x    (m,) -> (n,)      `*mm`: (m, batch) -> (n, batch)

`binary_*` functions read their operand as events: any value but zero counts as 1. With
`weighted=True` they use its values, and skip its zeros. The cost follows the spikes when
`transpose` is True. There is one weight per entry, or one for all. `backend="jax_raw"` runs plain
JAX. `workspace` and `max_row_nnz` are accepted, and never needed.
"""

import dataclasses
from typing import Any

from ranvier._matrices.events.arrays import as_operand, unwrap
from ranvier._matrices.events.packed import listed
from ranvier._product import checked, structure
from ranvier._product.spec import Connectivity, Operand, Reading
from ranvier._product.wiring import Wiring
from ranvier._runtime.arguments import Backend, check_shape, matrix_shape, split_array
from ranvier._runtime.errors import ShapeError
from ranvier.compat.functions.publish import publish

__all__ = [
    "binary_coomm",
    "binary_coomv",
    "binary_csrmm",
    "binary_csrmm_indexed",
    "binary_csrmv",
    "binary_csrmv_indexed",
    "binary_densemm",
    "binary_densemv",
    "binary_fcnmm",
    "binary_fcnmv",
    "bitpack_binary_fcnmm",
    "bitpack_binary_fcnmv",
    "compact_binary_fcnmm",
    "compact_binary_fcnmv",
    "coomm",
    "coomv",
    "csrmm",
    "csrmv",
    "fcnmm",
    "fcnmv",
]


def _product(
    where: str,
    conn: Connectivity,
    data: Any,
    x: Any,
    *,
    transpose: bool,
    backend: Backend,
    weighted: bool = False,
    **_unneeded: Any,
) -> Any:
    """The function's name says whether `x` holds events, and whether it is a batch."""
    if weighted:
        x = Operand(unwrap(x), Reading.NONZERO)
    elif not isinstance(x, Operand):
        x = as_operand(x, Reading.EVENTS if "binary" in where else Reading.VALUES, batch_last=True)
    return checked.product(
        where,
        Wiring(conn),
        data,
        x,
        on_rows=bool(transpose),
        batch_last=True,
        ranks=(2,) if "mm" in where else (1,),
        backend=backend,
    )


def _csr(where: str, data: Any, indices: Any, indptr: Any, x: Any, **options: Any) -> Any:
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, options["shape"]))
    return _product(where, conn, data, x, **options)


def _indexed(
    where: str, data: Any, indices: Any, indptr: Any, perm: Any, x: Any, **options: Any
) -> Any:
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, options["shape"]))
    weights, _ = split_array(data)
    if weights.size != 1:
        check_shape(where, "data", weights, (None,))
        places = structure.index_array(where, "perm", perm, weights.size)
        check_shape(where, "perm", places, (conn.entries,))
        if weights.size == 0 < conn.entries:
            raise ShapeError(f"{where}: data is empty, but there are {conn.entries} entries.")
        conn = dataclasses.replace(conn, permutation=places, places=weights.size)
    return _product(where, conn, data, x, **options)


def _fcn(where: str, weights: Any, indices: Any, x: Any, **options: Any) -> Any:
    conn = structure.fixed(where, indices, *matrix_shape(where, options["shape"]))
    return _product(where, conn, weights, x, **options)


def _packed(where: str, *arrays: Any, pack_axis: int = 0, **options: Any) -> Any:
    weights, indices, packed, *active, x = arrays
    ids, count = active or (None, None)
    return _fcn(where, weights, indices, listed(x, packed, ids, count, pack_axis), **options)


def _coo(where: str, data: Any, row: Any, col: Any, x: Any, **options: Any) -> Any:
    conn = structure.coordinate(where, row, col, *matrix_shape(where, options["shape"]))
    return _product(where, conn, data, x, **options)


def _dense(where: str, weights: Any, x: Any, **options: Any) -> Any:
    wiring, data = checked.dense(where, weights)
    return _product(where, wiring.conn, data, x, **options)


_KEYWORDS = "*, shape, transpose=False, backend=None"
_CSR_EVENTS = f"{_KEYWORDS}, weighted=False, max_row_nnz=None, workspace=None"
_PACKED_BATCH = "*, shape, transpose=False, pack_axis=1, backend=None"
_LIST = "packed, active_ids, n_active"

csrmv = publish(
    _csr, f"csrmv(data, indices, indptr, v, {_KEYWORDS})", "A CSR matrix times a vector of values."
)
csrmm = publish(
    _csr, f"csrmm(data, indices, indptr, B, {_KEYWORDS})", "A CSR matrix times a batch of values."
)
binary_csrmv = publish(
    _csr,
    f"binary_csrmv(data, indices, indptr, v, {_CSR_EVENTS})",
    "A CSR matrix times a vector of events.",
)
binary_csrmm = publish(
    _csr,
    f"binary_csrmm(data, indices, indptr, B, {_CSR_EVENTS})",
    "A CSR matrix times a batch of events.",
)
binary_csrmv_indexed = publish(
    _indexed,
    f"binary_csrmv_indexed(data, indices, indptr, perm, v, {_CSR_EVENTS})",
    "As `binary_csrmv`, where entry p has the weight `data[perm[p]]`.",
)
binary_csrmm_indexed = publish(
    _indexed,
    f"binary_csrmm_indexed(data, indices, indptr, perm, B, {_CSR_EVENTS})",
    "As `binary_csrmm`, where entry p has the weight `data[perm[p]]`.",
)

fcnmv = publish(
    _fcn,
    "fcnmv(weights, indices, vector, *, shape, transpose, backend=None)",
    "An (m, k) fixed-number matrix times a vector of values, or of any event wrapper.",
)
fcnmm = publish(
    _fcn,
    "fcnmm(weights, indices, matrix, *, shape, transpose, backend=None)",
    "An (m, k) fixed-number matrix times a batch of values, or of any event wrapper.",
)
binary_fcnmv = publish(
    _fcn,
    f"binary_fcnmv(weights, indices, spikes, {_KEYWORDS}, weighted=False)",
    "An (m, k) fixed-number matrix times a vector of events.",
)
binary_fcnmm = publish(
    _fcn,
    "binary_fcnmm(weights, indices, matrix, *, shape, transpose, backend=None, weighted=False)",
    "An (m, k) fixed-number matrix times a batch of events.",
)
bitpack_binary_fcnmv = publish(
    _packed,
    f"bitpack_binary_fcnmv(weights, indices, packed, spikes, {_KEYWORDS})",
    "As `binary_fcnmv`, of `packed = bitpack(spikes, 0)`. `spikes` gets the gradient.",
)
bitpack_binary_fcnmm = publish(
    _packed,
    f"bitpack_binary_fcnmm(weights, indices, packed, matrix, {_PACKED_BATCH})",
    "As `binary_fcnmm`, of `packed = bitpack(matrix, pack_axis)`. `matrix` gets the gradient.",
)
compact_binary_fcnmv = publish(
    _packed,
    f"compact_binary_fcnmv(weights, indices, {_LIST}, spikes, {_KEYWORDS})",
    "As `bitpack_binary_fcnmv`, with the list of a `CompactBinary`.",
)
compact_binary_fcnmm = publish(
    _packed,
    f"compact_binary_fcnmm(weights, indices, {_LIST}, matrix, {_PACKED_BATCH})",
    "As `bitpack_binary_fcnmm`, with the list of a `CompactBinary`.",
)

coomv = publish(
    _coo, f"coomv(data, row, col, vector, {_KEYWORDS})", "A COO matrix times a vector of values."
)
coomm = publish(
    _coo, f"coomm(data, row, col, B, {_KEYWORDS})", "A COO matrix times a batch of values."
)
binary_coomv = publish(
    _coo, f"binary_coomv(data, row, col, v, {_KEYWORDS})", "A COO matrix times a vector of events."
)
binary_coomm = publish(
    _coo, f"binary_coomm(data, row, col, B, {_KEYWORDS})", "A COO matrix times a batch of events."
)

binary_densemv = publish(
    _dense,
    "binary_densemv(weights, spikes, *, transpose, backend=None, weighted=False)",
    "A dense matrix times a vector of events.",
)
binary_densemm = publish(
    _dense,
    "binary_densemm(weights, spikes, *, transpose, backend=None, weighted=False)",
    "A dense matrix times a batch of events.",
)
