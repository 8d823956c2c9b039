"""Keeps the trials of any function on their devices, under `jit`, `vmap` and derivatives."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from ranvier._runtime import placement
from ranvier._runtime.jax_private import Primitive, is_being_linearized, lower_with_devices
from ranvier._runtime.placement import Call, Dims

Labels = Sequence[Mapping[int, str]]


@dataclasses.dataclass(frozen=True)
class _Function:
    name: str
    call: Call
    in_dims: tuple[Dims, ...]
    out_dims: tuple[Dims, ...]
    is_loop: bool
    is_whole: bool = False  # Whether it is lowered as it stands.

    def __repr__(self) -> str:
        return self.name


def _may_be_spread(arg: Any) -> bool:
    if isinstance(arg, jax.core.Tracer):
        return jax.device_count() > 1
    return isinstance(arg, jax.Array) and not arg.is_fully_replicated


def split(
    call: Call,
    args: Sequence[Any],
    in_dims: Labels | None = None,
    out_dims: Labels | None = None,
    *,
    name: str = "A native call",
    is_loop: bool = False,
) -> Sequence[Any]:
    """`call(*args)`, a sequence of arrays, with each device computing only its own trials.

    Axes that `vmap` adds are trials too. Inside `shard_map`, arguments and results vary alike.

    Args:
        call: works at any number of trials, and captures no traced value.
        in_dims, out_dims: for each array, the name of each axis of trials; see `placement`.
        name: for the warning that another axis is sharded; an empty one silences it.
        is_loop: `call` runs a fused loop. It holds a jaxpr, whose types it keeps in `shard_map`.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        if is_loop:
            return call(*args)
        return placement.vary(call(*placement.vary(args, args)), args)
    if not any(map(_may_be_spread, args)):
        return call(*args)

    def dims_of(arrays: Sequence[Any], labels: Labels | None) -> tuple[Dims, ...]:
        pairs = zip(arrays, labels or [{}] * len(arrays), strict=True)
        return tuple(tuple(map(named.get, range(jnp.ndim(x)))) for x, named in pairs)

    jaxpr = _trace(call, args)
    dims = dims_of(args, in_dims), dims_of(jaxpr.out_avals, out_dims)
    return _bind(_Function(name, call, *dims, is_loop), args, jaxpr)


def mapped_along(axes: Sequence[int | None]) -> Labels:
    """For the axes of a batching rule."""
    return [{} if axis is None else {axis: "trial"} for axis in axes]


def split_rule(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    """A batching rule that `split`s the batch of another."""

    def batch(args: Sequence[Any], axes: Sequence[Any], **params: Any) -> Any:
        if not any(map(_may_be_spread, args)) or jax.sharding.get_abstract_mesh().manual_axes:
            return rule(args, axes, **params)
        out_axes: list[Any] = []

        def call(*args: Any) -> Any:
            results, out_axes[:] = rule(args, axes, **params)
            return results

        _trace(call, args)
        if None in out_axes:
            return rule(args, axes, **params)
        dims = map(mapped_along, (axes, out_axes))
        return split(call, args, *dims, name=name), list(out_axes)

    return batch


def _trace(call: Call, args: Sequence[Any]) -> Any:
    types = (jax.typeof(arg) for arg in args)
    bare = (jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types)
    with jax.disable_jit(False):
        return jax.make_jaxpr(lambda *args: list(call(*args)))(*bare)


def _bind(function: _Function, args: Sequence[Any], jaxpr: Any = None) -> Sequence[Any]:
    # A jaxpr that was traced outside shard_map cannot be used inside.
    if not function.is_loop and placement.is_sharded_by_type(args):
        dims = function.in_dims, function.out_dims
        return placement.by_type(function.name, function.call, args, *dims)
    jaxpr = jaxpr or _trace(function.call, args)
    if jaxpr.effects or any(isinstance(x, jax.core.Tracer) for x in jaxpr.consts):
        return function.call(*args)
    return _split_p.bind(*args, function=function, jaxpr=jaxpr)


def _alone(*args: Any, function: _Function, jaxpr: Any) -> Sequence[Any]:
    return jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *args)


def _spread(*args: Any, function: _Function, jaxpr: Any) -> Sequence[Any]:
    if function.is_whole:
        return _alone(*args, function=function, jaxpr=jaxpr)
    whole = functools.partial(
        _split_p.bind, function=dataclasses.replace(function, is_whole=True), jaxpr=jaxpr
    )
    dims = function.in_dims, function.out_dims
    call = placement.without_constraints(function.call) if function.is_loop else function.call
    return placement.by_compiler(function.name, whole, call, args, *dims)


