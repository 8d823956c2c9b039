"""Reductions over neurons or synapses: each device reduces its own, and the results are joined."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ranvier.sharding import _places
from ranvier.sharding._device import Device, Rule, Value, bind, is_float, refuse
from ranvier.sharding._places import Kind, Place
from ranvier.sharding._program import COLLECTIVES


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _wide_sum(mesh_axis: Any, axes: tuple[int, ...], own: jax.Array) -> jax.Array:
    """In float64 and rounded once, as in a fused loop, so that the partition does not show."""
    with jax.enable_x64():
        return lax.psum(lax.reduce_sum(own.astype(np.float64), axes), mesh_axis).astype(own.dtype)


@_wide_sum.defjvp
def _wide_sum_jvp(mesh_axis: Any, axes: tuple[int, ...], primals: Any, tangents: Any) -> Any:
    tangent = lax.psum(lax.reduce_sum(tangents[0], axes), mesh_axis)
    return _wide_sum(mesh_axis, axes, *primals), tangent


def _sum(device: Device, place: Place, own: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    own, mesh_axis = device.fill(place, own), device.neurons._axis
    if own.dtype == np.float32 and not device.is_linear:
        return _wide_sum(mesh_axis, axes, own)
    return lax.psum(lax.reduce_sum(own, axes), mesh_axis)


def _identity(name: str, dtype: Any) -> Any:
    """The value that changes no result of the reduction `name`."""
    is_bool = jnp.issubdtype(dtype, np.bool_)
    if name == "and" or (name == "min" and is_bool):
        return ~np.zeros((), dtype)
    if name not in ("max", "min") or is_bool:
        return int(name == "prod")
    if jnp.issubdtype(dtype, jnp.integer):
        return np.array(getattr(jnp.iinfo(dtype), "min" if name == "max" else "max"), dtype)
    return -np.inf if name == "max" else np.inf


def _every(mesh_axis: Any, own: jax.Array) -> jax.Array:
    return lax.all_gather(own, mesh_axis, to="invarying")


def _joined(name: str, mesh_axis: Any, axes: tuple[int, ...], own: jax.Array) -> jax.Array:
    reduce = getattr(lax, f"reduce_{name}")
    return reduce(_every(mesh_axis, reduce(own, axes)), (0,))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _extreme(
    name: str, mesh_axis: Any, axes: tuple[int, ...], place: Place, index: jax.Array, own: jax.Array
) -> jax.Array:
    return _joined(name, mesh_axis, axes, own)


@_extreme.defjvp
def _extreme_jvp(
    name: str, mesh_axis: Any, axes: tuple[int, ...], place: Place, primals: Any, tangents: Any
) -> Any:
    """Ties share the derivative equally, on whichever devices they are."""
    index, own = primals
    result = _extreme(name, mesh_axis, axes, place, index, own)
    is_tied = _places.filled(place, index, own == lax.expand_dims(result, axes))
    ties, total = (
        lax.psum(lax.reduce_sum(x, axes), mesh_axis)
        for x in (is_tied.astype(own.dtype), jnp.where(is_tied, tangents[1], 0))
    )
    return result, total / ties


def _reduce(name: str, device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    own, place, axes = operands[0].array, operands[0].place, tuple(equation.params["axes"])
    if place is None or place.dim not in axes or not place.extent.counts:
        return None
    if name == "sum":
        return [Value(_sum(device, place, own, axes))]
    own, mesh_axis = device.fill(place, own, _identity(name, own.dtype)), device.neurons._axis
    if name in ("max", "min") and is_float(own):
        return [Value(_extreme(name, mesh_axis, axes, place, device.index, own))]
    return [Value(_joined(name, mesh_axis, axes, own))]


def _position(name: str, device: Device, equation: Any, operands: list[Value]) -> Any:
    """The first of equals wins, and padding comes after a device's neurons."""
    own, place = lax.stop_gradient(operands[0].array), operands[0].place
    if place is None or (place.dim,) != tuple(equation.params["axes"]):
        return None
    if place.is_merged or place.extent.kind != Kind.NEURONS:
        return None
    own, mesh_axis = device.fill(place, own, _identity(name, own.dtype)), device.neurons._axis
    (position,) = bind(equation, [own])
    positions = _every(
        mesh_axis, position + place.extent.first(device.index).astype(position.dtype)
    )
    extremes = _every(mesh_axis, getattr(lax, f"reduce_{name}")(own, (place.dim,)))
    winner = getattr(jnp, f"arg{name}")(extremes, 0, keepdims=True)
    return [Value(jnp.take_along_axis(positions, winner, 0, mode="clip")[0])]


