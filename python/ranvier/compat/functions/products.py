"""Products on raw arrays.

In every function, `shape` is that of the matrix W, (m, n), and W is never transposed in it:

    transpose=False    W x      (n,) -> (m,)      `*mm`: (n, batch) -> (m, batch)
    transpose=True     W^T x    (m,) -> (n,)      `*mm`: (m, batch) -> (n, batch)

`binary_*` functions read their operand as events: any value but zero counts as 1. With
`weighted=True` they use its values, and skip its zeros. Event products follow the spikes when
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
from ranvier._runtime.arguments import Backend, Shape, check_shape, matrix_shape, split_array
from ranvier._runtime.errors import ShapeError


def _events(x: Any, weighted: bool = False) -> Operand:
    if weighted:
        return Operand(unwrap(x), Reading.NONZERO)
    return as_operand(x, Reading.EVENTS, batch_last=True)


def _values(x: Any) -> Operand:
    return as_operand(x, Reading.VALUES, batch_last=True)


def _product(
    where: str, conn: Connectivity, data: Any, x: Operand, transpose: bool, backend: Backend
) -> Any:
    ranks = (2,) if "mm" in where else (1,)
    return checked.product(
        where,
        Wiring(conn),
        data,
        x,
        on_rows=bool(transpose),
        batch_last=True,
        ranks=ranks,
        backend=backend,
    )


def _csr(where: str, data: Any, indices: Any, indptr: Any, shape: Shape, *rest: Any) -> Any:
    return _product(
        where,
        structure.compressed(where, indices, indptr, *matrix_shape(where, shape)),
        data,
        *rest,
    )


def _fcn(where: str, data: Any, indices: Any, shape: Shape, *rest: Any) -> Any:
    return _product(
        where, structure.fixed(where, indices, *matrix_shape(where, shape)), data, *rest
    )


def _coo(where: str, data: Any, row: Any, col: Any, shape: Shape, *rest: Any) -> Any:
    return _product(
        where, structure.coordinate(where, row, col, *matrix_shape(where, shape)), data, *rest
    )


def _dense(where: str, weights: Any, *rest: Any) -> Any:
    wiring, data = checked.dense(where, weights)
    return _product(where, wiring.conn, data, *rest)


def _indexed(
    where: str, data: Any, indices: Any, indptr: Any, perm: Any, shape: Shape, *rest: Any
) -> Any:
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape))
    weights, _ = split_array(data)
    if weights.size != 1:
        check_shape(where, "data", weights, (None,))
        places = structure.index_array(where, "perm", perm, weights.size)
        check_shape(where, "perm", places, (conn.entries,))
        if weights.size == 0 < conn.entries:
            raise ShapeError(f"{where}: data is empty, but there are {conn.entries} entries.")
        conn = dataclasses.replace(conn, permutation=places, places=weights.size)
    return _product(where, conn, data, *rest)


def csrmv(
    data: Any,
    indices: Any,
    indptr: Any,
    v: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A CSR matrix times a vector of values."""
    return _csr("csrmv", data, indices, indptr, shape, _values(v), transpose, backend)


def binary_csrmv(
    data: Any,
    indices: Any,
    indptr: Any,
    v: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
    weighted: bool = False,
    max_row_nnz: int | None = None,
    workspace: Any = None,
) -> Any:
    """A CSR matrix times a vector of events."""
    x = _events(v, weighted)
    return _csr("binary_csrmv", data, indices, indptr, shape, x, transpose, backend)


def binary_csrmv_indexed(
    data: Any,
    indices: Any,
    indptr: Any,
    perm: Any,
    v: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
    weighted: bool = False,
    max_row_nnz: int | None = None,
    workspace: Any = None,
) -> Any:
    """As `binary_csrmv`, where entry p has the weight `data[perm[p]]`."""
    x = _events(v, weighted)
    return _indexed(
        "binary_csrmv_indexed", data, indices, indptr, perm, shape, x, transpose, backend
    )


