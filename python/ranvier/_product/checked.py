"""The operations as users meet them: any array-like, checked, with units.

Classes and functions both end here. `where` names the caller in errors.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import products
from ranvier._product.spec import Connectivity, Format, Operand, Reading, WeightKind
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import (
    Array,
    as_array,
    check_floating,
    check_real,
    check_shape,
    check_weights,
    split_array,
)
from ranvier._runtime.errors import DTypeError, ShapeError


def stored_shape(conn: Connectivity) -> tuple[int, ...]:
    """The shape of an array with one element per entry."""
    return (conn.rows, conn.cols) if conn.format == Format.DENSE else conn.indices.shape


def _exactly(where: str, name: str, value: Any, dtype: Any, shape: tuple[int, ...]) -> Array:
    array = as_array(value)
    check_shape(where, name, array, shape)
    if array.dtype != dtype:
        raise DTypeError(f"{where}: {name} has type {array.dtype}; expected {np.dtype(dtype)}.")
    return array


def check_operand(
    where: str, name: str, x: Operand, neurons: int, ranks: tuple[int, ...], batch_last: bool
) -> tuple[Operand, units.Unit]:
    """The operand on plain JAX arrays whose sizes the kernels can trust, and its unit."""
    value, unit = split_array(x.value)
    check_real(where, name, value)
    shapes = {1: (neurons,), 2: (neurons, None) if batch_last else (None, neurons)}
    check_shape(where, name, value, *(shapes[rank] for rank in ranks))
    checked: dict[str, Any] = {"value": value}
    if x.words is not None:
        by_neuron = x.reading == Reading.BITS
        axis = 0 if value.ndim == 1 or by_neuron == batch_last else 1
        shape = tuple(-(-n // 32) if a == axis else n for a, n in enumerate(value.shape))
        checked["words"] = _exactly(where, "packed", x.words, np.uint32, shape)
    if x.active_rows is not None:
        checked["active_rows"] = _exactly(where, "active_ids", x.active_rows, np.int32, (neurons,))
        checked["active_count"] = _exactly(where, "n_active", x.active_count, np.int32, (1,))
    return dataclasses.replace(x, **checked), unit


def product(
    where: str,
    wiring: Wiring,
    data: Any,
    x: Operand,
    *,
    on_rows: bool,
    batch_last: bool,
    ranks: tuple[int, ...] = (1, 2),
    kind: WeightKind | None = None,
    backend: str | None = None,
    names: tuple[str, str] = ("data", "the operand"),
) -> Any:
    """x W if `on_rows`, else W x.

    Args:
        data: the weights. Of a generated matrix, its one or two coefficients, as `kind` says.
        ranks: those that `x` may have.
        names: what the caller calls `data` and `x`.
    """
    conn = wiring.conn
    weights, weight_unit = split_array(data)
    check_floating(where, names[0], weights)
    if conn.format != Format.GENERATED:
        check_weights(
            where, names[0], weights, (conn.places,) if conn.places else stored_shape(conn)
        )
    elif weights.size != (1 if kind in (None, WeightKind.SHARED) else 2):
        raise ShapeError(f"{where}: {names[0]} has shape {weights.shape}; expected scalars.")
    x, unit = check_operand(
        where, names[1], x, conn.rows if on_rows else conn.cols, ranks, batch_last
    )
    conn, push = wiring.route(on_rows, x)
    result = products.multiply(
        conn, weights, x, push=push, batch_last=batch_last, kind=kind, backend=backend
    )
    return units.attach(result, weight_unit, unit)


def scale_entries(
    where: str,
    conn: Connectivity,
    y: Any,
    w: Any,
    by_row: bool,
    backend: str | None,
    ranks: tuple[int, ...] = (1, 2),
) -> Any:
    """w * y[row] or w * y[col] for each entry. A batch of `y`, and perhaps of `w`, comes first."""
    near, far = (conn.rows, conn.cols) if by_row else (conn.cols, conn.rows)
    vectors, y_unit = check_operand(where, "y", Operand(y), near, ranks, False)
    weights, w_unit = split_array(w)
    check_floating(where, "w", weights)
    values = vectors.value.astype(jnp.result_type(vectors.value, weights))
    shape = stored_shape(conn)
    if weights.size != 1:
        check_shape(where, "w", weights, *{shape, values.shape[:-1] + shape})

    def spread(vector: Array) -> Array:
        sides = Operand(vector), Operand(jnp.ones(far, vector.dtype))
        return products.per_synapse(conn, *sides[:: 1 if by_row else -1], backend=backend)

    factors = (spread if values.ndim == 1 else jax.vmap(spread))(values)
    factors = factors.reshape(values.shape[:-1] + shape)
    weights = jnp.broadcast_to(weights.reshape(()) if weights.size == 1 else weights, factors.shape)
    return units.attach(factors * weights, w_unit, y_unit)


def row_selector(rows: Any, count: int) -> Operand:
    """A batch of events whose product with a matrix is those rows; none for one out of range."""
    return Operand(jnp.asarray(rows)[:, None] == jnp.arange(count)[None], Reading.EVENTS)


def _refuse_exchanged(where: str, spikes: Operand, trace: Any) -> None:
    """On pre the spikes come first, and on post the trace, so the two are easily exchanged."""
    if hasattr(trace, "_operand"):  # A wrapper of events.
        cause = f"the trace is a {type(trace).__name__}"
    elif split_array(trace)[0].dtype == bool and split_array(spikes.value)[0].dtype != bool:
        cause = "the trace is boolean, and the spikes are not"
    else:
        return
    raise DTypeError(
        f"{where}: {cause}. Check the order of the arguments; if it is right, pass the trace as a "
        "plain floating-point array."
    )


def update(
    where: str,
    wiring: Wiring,
    data: Any,
    spikes: Operand,
    trace: Any,
    limits: tuple[Any, Any],
    *,
    on_rows: bool,
    backend: str | None = None,
) -> Any:
    """Adds the trace at one end of each entry whose other end spikes, then clips all weights."""
    conn = wiring.conn
    weights, unit = split_array(data)
    check_floating(where, "the weights", weights)
    shape = stored_shape(conn)
    if weights.shape != shape and not weights.size == conn.entries == 1:
        raise ShapeError(
            f"{where}: the weights have shape {weights.shape}, but plasticity needs one for each "
            f"synapse, {shape}. Expand a shared weight with jnp.full."
        )
    if spikes.reading == Reading.NONZERO:
        raise TypeError(f"{where}: plasticity takes spikes, not graded events; pass a BinaryArray.")
    spiking, traced = (conn.rows, conn.cols) if on_rows else (conn.cols, conn.rows)
    _refuse_exchanged(where, spikes, trace)
    spikes, _ = check_operand(where, "the spikes", spikes, spiking, (1,), False)
    remedy = "That is the weights' unit."
    trace = units.in_unit(trace, unit, f"{where}: the trace", remedy)
    values, _ = check_operand(where, "the trace", Operand(trace), traced, (1,), False)
    if not jnp.issubdtype(values.value.dtype, jnp.floating):
        values = Operand(values.value.astype(weights.dtype))
    lower, upper = (
        jnp.asarray(
            widest if limit is None else units.in_unit(limit, unit, f"{where}: {name}", remedy),
            weights.dtype,
        )
        for name, limit, widest in zip(("w_min", "w_max"), limits, (-np.inf, np.inf), strict=True)
    )
    is_scalar = lower.size == upper.size == 1
    is_bounded = any(limit is not None for limit in limits)
    conn, spikes_by_row = wiring.route(on_rows, spikes)
    result = products.per_synapse(
        conn,
        *((spikes, values) if spikes_by_row else (values, spikes)),
        initial=weights,
        bounds=jnp.stack([lower.ravel(), upper.ravel()]) if is_scalar and is_bounded else None,
        backend=backend,
    )
    if not is_scalar:
        result = jnp.clip(result, jnp.broadcast_to(lower, shape), jnp.broadcast_to(upper, shape))
    return units.restore(result, unit)


def dense(where: str, data: Any) -> tuple[Wiring, Any]:
    """A plain matrix as the engine sees it. Integer weights become floats."""
    weights, unit = split_array(data)
    if weights.ndim != 2:
        raise ShapeError(f"{where}: the matrix has shape {weights.shape}; expected two axes.")
    if weights.dtype.kind in "biu":
        weights = weights.astype(float)
    return Wiring(Connectivity(Format.DENSE, len(weights), weights.shape[1])), units.restore(
        weights, unit
    )
