"""A product whose groups or batch are sharded over devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from ranvier._product.spec import Arrays, Primitive, Reading, Spec
from ranvier._runtime.arguments import Array
from ranvier._runtime.placement import Dims


def _dims(spec: Spec, array_shape: tuple[int, ...]) -> Dims:
    groups = "groups" if array_shape[0] > 1 else None
    if len(array_shape) == 2:
        return groups, None
    is_packed = Reading.BATCH_BITS in (spec.row_reading, spec.col_reading)
    batch = "batch" if spec.batch > 1 and not is_packed else None
    return (groups, None, batch) if spec.batch_last else (groups, batch, None)


def product(
    spec: Spec, arrays: Arrays, compute: Callable[[Spec, Arrays], Array], place: Callable[..., Any]
) -> Array:
    """Has `place(call, args, in_dims, out_dims)` run `compute` on each device's share."""
    spec, arrays = spec.reshaped(arrays)
    names, shapes = tuple(arrays), [array.shape for array in arrays.values()]
    # Devices add their shares of a weight gradient. That sum is rounded once, like any other.
    is_summed = spec.primitive == Primitive.PER_SYNAPSE and spec.batch > 1
    dtype = spec.sum_dtype if is_summed else spec.dtype
    in_dims = [_dims(spec, shape) for shape in shapes]

    def call(*args: Array) -> Sequence[Array]:
        own = dict(zip(names, args, strict=True))
        sizes = {
            label: size
            for dims, arg in zip(in_dims, args, strict=True)
            for label, size in zip(dims, arg.shape, strict=True)
            if label
        }
        if is_summed and "initial" in own:
            own["initial"] = jnp.zeros_like(own["initial"], dtype)
        is_cut = [arg.shape for arg in args] != shapes
        return [compute(spec.replace(dtype=dtype, in_shards=is_cut, **sizes), own)]

    (result,) = place(call, list(arrays.values()), in_dims, [_dims(spec, spec.result_shape)])
    if is_summed and "initial" in arrays:
        result += arrays["initial"]
    return result.astype(spec.dtype)
