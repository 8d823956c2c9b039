"""The products, on checked plain arrays of their natural shapes."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product.primitive import bind
from ranvier._product.spec import (
    Arrays,
    Connectivity,
    Format,
    Operand,
    Primitive,
    Reading,
    Spec,
    WeightKind,
)
from ranvier._runtime import backends
from ranvier._runtime.arguments import Array


def _spec(conn: Connectivity, primitive: Primitive, dtype: Any, **fields: Any) -> Spec:
    backends.check(fields["backend"])
    sizes = (conn.format, conn.rows, conn.cols, conn.entries)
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


def _vectors(name: str, x: Operand) -> Arrays:
    if x.words is None:
        return {name: x.value}
    if not jnp.issubdtype(x.value.dtype, jnp.floating):
        return {name: x.words}
    return {name: x.words, f"{name}_value": x.value}


def _bind_one_group(spec: Spec, flat: Arrays, vectors: Arrays, **exact: Array | None) -> Array:
    """`exact` arrays have the primitive's shapes already."""
    views = {name: (1, a.size) for name, a in flat.items() if a is not None}
    views |= {name: (1,) * (3 - a.ndim) + a.shape for name, a in vectors.items()}
    arrays = {name: a for name, a in (flat | vectors | exact).items() if a is not None}
    return bind(spec.viewing(**views), arrays)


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
    dtype = weights.dtype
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
        delay_range=(1, longest_delay),
        backend=backend,
        **{"row_reading" if push else "col_reading": x.reading},
    )
    flat = conn.arrays() | {"weights": weights}
    if kind == WeightKind.SHARED:
        flat.pop("permutation", None)
    if push:
        flat |= {"active_rows": x.active_rows, "active_count": x.active_count}
    if initial is not None:
        initial = initial.ravel().reshape(spec.result_shape)
    vectors = _vectors("by_row" if push else "by_col", x)
    result = _bind_one_group(spec, flat, vectors, initial=initial)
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
    result = _bind_one_group(
        spec,
        conn.arrays(),
        _vectors("by_row", by_row) | _vectors("by_col", by_col),
        initial=None if initial is None else initial.reshape(spec.result_shape),
        bounds=None if bounds is None else bounds.reshape(1, 2),
    )
    return result.reshape(conn.entries if initial is None else initial.shape)