def of_some(call: Call, args: Sequence[Any], chosen: Sequence[int]) -> Callable[..., list[Any]]:
    """`call` as a function of some of its arguments."""

    def partial(*values: Any) -> list[Any]:
        replaced = dict(zip(chosen, values, strict=True))
        return list(call(*(replaced.get(k, x) for k, x in enumerate(args))))

    return partial


def _pick(values: Sequence[Any], chosen: Sequence[int]) -> tuple[Any, ...]:
    return tuple(values[k] for k in chosen)


def _floats(jaxpr: Any) -> list[int]:
    return [k for k, x in enumerate(jaxpr.out_avals) if jnp.issubdtype(x.dtype, jnp.inexact)]


def _is_live(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero) and jax.typeof(tangent).dtype != jax.dtypes.float0


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, function: _Function, jaxpr: Any
) -> Any:
    moving = [k for k, tangent in enumerate(tangents) if _is_live(tangent)]
    count = len(primals)

    def both(*args: Any) -> Any:
        call = of_some(function.call, args[:count], moving)
        return jax.jvp(call, _pick(args, moving), args[count:])

    def storing(*args: Any) -> Any:
        return jax.vjp(of_some(function.call, args, moving), *_pick(args, moving))[0]

    args = (*primals, *_pick(tangents, moving))
    # Arrays that are on no mesh are seldom sharded later, and a loop then looks for its own trials.
    if function.is_loop and all(jax.typeof(x).sharding.mesh.size <= 1 for x in args):
        return both(*args)
    if function.is_loop and any(map(is_being_linearized, tangents)):
        # The transpose runs the forward pass again. If this is the same call, XLA merges the two.
        results = _bind(dataclasses.replace(function, call=storing), primals)
    else:
        results = _bind(function, primals, jaxpr)
    floats = _floats(jaxpr)
    derivative = dataclasses.replace(
        function,
        call=lambda *args: _pick(both(*args)[1], floats),
        in_dims=function.in_dims + _pick(function.in_dims, moving),
        out_dims=_pick(function.out_dims, floats),
    )
    found = dict(zip(floats, _bind(derivative, args), strict=True))
    zeros = [ad.Zero(x.to_tangent_aval()) for x in jaxpr.out_avals]
    return results, [found.get(k, zero) for k, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *args: Any, function: _Function, jaxpr: Any) -> Any:
    linear = [k for k, x in enumerate(args) if ad.is_undefined_primal(x)]
    # Zeros stand in for the linear arguments, so that each device knows their shapes.
    filled = [
        jnp.zeros(x.aval.shape, x.aval.dtype) if k in linear else x for k, x in enumerate(args)
    ]
    count = len(args)
    given = [k for k, cotangent in enumerate(cotangents) if _is_live(cotangent)]
    if not given:
        return [None] * count

    def pull(*args: Any) -> Any:
        call = of_some(lambda *all: _pick(function.call(*all), given), args[:count], linear)
        return jax.linear_transpose(call, *_pick(args, linear))(list(args[count:]))

    transposed = dataclasses.replace(
        function,
        call=pull,
        in_dims=function.in_dims + _pick(function.out_dims, given),
        out_dims=_pick(function.in_dims, linear),
    )
    pulled = _bind(transposed, [*filled, *_pick(cotangents, given)])
    return list(map(dict(zip(linear, pulled, strict=True)).get, range(count)))


def _batch(args: Sequence[Any], axes: Sequence[Any], *, function: _Function, jaxpr: Any) -> Any:
    label = f"mapped{len(set().union(*function.in_dims) - {None})}"
    in_dims = tuple(
        dims if axis is None else (*dims[:axis], label, *dims[axis:])
        for dims, axis in zip(function.in_dims, axes, strict=True)
    )
    mapped = dataclasses.replace(
        function,
        call=jax.vmap(function.call, tuple(axes)),
        in_dims=in_dims,
        out_dims=tuple((label, *dims) for dims in function.out_dims),
    )
    return _bind(mapped, args), [0] * len(function.out_dims)


def _results(*avals: Any, function: _Function, jaxpr: Any) -> list[Any]:
    return placement.typed(avals, jaxpr.out_avals, function.in_dims, function.out_dims)


def _run_eagerly(*args: Any, **params: Any) -> Sequence[Any]:
    if not any(map(_may_be_spread, args)):
        return _alone(*args, **params)
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_split_p.bind, **params))(*args)


_split_p = Primitive("ranvier_split")
_split_p.multiple_results = True
_split_p.def_impl(_run_eagerly)
_split_p.def_abstract_eval(_results)
mlir.register_lowering(_split_p, placement.lowering(_alone, _spread))
lower_with_devices(_split_p)
ad.primitive_jvps[_split_p] = _jvp
ad.primitive_transposes[_split_p] = _transpose
batching.primitive_batchers[_split_p] = _batch