def _dot(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    summed, batch = equation.params["dimension_numbers"]
    sides = [k for k, x in enumerate(operands) if x.place and x.place.dim in summed[k]]
    # With the other operand sharded along another axis, the smaller of the two is gathered.
    sharded = [k for k, x in enumerate(operands) if x.place]
    if not sides or (
        len(sides) < len(sharded)
        and operands[sides[0]].array.size < operands[1 - sides[0]].array.size
    ):
        # The derivative by a whole operand sums over the other's padding, which must be finite.
        tidy = [
            Value(device.fill(x.place, x.array), x.place) if x.place and x.is_computed else x
            for x in operands
        ]
        return device.apply(equation, tidy)
    place: Any = operands[sides[0]].place
    pair = list(summed[sides[0]]).index(place.dim)
    places = [place.at(dims[pair]) for dims in summed]
    parts = [device.moved(x, at) for x, at in zip(operands, places, strict=True)]
    large = int(parts[1].ndim > parts[0].ndim)
    is_plain = parts[0].dtype == parts[1].dtype == equation.outvars[0].aval.dtype == np.float32
    parts = list(map(device.fill, places, parts))
    if batch[0] or parts[1 - large].ndim > 1 or not is_plain:
        return [Value(lax.psum(bind(equation, parts)[0], device.neurons._axis))]
    # A product with a vector is summed as exactly as any other sum.
    at = places[large]
    vector = lax.broadcast_in_dim(parts[1 - large], parts[large].shape, [at.dim])
    return [Value(_sum(device, at, parts[large] * vector, (at.dim,)))]


def _scatter_add(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    """Sums of neurons by group, as `segment_sum` makes."""
    table, indices, updates = operands
    numbers, place = equation.params["dimension_numbers"], updates.place
    if place is None or table.place or numbers.operand_batching_dims or not place.extent.counts:
        return None
    batch = [dim for dim in range(updates.array.ndim) if dim not in numbers.update_window_dims]
    if place.dim not in batch or table.array.dtype == bool:
        return None
    own_indices = device.moved(indices, place.at(batch.index(place.dim)))
    arrays = (
        device.vary(jnp.zeros_like(table.array)),
        own_indices,
        device.fill(place, updates.array),
    )
    params = equation.params | {"unique_indices": False, "indices_are_sorted": False}
    return [Value(table.array + lax.psum(bind(equation, arrays, params)[0], device.neurons._axis))]


_COMPLETED = {
    "psum_invariant": "reduce_sum",
    "psum": "reduce_sum",
    "pmax": "reduce_max",
    "pmin": "reduce_min",
}


def _collective(device: Device, equation: Any, operands: list[Value]) -> Sequence[Value] | None:
    """A user's own. Only one that completes a reduction over neurons has a meaning here."""
    name, axes = equation.primitive.name, equation.params.get("axes")
    axes = equation.params.get("axis_name", axes)
    if device.neurons._axis not in (axes if isinstance(axes, tuple | list) else [axes]):
        return None

    def is_complete(x: Value) -> bool:
        if x.place or x.origin is None or x.origin.equation.primitive.name != _COMPLETED.get(name):
            return False
        return x.origin.operands[0].place is not None

    if name == "pvary" or (operands and all(map(is_complete, operands))):
        return operands
    raise refuse(
        f"use `{name}` over its devices",
        "A step sees the whole network: write v.sum(), v.mean() or jnp.arange(v.size).",
    )


RULES: dict[str, Rule] = {
    **{
        f"reduce_{name}": functools.partial(_reduce, name)
        for name in ("sum", "prod", "max", "min", "and", "or", "xor")
    },
    **dict.fromkeys((*COLLECTIVES, "pvary"), _collective),
    "argmax": functools.partial(_position, "max"),
    "argmin": functools.partial(_position, "min"),
    "dot_general": _dot,
    "scatter-add": _scatter_add,
}
