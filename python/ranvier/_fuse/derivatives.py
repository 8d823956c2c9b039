"""The derivatives of a fused loop.

Its tangents come from one linear primitive. In forward mode that is the fused loop which JAX
derives from the `scan`. Its transpose is the backward pass of gradient.py, which takes what the
forward pass stored. Those two passes are made of inlined equations and of bools, which cannot be
differentiated again, so second derivatives take their rules from JAX's own passes, each fused.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.interpreters import ad, batching, mlir

from ranvier._fuse.gradient import Gradient
from ranvier._fuse.loop import Loop, call_fused, loop_p
from ranvier._fuse.mapping import joined, map_apart
from ranvier._runtime import placement
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier._runtime.jax_private import Primitive, is_being_linearized, lower_with_devices
from ranvier._runtime.trials import of_some


def _has_tangent(tangent: Any) -> bool:
    is_zero = isinstance(tangent, ad.Zero | SymbolicZero)
    return not is_zero and jax.typeof(tangent).dtype != jax.dtypes.float0


def _jvp_of(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """The tangents of the results, where some of the arguments' are symbolic zeros."""
    leaves, tree = jax.tree.flatten(primals)
    given = jax.tree.leaves(tangents, is_leaf=lambda x: isinstance(x, ad.Zero))
    moving = [k for k, tangent in enumerate(given) if _has_tangent(tangent)]

    def of_moving(*values: Any) -> Any:
        replaced = dict(zip(moving, values, strict=True))
        return function(
            *jax.tree.unflatten(tree, [replaced.get(k, x) for k, x in enumerate(leaves)])
        )

    return jax.jvp(of_moving, [leaves[k] for k in moving], [given[k] for k in moving])[1]


def _fused(loop: Loop, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: call_fused(function, args, loop.mode_of_derivatives, is_derivative=True)


class _Derivative:
    """Of one loop, by some of its arguments."""

    def __init__(self, loop: Loop, moving: tuple[int, ...]) -> None:
        self.loop, self.moving = loop, moving
        self.gradient = Gradient(loop, moving)
        self.results = sorted(self.gradient.step.result_tangents)
        self.tangents = jax.jit(_fused(loop, self._tangents))
        self.forward = jax.custom_jvp(lambda args: self.gradient.forward(args))
        self.forward.defjvp(self._forward_jvp, symbolic_zeros=True)
        self.backward = jax.custom_jvp(lambda *args: self.gradient.backward(*args))
        self.backward.defjvp(self._backward_jvp, symbolic_zeros=True)

    def __repr__(self) -> str:
        return repr(self.loop)

    def _tangents(self, *operands: Any) -> list[Any]:
        args, tangents, _ = self.split(operands)
        scan = of_some(self.loop.as_scan, args, self.moving)
        each = jax.jvp(scan, [args[k] for k in self.moving], list(tangents))[1]
        return [each[k] for k in self.results]

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], Sequence[Any], Sequence[Any]]:
        """The linear primitive takes the loop's arguments, the tangents, and what was stored."""
        count = len(self.loop.roles)
        end = count + len(self.moving)
        return list(operands[:count]), operands[count:end], operands[end:]

    def _plain_vjp(self, args: Sequence[Any], chosen: Iterable[int]) -> Any:
        """JAX's own `vjp` of some of the `scan`'s results."""

        def scan(*moved: Any) -> Any:
            results = of_some(self.loop.as_scan, args, self.moving)(*moved)
            return {k: results[k] for k in chosen}

        return jax.vjp(scan, *(args[k] for k in self.moving))

    def _forward_jvp(self, primals: Any, tangents: Any) -> Any:
        results, kept = self.forward(*primals)

        def forward(args: Sequence[Any]) -> Any:
            return list(self._plain_vjp(args, range(len(results)))[0].values())

        zeros = jax.tree.map(functools.partial(zero_from_primal, symbolic_zeros=True), kept)
        return (results, kept), (_jvp_of(_fused(self.loop, forward), primals, tangents), zeros)

    def _backward_jvp(self, primals: Any, tangents: Any) -> Any:
        found = self.backward(*primals)

        def backward(args: Sequence[Any], cotangents: Mapping[int, Any]) -> Any:
            each = self._plain_vjp(args, cotangents.keys())[1](cotangents)
            return {k: x for k, x in zip(self.moving, each, strict=True) if k in found}

        return found, _jvp_of(_fused(self.loop, backward), primals[::2], tangents[::2])


