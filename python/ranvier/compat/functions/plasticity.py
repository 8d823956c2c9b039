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
from ranvier.compat.functions.publish import publish

__all__ = [
    "update_coo_on_binary_post",
    "update_coo_on_binary_pre",
    "update_csc_on_binary_post",
    "update_csc_on_binary_pre",
    "update_csr_on_binary_post",
    "update_csr_on_binary_pre",
    "update_dense_on_binary_post",
    "update_dense_on_binary_pre",
    "update_fixed_post_conn_on_binary_pre",
    "update_fixed_pre_conn_on_binary_post",
]


def _update(
    where: str, conn: Connectivity, weight: Any, *signals: Any, rows_are_pre: bool, backend: Backend
) -> Any:
    """`signals` are those of pre and post, then the bounds. The name says which side spikes."""
    by_pre, by_post, w_min, w_max = signals
    on_pre = where.endswith("_pre")
    spikes, trace = (by_pre, by_post) if on_pre else (by_post, by_pre)
    x, limits, on_rows = as_operand(spikes, Reading.EVENTS), (w_min, w_max), on_pre == rows_are_pre
    return checked.update(
        where, Wiring(conn), weight, x, trace, limits, on_rows=on_rows, backend=backend
    )


def _sides(where: str, shape: Shape, rows_are_pre: bool) -> tuple[int, ...]:
    return matrix_shape(where, shape)[:: 1 if rows_are_pre else -1]


def _dense(where: str, weight: Any, *signals: Any, backend: Backend) -> Any:
    wiring, weight = checked.dense(where, weight)
    return _update(where, wiring.conn, weight, *signals, rows_are_pre=True, backend=backend)


def _compressed(where: str, *arrays: Any, shape: Shape, backend: Backend) -> Any:
    weight, indices, indptr, *signals = arrays
    is_csr = "csr" in where
    conn = structure.compressed(where, indices, indptr, *_sides(where, shape, is_csr))
    return _update(where, conn, weight, *signals, rows_are_pre=is_csr, backend=backend)


def _reversed(where: str, *arrays: Any, shape: Shape, backend: Backend) -> Any:
    weight, indices, indptr, weight_indices, *signals = arrays
    conn = structure.compressed(where, indices, indptr, *_sides(where, shape, False))
    places = structure.index_array(where, "weight_indices", weight_indices, conn.entries)
    check_shape(where, "weight_indices", places, (conn.entries,))
    structure.check_distinct(where, "weight_indices", places)
    conn = dataclasses.replace(conn, permutation=places, distinct=True)
    return _update(where, conn, weight, *signals, rows_are_pre=False, backend=backend)


def _fixed(where: str, *arrays: Any, shape: Shape, backend: Backend) -> Any:
    data, indices, *signals = arrays
    per_pre = where.endswith("_pre")
    conn = structure.fixed(where, indices, *_sides(where, shape, per_pre))
    return _update(where, conn, data, *signals, rows_are_pre=per_pre, backend=backend)


def _coo(where: str, *arrays: Any, backend: Backend) -> Any:
    weight, pre_ids, post_ids, *signals = arrays
    shape = matrix_shape(where, unwrap(signals[0]).shape + unwrap(signals[1]).shape)
    conn = structure.coordinate(where, pre_ids, post_ids, *shape)
    return _update(where, conn, weight, *signals, rows_are_pre=True, backend=backend)


_PRE = "pre_spike, post_trace, w_min=None, w_max=None"
_POST = "pre_trace, post_spike, w_min=None, w_max=None"
_KEYWORDS = "*, shape, backend=None"

update_dense_on_binary_pre = publish(
    _dense,
    f"update_dense_on_binary_pre(weight, {_PRE}, *, backend=None)",
    "Plasticity on pre, of a dense matrix.",
)
update_dense_on_binary_post = publish(
    _dense,
    f"update_dense_on_binary_post(weight, {_POST}, *, backend=None)",
    "Plasticity on post, of a dense matrix.",
)
update_csr_on_binary_pre = publish(
    _compressed,
    f"update_csr_on_binary_pre(weight, indices, indptr, {_PRE}, {_KEYWORDS})",
    "Plasticity on pre, of a CSR matrix.",
)
update_csr_on_binary_post = publish(
    _reversed,
    f"update_csr_on_binary_post(weight, indices, indptr, weight_indices, {_POST}, {_KEYWORDS})",
    "Plasticity on post, of weights in CSR order.\n\n"
    "`indptr`, `indices` and `weight_indices` are the three results of `csr_to_csc_index`.",
)
update_csc_on_binary_pre = publish(
    _compressed,
    f"update_csc_on_binary_pre(weight, indices, indptr, {_PRE}, {_KEYWORDS})",
    "Plasticity on pre, of a CSC matrix.",
)
update_csc_on_binary_post = publish(
    _compressed,
    f"update_csc_on_binary_post(weight, indices, indptr, {_POST}, {_KEYWORDS})",
    "Plasticity on post, of a CSC matrix.",
)
update_fixed_post_conn_on_binary_pre = publish(
    _fixed,
    f"update_fixed_post_conn_on_binary_pre(data, indices, {_PRE}, {_KEYWORDS})",
    "Plasticity on pre, of the (m, k) arrays of a FixedNumPerPre.",
)
update_fixed_pre_conn_on_binary_post = publish(
    _fixed,
    f"update_fixed_pre_conn_on_binary_post(data, indices, {_POST}, {_KEYWORDS})",
    "Plasticity on post, of the (n, k) arrays of a FixedNumPerPost.",
)
update_coo_on_binary_pre = publish(
    _coo,
    f"update_coo_on_binary_pre(weight, pre_ids, post_ids, {_PRE}, *, backend=None)",
    "Plasticity on pre, of a COO matrix whose shape is that of the spikes and the trace.",
)
update_coo_on_binary_post = publish(
    _coo,
    f"update_coo_on_binary_post(weight, pre_ids, post_ids, {_POST}, *, backend=None)",
    "Plasticity on post, of a COO matrix whose shape is that of the spikes and the trace.",
)
