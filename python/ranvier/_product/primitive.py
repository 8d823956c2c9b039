"""The product primitive and its rules.

With weights w, x by row and y by column, push, pull and per-synapse are the three partial
derivatives of  sum over entries p of  w[p] x[row(p)] y[col(p)].  So a derivative replaces one input
by its tangent, a transpose exchanges an input with the result, and both bind the primitive again.
Events differentiate as the linear product does, at silent positions too.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad, batching

from ranvier._product import lowering, plain, spread
from ranvier._product.spec import Arrays, Primitive, Reading, Spec, WeightKind
from ranvier._runtime import backends, placement
from ranvier._runtime.arguments import Array
from ranvier._runtime.primitive import KernelPrimitive

# What each primitive computes the derivative by.
_RESULT = {Primitive.PUSH: "by_col", Primitive.PULL: "by_row", Primitive.PER_SYNAPSE: "weights"}
_PRIMITIVE = {name: primitive for primitive, name in _RESULT.items()}
_HINTS = ("active_rows", "active_count")

product_p = KernelPrimitive("ranvier_product")
product_p.def_outputs(lambda *_, spec: [jax.ShapeDtypeStruct(spec.result_shape, spec.dtype)])


def _trace_spread(platform: str | None, *args: Array, spec: Spec) -> list[Array]:
    """What the primitive lowers to in a program that XLA partitions."""
    if lowering.is_matrix_product(spec) or spec.is_placed:
        return lowering.trace(platform, *args, spec=spec)

    def compute(own: Spec, arrays: Arrays) -> Array:
        return product_p.bind(*arrays.values(), spec=own.replace(is_placed=True))[0]

    def place(call: placement.Call, *description: Any) -> Any:
        return placement.by_compiler("A product", call, call, *description)

    with jax.enable_x64(jax.enable_x64.value or spec.dtype.itemsize == 8):
        return [spread.product(spec, dict(zip(spec.names, args, strict=True)), compute, place)]


backends.register(product_p, lowering.trace, _trace_spread)


def bind(spec: Spec, arrays: Arrays) -> Array:
    if placement.is_sharded_by_type(list(arrays.values())):
        return spread.product(spec, arrays, bind, functools.partial(placement.by_type, "A product"))
    names = tuple(sorted(arrays))
    # The structure of a sharded matrix was checked when it was built.
    in_shards = placement.is_one_shard() and not spec.whole[0]
    views = tuple(view for view in spec.views if view[0] in arrays)
    spec = spec.replace(names=names, views=views, in_shards=in_shards)
    return product_p.bind(*(arrays[name] for name in names), spec=spec)[0]


def _without(arrays: Arrays, *names: str) -> Arrays:
    return {name: array for name, array in arrays.items() if name not in names}


def _substitute(spec: Spec, arrays: Arrays, name: str, values: Array) -> tuple[Spec, Arrays]:
    """Puts plain values, which are no view, in the place of the weights or an operand."""
    spec = spec.viewing(**{name: None})
    arrays = {**_without(arrays, f"{name}_value"), name: values}
    if name == "by_row":
        return spec.replace(row_reading=Reading.VALUES), _without(arrays, *_HINTS)
    return spec.replace(col_reading=Reading.VALUES) if name == "by_col" else spec, arrays


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, spec: Spec) -> tuple[Any, Any]:
    arrays = dict(zip(spec.names, primals, strict=True))
    moving = {
        name: tangent
        for name, tangent in zip(spec.names, tangents, strict=True)
        if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
    }
    _, moving = spec.reshaped(moving)
    factors = _without(arrays, "bounds", "initial")
    result = bind(spec, _without(arrays, "bounds"))
    total = moving.get("initial")
    for name in _PRIMITIVE:
        tangent = moving.get(name, moving.get(f"{name}_value"))
        if tangent is None:
            continue
        term_spec, term = _substitute(spec, factors, name, tangent)
        # Zeros to add to would be stored at every step of a scan, but a permutation needs them.
        needs_zeros = spec.primitive == Primitive.PER_SYNAPSE and "permutation" in arrays
        if "initial" in arrays and (total is not None or needs_zeros):
            term["initial"] = jnp.zeros_like(result) if total is None else total
            total = bind(term_spec, term)
        else:
            total = bind(term_spec, term) if total is None else total + bind(term_spec, term)
    if total is None:
        total = jnp.zeros_like(result)
    if "bounds" in arrays:
        bounds = arrays["bounds"]
        result, total = jax.jvp(
            plain.clip, (result, bounds), (total, moving.get("bounds", jnp.zeros_like(bounds)))
        )
    return [result], [total]


@jax.custom_jvp
def _times_where_reached(product: Array, cotangent: Array) -> Array:
    """Their product, which is 0 where no event arrived, even under an infinite or NaN cotangent."""
    return jnp.where(product != 0, product * cotangent, 0)


def _times_jvp(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
    """The derivative by events is that of the linear product, at silent positions too."""
    (product, cotangent), (d_product, d_cotangent) = primals, tangents
    total = jnp.zeros_like(product * cotangent)
    if not isinstance(d_product, SymbolicZero):
        total += d_product * cotangent
    if not isinstance(d_cotangent, SymbolicZero):
        total += _times_where_reached(product, d_cotangent)
    return _times_where_reached(product, cotangent), total


_times_where_reached.defjvp(_times_jvp, symbolic_zeros=True)


def _coefficient_cotangent(spec: Spec, arrays: Arrays) -> Array:
    """The derivative by a shared weight, or by the two coefficients of generated weights.

    It is the product under a unit coefficient, times the result's cotangent: no array has an
    element per synapse.
    """
    result = _RESULT[spec.primitive]
    basis = np.eye(1 if spec.weight_kind == WeightKind.SHARED else 2, dtype=spec.sum_dtype)
    wide = spec.replace(dtype=spec.sum_dtype).viewing(weights=None)
    inputs = _without(arrays, result)
    products = [bind(wide, {**inputs, "weights": jnp.asarray(unit[None])}) for unit in basis]
    cotangent = arrays[result].astype(spec.sum_dtype)
    return jnp.stack(
        [jnp.sum(_times_where_reached(p, cotangent), (1, 2)) for p in products], axis=1
    )


def _cotangent(spec: Spec, arrays: Arrays, name: str, dtype: np.dtype) -> Array:
    """The derivative by `name`, for each group. `arrays` has the other two of the three."""
    if name == "weights" and spec.weight_kind != WeightKind.PER_SYNAPSE:
        return _coefficient_cotangent(spec, arrays)
    spec = spec.replace(primitive=_PRIMITIVE[name], dtype=dtype)
    arrays = _without(arrays, *_HINTS)
    if name != "weights" or "permutation" not in arrays:
        return bind(spec, arrays)
    if spec.distinct:
        return bind(spec, {**arrays, "initial": jnp.zeros(spec.result_shape, dtype)})
    by_entry = bind(spec.replace(dtype=spec.sum_dtype, places=0), _without(arrays, "permutation"))
    groups = jnp.arange(spec.groups)[:, None]
    sums = jnp.zeros_like(by_entry, shape=(spec.groups, spec.places or spec.entries))
    return sums.at[groups, spec.reshaped(arrays)[1]["permutation"]].add(by_entry)


def _transpose(cotangents: Sequence[Any], *args: Any, spec: Spec) -> list[Any]:
    (cotangent,) = cotangents
    named = dict(zip(spec.names, args, strict=True))
    linear = {name: arg.aval for name, arg in named.items() if ad.is_undefined_primal(arg)}
    if isinstance(cotangent, ad.Zero):
        return [None] * len(args)
    results = {"initial": cotangent} if "initial" in linear else {}
    known = _without(named, "initial", *linear)
    for name in linear.keys() & _PRIMITIVE.keys():
        aval = linear[name]
        is_shared = dict(spec.views).get(name, aval.shape)[0] != spec.groups
        # A sum over groups is rounded once, like any other.
        dtype = jnp.promote_types(aval.dtype, np.float32) if is_shared else aval.dtype
        each = _cotangent(
            *_substitute(spec, known, _RESULT[spec.primitive], cotangent), name, np.dtype(dtype)
        )
        each = each.sum(0, keepdims=True) if is_shared else each
        results[name] = each.astype(aval.dtype).reshape(aval.shape)
    return [results.get(name) for name in spec.names]


def _batch_as_vectors(spec: Spec, arrays: Arrays, axis: int) -> tuple[Array, int]:
    """A batch of operands under one matrix becomes a larger batch."""
    name = "by_row" if spec.primitive == Primitive.PUSH else "by_col"
    x = arrays[name]
    size = x.shape[axis]
    if axis == 0 and spec.groups == 1 and not spec.batch_last:
        merged_view = (1, size * spec.batch, x.shape[-1])
        y = bind(spec.replace(batch=size * spec.batch).viewing(**{name: merged_view}), arrays)
        return y.reshape(size, *spec.result_shape), 0
    if view := dict(spec.views).get(name):
        # Unless the view only adds axes, the mapped one cannot stay where it is.
        added = 4 - x.ndim
        is_padded = (1,) * added + x.shape[:axis] + x.shape[axis + 1 :] == view
        axis, x = (axis + added, x) if is_padded else (0, jnp.moveaxis(x, axis, 0))
        x, spec = x.reshape(*view[:axis], size, *view[axis:]), spec.viewing(**{name: None})
    if spec.batch == 1:
        # One vector fits both orders of axes; keep the one that needs no transposition.
        neuron_axis = 1 if spec.batch_last else 2
        last = axis > neuron_axis
        x = jnp.moveaxis(x, axis, 0)
        x = x.reshape(size, x.shape[1], x.shape[neuron_axis + 1])
        merged = spec.replace(batch=size, batch_last=last)
        y = bind(merged, {**arrays, name: jnp.moveaxis(x, 0, 2 if last else 1)})
        if last:
            return jnp.expand_dims(y, 3 - neuron_axis), 3
        return jnp.expand_dims(y, 4 - neuron_axis), 1
    batch_axis = 2 if spec.batch_last else 1
    x = jax.lax.collapse(jnp.moveaxis(x, axis, batch_axis), batch_axis, batch_axis + 2)
    y = bind(spec.replace(batch=size * spec.batch), {**arrays, name: x})
    shape = spec.result_shape
    return y.reshape(*shape[:batch_axis], size, *shape[batch_axis:]), batch_axis


def _batch_as_groups(spec: Spec, arrays: Arrays, axes: dict[str, int]) -> Array:
    """Anything else becomes more groups. An array that all groups share is not copied."""
    mapped = next(jnp.moveaxis(arrays[name], axis, 0) for name, axis in axes.items())
    size, sharding = len(mapped), jax.typeof(mapped).sharding
    sharding = sharding.update(spec=jax.P(sharding.spec[0])) if sharding.spec[0] else None

    views = dict(spec.views)

    def regroup(name: str, array: Array) -> Array:
        array = jnp.moveaxis(array, axes[name], 0) if name in axes else array
        shape = views.get(name, array.shape[name in axes :])
        if name not in axes and shape[0] == 1 and name != "initial":
            return array
        if name in axes and name in views and spec.groups == 1:
            views[name] = (size, *shape[1:])
            return array
        views.pop(name, None)
        array = array.reshape(size if name in axes else 1, *shape)
        array = jnp.broadcast_to(array, (size, spec.groups, *shape[1:]), out_sharding=sharding)
        return jax.lax.collapse(array, 0, 2)

    grouped = {name: regroup(name, array) for name, array in arrays.items()}
    merged = spec.replace(groups=size * spec.groups, views=()).viewing(**views)
    return bind(merged, grouped).reshape(size, *spec.result_shape)


def _batch(args: Sequence[Any], in_axes: Sequence[Any], *, spec: Spec) -> tuple[Any, Any]:
    arrays = dict(zip(spec.names, args, strict=True))
    axes = {name: axis for name, axis in zip(spec.names, in_axes, strict=True) if axis is not None}
    if not axes:
        return [bind(spec, arrays)], [None]
    if (
        spec.primitive != Primitive.PER_SYNAPSE
        and axes.keys() <= {"by_row", "by_col"}
        and not arrays.keys() & {"initial", "by_row_value", "by_col_value"}
        and Reading.BATCH_BITS not in (spec.row_reading, spec.col_reading)
    ):
        result, axis = _batch_as_vectors(spec, arrays, *axes.values())
        return [result], [axis]
    return [_batch_as_groups(spec, arrays, axes)], [0]


ad.primitive_jvps[product_p] = _jvp
ad.primitive_transposes[product_p] = _transpose
batching.primitive_batchers[product_p] = _batch