_derivative_of = functools.lru_cache(maxsize=16)(_Derivative)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, loop: Loop) -> tuple[Any, Any]:
    moving = tuple(k for k, tangent in enumerate(tangents) if _has_tangent(tangent))
    given = [tangents[k] for k in moving]
    if loop.length == 0:
        return jax.jvp(of_some(loop.as_scan, primals, moving), [primals[k] for k in moving], given)
    own = _derivative_of(loop, moving)
    if own.gradient.step.has_effects:
        error = UnsupportedOperationError(
            "fused_scan cannot fuse a callback in a custom derivative."
        )
        declined = dataclasses.replace(loop, mode=loop.mode_of_derivatives, is_derivative=True)
        scan = of_some(lambda *args: declined.decline(error, args), primals, moving)
        return jax.jvp(scan, [primals[k] for k in moving], given)
    if own.results and any(map(is_being_linearized, given)):
        results, kept = own.forward(list(primals))
    else:
        results, kept = loop_p.bind(*primals, loop=loop), None
    stored, tree = jax.tree.flatten(kept)
    moved = _tangent_p.bind(*primals, *given, *stored, own=own, tree=tree) if own.results else ()
    found = dict(zip(own.results, moved, strict=True))
    zeros = [ad.Zero(x.to_tangent_aval()) for x in loop.results]
    return results, [found.get(k, zero) for k, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *operands: Any, own: _Derivative, tree: Any) -> Any:
    args, tangents, stored = own.split(operands)
    given = {k: x for k, x in zip(own.results, cotangents, strict=True) if _has_tangent(x)}
    found = {}
    if given:
        kept = tree.unflatten(stored)
        found = own.backward(args, own.forward(args)[1] if kept is None else kept, given)
    pairs = zip(own.moving, tangents, strict=True)
    pulled = [found.get(k) if ad.is_undefined_primal(x) else None for k, x in pairs]
    return [*[None] * len(args), *pulled, *[None] * len(stored)]


def _transpose_loop(cotangents: Sequence[Any], *args: Any, loop: Loop) -> list[Any]:
    """Of a loop that is linear itself."""
    linear = [k for k, x in enumerate(args) if ad.is_undefined_primal(x)]
    given = {k: x for k, x in enumerate(cotangents) if _has_tangent(x)}

    def some_results(*values: Any) -> Any:
        results = of_some(functools.partial(loop_p.bind, loop=loop), args, linear)(*values)
        return {k: results[k] for k in given}

    pulled = jax.vjp(some_results, *(ad.zeros_like_aval(args[k].aval) for k in linear))[1](given)
    return list(map(dict(zip(linear, pulled, strict=True)).get, range(len(args))))


def _evaluate(*operands: Any, own: _Derivative, tree: Any) -> list[Any]:
    return own.tangents(*operands)


def _tangent_jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    moved = _jvp_of(params["own"].tangents, list(primals), list(tangents))
    return _tangent_p.bind(*primals, **params), moved


def _tangent_batch(args: Sequence[Any], axes: Sequence[Any], *, own: _Derivative, tree: Any) -> Any:
    return joined(*map_apart(own.tangents, axes, *args))


def _tangent_types(*avals: Any, own: _Derivative, tree: Any) -> list[Any]:
    return placement.on_mesh_of(avals, [own.loop.results[k].to_tangent_aval() for k in own.results])


_tangent_p = Primitive("ranvier_fused_tangents")
_tangent_p.multiple_results = True
_tangent_p.def_impl(_evaluate)
_tangent_p.def_abstract_eval(_tangent_types)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_evaluate))
lower_with_devices(_tangent_p)
ad.primitive_jvps[_tangent_p] = _tangent_jvp
ad.primitive_transposes[_tangent_p] = _transpose
batching.primitive_batchers[_tangent_p] = _tangent_batch
ad.primitive_jvps[loop_p] = _jvp
ad.primitive_transposes[loop_p] = _transpose_loop
