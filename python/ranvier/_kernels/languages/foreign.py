"""One call of a kernel that another package compiles.

Such a kernel is compiled when the call is lowered, since only then are its arrays' ranks known:
`vmap` may have added an axis.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.interpreters import ad, batching, mlir

from ranvier._runtime import trials
from ranvier._runtime.errors import KernelNotAvailableError
from ranvier._runtime.platforms import lowering_platform
from ranvier._runtime.primitive import Avals, KernelPrimitive, describe, flatten_outs, keeping_types
from ranvier._runtime.rules import general_batching_rule

LOOPING = (None, "sequential", "sequential_unrolled")
VMAP_METHODS = (*LOOPING, "expand_dims", "broadcast_all", "legacy_vectorized")
Aliases = tuple[tuple[int, int], ...]


class ForeignKernel(Protocol):
    """Hashable, and equal to any other that runs the same code in the same way."""

    @property
    def name(self) -> str:
        """How errors refer to the kernel."""

    @property
    def platform(self) -> str: ...

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        """Compiles the kernel for these arrays and traces its call."""


def located(function: Any) -> str:
    """A Python function's name, file and line, for messages."""
    code = getattr(function, "__code__", None)
    name = repr(getattr(function, "__name__", function))
    return f"{name} ({code.co_filename}:{code.co_firstlineno})" if code else name


def _trace(
    platform: str, *ins: Any, kernel: ForeignKernel, outs: Avals, aliases: Aliases, **_: Any
) -> Sequence[Any]:
    if platform != kernel.platform:
        raise KernelNotAvailableError(
            f"{kernel.name} runs on the {kernel.platform}, but this program is for the "
            f"{platform}. Move its inputs with jax.device_put, or give an "
            "XLACustomKernel a kernel for each platform."
        )
    outs = flatten_outs(outs, kernel.name)[0]
    for source, target in aliases:
        if not (0 <= source < len(ins) and 0 <= target < len(outs)) or (
            describe([ins[source]]) != describe([outs[target]])
        ):
            raise ValueError(
                f"{kernel.name}: input {source} of {describe(ins)} cannot be output "
                f"{target} of {describe(outs)}. Aliased arrays need the same shape and dtype."
            )
    return kernel.emit(ins, outs, dict(aliases))


def _lower(ctx: Any, *operands: Any, **params: Any) -> Any:
    with keeping_types((*ctx.avals_in, *ctx.avals_out)):
        trace = functools.partial(_trace, lowering_platform(ctx), **params)
        return mlir.lower_fun(trace)(ctx, *operands)


def _batch(args: Sequence[Any], axes: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
    method = params["vmap_method"]
    sizes = [arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None]
    if method in LOOPING or not sizes:
        return general_batching_rule(_foreign_p, args, axes, **params)
    added = {"broadcast_all": (sizes[0],), "expand_dims": (1,), "legacy_vectorized": ()}[method]
    args = [
        jnp.broadcast_to(arg, (*added, *arg.shape)) if axis is None else jnp.moveaxis(arg, axis, 0)
        for arg, axis in zip(args, axes, strict=True)
    ]
    outs = tuple(ShapedArray((sizes[0], *out.shape), out.dtype) for out in params["outs"])
    return _foreign_p.bind(*args, **{**params, "outs": outs}), (0,) * len(outs)


def _refuse_derivative(*_: Any, kernel: ForeignKernel, **params: Any) -> None:
    raise NotImplementedError(
        f"{kernel.name} has no derivative. Make it a backend of an XLACustomKernel and give that "
        "its rules, or wrap it in jax.custom_vjp."
    )


_foreign_p = KernelPrimitive("foreign_kernel")
_foreign_p.trace_on_cpu = functools.partial(_trace, "cpu")
mlir.register_lowering(_foreign_p, _lower)
batching.primitive_batchers[_foreign_p] = trials.split_rule("A kernel", _batch)
ad.primitive_jvps[_foreign_p] = ad.primitive_transposes[_foreign_p] = _refuse_derivative


def check_vmap_method(method: str | None, caller: str) -> None:
    if method not in VMAP_METHODS:
        raise ValueError(f"{caller}: vmap_method must be in {VMAP_METHODS}, got {method!r}.")


def foreign_function(
    kernel: ForeignKernel,
    outs: Any,
    vmap_method: str | None = None,
    aliases: Mapping[int, int] | None = None,
) -> Callable[..., Any]:
    """`f(*ins)`, which runs the kernel and returns a pytree like `outs`."""
    check_vmap_method(vmap_method, kernel.name)
    avals, tree = flatten_outs(outs, kernel.name)
    pairs = tuple(sorted((aliases or {}).items()))
    if len({target for _, target in pairs}) != len(pairs):
        raise ValueError(f"{kernel.name}: two inputs cannot alias one output, got {aliases}.")

    def call(*ins: Any) -> Any:
        # 64-bit mode may have begun since the function was made.
        results = flatten_outs(outs, kernel.name)[0] if jax.enable_x64.value else avals
        params = {"kernel": kernel, "outs": results, "vmap_method": vmap_method, "aliases": pairs}
        return jax.tree.unflatten(tree, _foreign_p.call(ins, **params))

    return call
