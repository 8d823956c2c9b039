"""The products, on checked plain arrays of their natural shapes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._ops import backends
from ranvier._ops.primitive import bind
from ranvier._ops.spec import (
    Array,
    Arrays,
    Connectivity,
    Format,
    Operand,
    Primitive,
    Reading,
    Spec,
    WeightKind,
)


def _spec(conn: Connectivity, primitive: Primitive, dtype: Any, **fields: Any) -> Spec:
    backends.check(fields["backend"])
    sizes = (conn.format, conn.rows + conn.padding_rows, conn.cols, conn.entries)
    return Spec(
        primitive,
        *sizes,
        np.dtype(dtype),
        places=conn.places,
        slots=conn.slots,
        distinct=conn.distinct,
        whole=(conn.whole[0] * conn.slots, conn.whole[1]),
        **fields,
    )


def _flat(**arrays: Any) -> Arrays:
    return {name: a.reshape(1, a.size) for name, a in arrays.items() if a is not None}


def _vectors(name: str, x: Operand) -> Arrays:
    def grouped(array: Array) -> Array:
        return array.reshape((1,) * (3 - array.ndim) + array.shape)

    if x.words is None:
        return {name: grouped(x.value)}
    if not jnp.issubdtype(x.value.dtype, jnp.floating):
        return {name: grouped(x.words)}
    return {name: grouped(x.words), f"{name}_value": grouped(x.value)}


def _padded(conn: Connectivity, x: Operand, batch_last: bool = False) -> Operand:
    """An operand by row, with silence for the row of padding."""
    if not conn.padding_rows:
        return x
    axis = 0 if batch_last else x.value.ndim - 1
    value = jnp.pad(x.value, [(0, int(a == axis)) for a in range(x.value.ndim)])
    if x.reading != Reading.BITS or axis != x.value.ndim - 1:
        return Operand(value, x.reading if x.words is None else Reading.EVENTS)
    last, bits = divmod(conn.rows, 32)
    words = jnp.pad(x.words, [(0, 0)] * axis + [(0, int(bits == 0))])
    words = jnp.where(jnp.arange(last + 1) < last, words, words & np.uint32(2**bits - 1))
    return Operand(value, Reading.BITS, words)


# These are jitted so that an eager call is one dispatch.
@functools.partial(
    jax.jit, static_argnames=("push", "batch_last", "kind", "backend", "longest_delay"), inline=True
)
def multiply(
    conn: Connectivity,
    weights: Array,
    x: Operand,
    *,
    push: bool,
    batch_last: bool = False,
    kind: WeightKind | None = None,
    backend: str | None = None,
    initial: Array | None = None,
    longest_delay: int = 1,
) -> Array:
    """x W if `push`, else W x, plus `initial` (push only).

    Args:
        conn, weights: the matrix. Weights may have any shape with the right size.
        x: (neurons,), (batch, neurons), or (neurons, batch) if `batch_last`.
        kind: by default shared if there is one weight, and per synapse otherwise.
        longest_delay: that `conn` may have, if it has delays.

    Events give the weights' type; values are promoted with them.
    """
    dtype, x = weights.dtype, _padded(conn, x, batch_last) if push else x
    if x.reading == Reading.VALUES:
        dtype = jnp.result_type(weights, x.value)
        x = x if jnp.issubdtype(x.value.dtype, jnp.floating) else Operand(x.value.astype(dtype))
    if kind is None:
        is_shared = weights.size == 1 and conn.format != Format.DENSE
        kind = WeightKind.SHARED if is_shared else WeightKind.PER_SYNAPSE
    is_batch = x.value.ndim == 2
    spec = _spec(
        conn,
        Primitive.PUSH if push else Primitive.PULL,
        dtype if initial is None else initial.dtype,
        weight_kind=kind,
        batch=x.value.shape[int(batch_last)] if is_batch else 1,
        batch_last=batch_last and is_batch,
        held_as=() if initial is None else initial.shape,
        # A shard's padding may have delays of 0. Its other entries were checked when it was built.
        delay_range=(1 - conn.padding_rows, longest_delay),
        backend=backend,
        **{"row_reading" if push else "col_reading": x.reading},
    )
    arrays = _flat(**conn.arrays(), weights=weights) | _vectors("by_row" if push else "by_col", x)
    if kind == WeightKind.SHARED:
        arrays.pop("permutation", None)
    if push:
        arrays |= _flat(active_rows=x.active_rows, active_count=x.active_count)
    if initial is not None:
        arrays["initial"] = initial.ravel().reshape(spec.result_shape)
    result = bind(spec, arrays)
    if spec.held_as:  # Explicit shardings let a reshape merge or split axes, but not both.
        return result.ravel().reshape(spec.held_as)
    return result.reshape(result.shape[1 if is_batch else 2 :])


@functools.partial(jax.jit, static_argnames=("backend",), inline=True)
def per_synapse(
    conn: Connectivity,
    by_row: Operand,
    by_col: Operand,
    *,
    backend: str | None = None,
    initial: Array | None = None,
    bounds: Array | None = None,
) -> Array:
    """by_row[i] by_col[j] for each entry (i, j), of two vectors.

    The result is flat and has the values' type. With `initial` it is added to that array, in
    place where XLA allows, and then clipped to the two `bounds`.
    """
    by_row = _padded(conn, by_row)
    values = [x.value for x in (by_row, by_col) if x.reading == Reading.VALUES]
    spec = _spec(
        conn,
        Primitive.PER_SYNAPSE,
        jnp.result_type(*values) if initial is None else initial.dtype,
        row_reading=by_row.reading,
        col_reading=by_col.reading,
        held_as=() if initial is None else initial.shape,
        backend=backend,
    )
    arrays = _flat(**conn.arrays(), initial=initial, bounds=bounds)
    result = bind(spec, arrays | _vectors("by_row", by_row) | _vectors("by_col", by_col))
    return result.reshape(conn.entries if initial is None else initial.shape)
