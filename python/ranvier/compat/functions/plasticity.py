"""Plasticity on raw arrays.

On *pre*, each synapse (i, j) of a spiking i gains `post_trace[j]`. On *post*, each synapse of a
spiking j gains `pre_trace[i]`. Then all weights, touched or not, are clipped to [w_min, w_max];
None is unbounded. The result is the new weights, in the order and unit of the old. Inside `scan`
they are updated in place. `shape` is (presynaptic, postsynaptic) neurons.
"""

import dataclasses
from typing import Any

from ranvier._matrices.events.arrays import as_operand, unwrap
from ranvier._product import checked, structure
from ranvier._product.spec import Connectivity, Reading
from ranvier._product.wiring import Wiring
from ranvier._runtime.arguments import Backend, Shape, check_shape, matrix_shape


def _update(
    where: str,
    conn: Connectivity,
    on_rows: bool,
    weight: Any,
    spikes: Any,
    trace: Any,
    limits: tuple[Any, Any],
    backend: Backend,
) -> Any:
    x = as_operand(spikes, Reading.EVENTS)
    return checked.update(
        where, Wiring(conn), weight, x, trace, limits, on_rows=on_rows, backend=backend
    )


def update_dense_on_binary_pre(
    weight: Any,
    pre_spike: Any,
    post_trace: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    backend: Backend = None,
) -> Any:
    """Plasticity on pre, of a dense matrix."""
    where = "update_dense_on_binary_pre"
    wiring, weight = checked.dense(where, weight)
    return _update(where, wiring.conn, True, weight, pre_spike, post_trace, (w_min, w_max), backend)


def update_dense_on_binary_post(
    weight: Any,
    pre_trace: Any,
    post_spike: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    backend: Backend = None,
) -> Any:
    """Plasticity on post, of a dense matrix."""
    where = "update_dense_on_binary_post"
    wiring, weight = checked.dense(where, weight)
    return _update(
        where, wiring.conn, False, weight, post_spike, pre_trace, (w_min, w_max), backend
    )


def update_csr_on_binary_pre(
    weight: Any,
    indices: Any,
    indptr: Any,
    pre_spike: Any,
    post_trace: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on pre, of a CSR matrix."""
    where = "update_csr_on_binary_pre"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape))
    return _update(where, conn, True, weight, pre_spike, post_trace, (w_min, w_max), backend)


def update_csr_on_binary_post(
    weight: Any,
    indices: Any,
    indptr: Any,
    weight_indices: Any,
    pre_trace: Any,
    post_spike: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on post, of weights in CSR order.

    `indptr`, `indices` and `weight_indices` are the three results of `csr_to_csc_index`.
    """
    where = "update_csr_on_binary_post"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape)[::-1])
    places = structure.index_array(where, "weight_indices", weight_indices, conn.entries)
    check_shape(where, "weight_indices", places, (conn.entries,))
    structure.check_distinct(where, "weight_indices", places)
    conn = dataclasses.replace(conn, permutation=places, distinct=True)
    return _update(where, conn, True, weight, post_spike, pre_trace, (w_min, w_max), backend)


def update_csc_on_binary_pre(
    weight: Any,
    indices: Any,
    indptr: Any,
    pre_spike: Any,
    post_trace: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on pre, of a CSC matrix."""
    where = "update_csc_on_binary_pre"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape)[::-1])
    return _update(where, conn, False, weight, pre_spike, post_trace, (w_min, w_max), backend)


def update_csc_on_binary_post(
    weight: Any,
    indices: Any,
    indptr: Any,
    pre_trace: Any,
    post_spike: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on post, of a CSC matrix."""
    where = "update_csc_on_binary_post"
    conn = structure.compressed(where, indices, indptr, *matrix_shape(where, shape)[::-1])
    return _update(where, conn, True, weight, post_spike, pre_trace, (w_min, w_max), backend)


def update_fixed_post_conn_on_binary_pre(
    data: Any,
    indices: Any,
    pre_spike: Any,
    post_trace: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on pre, of the (m, k) arrays of a FixedNumPerPre."""
    where = "update_fixed_post_conn_on_binary_pre"
    conn = structure.fixed(where, indices, *matrix_shape(where, shape))
    return _update(where, conn, True, data, pre_spike, post_trace, (w_min, w_max), backend)


def update_fixed_pre_conn_on_binary_post(
    data: Any,
    indices: Any,
    pre_trace: Any,
    post_spike: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    shape: Shape,
    backend: Backend = None,
) -> Any:
    """Plasticity on post, of the (n, k) arrays of a FixedNumPerPost."""
    where = "update_fixed_pre_conn_on_binary_post"
    conn = structure.fixed(where, indices, *matrix_shape(where, shape)[::-1])
    return _update(where, conn, True, data, post_spike, pre_trace, (w_min, w_max), backend)


def _lengths(where: str, by_pre: Any, by_post: Any) -> Shape:
    return matrix_shape(where, unwrap(by_pre).shape + unwrap(by_post).shape)


def update_coo_on_binary_pre(
    weight: Any,
    pre_ids: Any,
    post_ids: Any,
    pre_spike: Any,
    post_trace: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    backend: Backend = None,
) -> Any:
    """Plasticity on pre, of a COO matrix whose shape is that of the spikes and the trace."""
    where = "update_coo_on_binary_pre"
    conn = structure.coordinate(where, pre_ids, post_ids, *_lengths(where, pre_spike, post_trace))
    return _update(where, conn, True, weight, pre_spike, post_trace, (w_min, w_max), backend)


def update_coo_on_binary_post(
    weight: Any,
    pre_ids: Any,
    post_ids: Any,
    pre_trace: Any,
    post_spike: Any,
    w_min: Any = None,
    w_max: Any = None,
    *,
    backend: Backend = None,
) -> Any:
    """Plasticity on post, of a COO matrix whose shape is that of the spikes and the trace."""
    where = "update_coo_on_binary_post"
    conn = structure.coordinate(where, pre_ids, post_ids, *_lengths(where, pre_trace, post_spike))
    return _update(where, conn, False, weight, post_spike, pre_trace, (w_min, w_max), backend)
