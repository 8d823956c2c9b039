"""The primitives that have no rule here, but can be traced as other operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ranvier._fuse import keys
from ranvier._fuse.graph import Refusal
from ranvier._runtime import typed_keys
from ranvier._runtime.errors import KernelFallbackExhaustedError, KernelNotAvailableError
from ranvier._runtime.primitive import keeping_types


def _evaluation_rule(equation: Any, callers: Sequence[Any]) -> Callable[..., Any]:
    primitive = equation.primitive
    if primitive.name == "call_hi_primitive":  # One that JAX itself expands before it lowers.
        return functools.partial(primitive.to_lojax, **equation.params)
    if (of_words := keys.definition(equation)) is not None:
        return of_words
    module = getattr(getattr(primitive.impl, "func", primitive.impl), "__module__", None) or ""
    is_circular = any(caller.primitive is primitive for caller in callers)
    if is_circular or module.partition(".")[0] in ("jax", "ranvier"):
        raise Refusal()
    return functools.partial(primitive.impl, **equation.params)


def _trace(function: Callable[..., Any], equation: Any) -> Any:
    ins, outs = (
        [typed_keys.type_of_words(x.aval) for x in each]
        for each in (equation.invars, equation.outvars)
    )
    types = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in ins)
    with equation.ctx.manager, keeping_types((*ins, *outs)), jax.disable_jit(False):
        closed = jax.make_jaxpr(function)(*types)
    if [(x.shape, x.dtype) for x in closed.out_avals] != [(x.shape, x.dtype) for x in outs]:
        raise Refusal()
    return closed


def _kernel(equation: Any) -> Any:
    """A mistake in a user's kernel raises its own error."""
    if jax.default_backend() != "cpu":
        raise Refusal("on a GPU")
    try:
        on_cpu = functools.partial(equation.primitive.trace_on_cpu, **equation.params)
        return _trace(on_cpu, equation)
    except (KernelNotAvailableError, KernelFallbackExhaustedError):
        raise Refusal("without a kernel for the CPU") from None


def definition(equation: Any, callers: Sequence[Any]) -> Any:
    """The jaxpr that computes the equation, from and to the words of any keys."""
    if getattr(equation.primitive, "trace_on_cpu", None):
        return _kernel(equation)
    evaluate = _evaluation_rule(equation, callers)
    try:
        return _trace(evaluate, equation)
    except Exception:  # It needs concrete values, in one way or another.
        raise Refusal() from None