def csrmm(
    data: Any,
    indices: Any,
    indptr: Any,
    B: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A CSR matrix times a batch of values."""
    return _csr("csrmm", data, indices, indptr, shape, _values(B), transpose, backend)


def binary_csrmm(
    data: Any,
    indices: Any,
    indptr: Any,
    B: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
    weighted: bool = False,
    max_row_nnz: int | None = None,
    workspace: Any = None,
) -> Any:
    """A CSR matrix times a batch of events."""
    x = _events(B, weighted)
    return _csr("binary_csrmm", data, indices, indptr, shape, x, transpose, backend)


def binary_csrmm_indexed(
    data: Any,
    indices: Any,
    indptr: Any,
    perm: Any,
    B: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
    weighted: bool = False,
    max_row_nnz: int | None = None,
    workspace: Any = None,
) -> Any:
    """As `binary_csrmm`, where entry p has the weight `data[perm[p]]`."""
    x = _events(B, weighted)
    return _indexed(
        "binary_csrmm_indexed", data, indices, indptr, perm, shape, x, transpose, backend
    )


def fcnmv(
    weights: Any,
    indices: Any,
    vector: Any,
    *,
    shape: Shape,
    transpose: bool,
    backend: Backend = None,
) -> Any:
    """An (m, k) fixed-number matrix times a vector of values, or of any event wrapper."""
    return _fcn("fcnmv", weights, indices, shape, _values(vector), transpose, backend)


def binary_fcnmv(
    weights: Any,
    indices: Any,
    spikes: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
    weighted: bool = False,
) -> Any:
    """An (m, k) fixed-number matrix times a vector of events."""
    x = _events(spikes, weighted)
    return _fcn("binary_fcnmv", weights, indices, shape, x, transpose, backend)


def bitpack_binary_fcnmv(
    weights: Any,
    indices: Any,
    packed: Any,
    spikes: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """As `binary_fcnmv`, of `packed = bitpack(spikes, 0)`. `spikes` gets the gradient."""
    x = listed(spikes, packed, None, None, 0)
    return _fcn("bitpack_binary_fcnmv", weights, indices, shape, x, transpose, backend)


def compact_binary_fcnmv(
    weights: Any,
    indices: Any,
    packed: Any,
    active_ids: Any,
    n_active: Any,
    spikes: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """As `bitpack_binary_fcnmv`, with the list of a `CompactBinary`."""
    x = listed(spikes, packed, active_ids, n_active, 0)
    return _fcn("compact_binary_fcnmv", weights, indices, shape, x, transpose, backend)


def fcnmm(
    weights: Any,
    indices: Any,
    matrix: Any,
    *,
    shape: Shape,
    transpose: bool,
    backend: Backend = None,
) -> Any:
    """An (m, k) fixed-number matrix times a batch of values, or of any event wrapper."""
    return _fcn("fcnmm", weights, indices, shape, _values(matrix), transpose, backend)


def binary_fcnmm(
    weights: Any,
    indices: Any,
    matrix: Any,
    *,
    shape: Shape,
    transpose: bool,
    backend: Backend = None,
    weighted: bool = False,
) -> Any:
    """An (m, k) fixed-number matrix times a batch of events."""
    x = _events(matrix, weighted)
    return _fcn("binary_fcnmm", weights, indices, shape, x, transpose, backend)


def bitpack_binary_fcnmm(
    weights: Any,
    indices: Any,
    packed: Any,
    matrix: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    pack_axis: int = 1,
    backend: Backend = None,
) -> Any:
    """As `binary_fcnmm`, of `packed = bitpack(matrix, pack_axis)`. `matrix` gets the gradient."""
    x = listed(matrix, packed, None, None, pack_axis)
    return _fcn("bitpack_binary_fcnmm", weights, indices, shape, x, transpose, backend)


def compact_binary_fcnmm(
    weights: Any,
    indices: Any,
    packed: Any,
    active_ids: Any,
    n_active: Any,
    matrix: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    pack_axis: int = 1,
    backend: Backend = None,
) -> Any:
    """As `bitpack_binary_fcnmm`, with the list of a `CompactBinary`."""
    x = listed(matrix, packed, active_ids, n_active, pack_axis)
    return _fcn("compact_binary_fcnmm", weights, indices, shape, x, transpose, backend)


def coomv(
    data: Any,
    row: Any,
    col: Any,
    vector: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A COO matrix times a vector of values."""
    return _coo("coomv", data, row, col, shape, _values(vector), transpose, backend)


def binary_coomv(
    data: Any,
    row: Any,
    col: Any,
    v: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A COO matrix times a vector of events."""
    return _coo("binary_coomv", data, row, col, shape, _events(v), transpose, backend)


def coomm(
    data: Any,
    row: Any,
    col: Any,
    B: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A COO matrix times a batch of values."""
    return _coo("coomm", data, row, col, shape, _values(B), transpose, backend)


def binary_coomm(
    data: Any,
    row: Any,
    col: Any,
    B: Any,
    *,
    shape: Shape,
    transpose: bool = False,
    backend: Backend = None,
) -> Any:
    """A COO matrix times a batch of events."""
    return _coo("binary_coomm", data, row, col, shape, _events(B), transpose, backend)


def binary_densemv(
    weights: Any, spikes: Any, *, transpose: bool, backend: Backend = None, weighted: bool = False
) -> Any:
    """A dense matrix times a vector of events."""
    return _dense("binary_densemv", weights, _events(spikes, weighted), transpose, backend)


def binary_densemm(
    weights: Any, spikes: Any, *, transpose: bool, backend: Backend = None, weighted: bool = False
) -> Any:
    """A dense matrix times a batch of events."""
    return _dense("binary_densemm", weights, _events(spikes, weighted), transpose, backend)
