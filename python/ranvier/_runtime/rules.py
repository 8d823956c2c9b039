"""Derivative and batching rules that fit any primitive."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from ranvier._runtime.jax_private import Primitive

Rule = Callable[..., Any]


def _primitive_of(operation: Any, caller: str) -> Primitive:
    primitive = getattr(operation, "primitive", operation)
    if not isinstance(primitive, Primitive):
        raise TypeError(
            f"{caller}: expected a JAX primitive or an XLACustomKernel, got {operation!r}."
        )
    return primitive


def check_callable(rule: object, what: str) -> None:
    if not callable(rule):
        raise TypeError(f"{what} must be callable, got {rule!r}.")


def _add_tangent(total: Any, term: Any, where: str) -> Any:
    """Adds one rule's share of an output's tangent. `total` starts as that output's `Zero`."""
    aval: Any = total.aval if isinstance(total, ad.Zero) else jax.typeof(total)
    if term is None or isinstance(term, ad.Zero) or aval.dtype == jax.dtypes.float0:
        return total
    if jnp.shape(term) != aval.shape:
        raise ValueError(
            f"{where} gave a tangent of shape {jnp.shape(term)} for an output of shape "
            f"{aval.shape}. The two must match."
        )
    term = jnp.asarray(term, aval.dtype)
    return term if isinstance(total, ad.Zero) else total + term


def jvp_from_rules(primitive: Primitive, rules: Sequence[Rule | None]) -> Rule:
    """The whole JVP rule of a primitive, from one rule per input."""
    for index, rule in enumerate(rules):
        if rule is not None:
            check_callable(rule, f"{primitive.name}: the JVP rule of input {index}")
    several = primitive.multiple_results

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        if len(rules) != len(primals):
            raise ValueError(
                f"{primitive.name} has {len(primals)} inputs but {len(rules)} JVP rules. Give one "
                "rule per input, and None for an input that has no derivative."
            )
        result = primitive.bind(*primals, **params)
        outs = result if several else [result]
        totals = [ad.Zero(jax.typeof(out).to_tangent_aval()) for out in outs]
        for index, (rule, tangent) in enumerate(zip(rules, tangents, strict=True)):
            if rule is None or isinstance(tangent, ad.Zero):
                continue
            where = f"{primitive.name}: the JVP rule of input {index}"
            terms = rule(tangent, *primals, **params)
            if not several:
                terms = [terms]
            elif not isinstance(terms, tuple | list):
                raise TypeError(
                    f"{where} must return a tuple or list with one tangent per output, got "
                    f"{type(terms).__name__}. For one output, return `[tangent]`."
                )
            if len(terms) != len(outs):
                raise ValueError(
                    f"{where} gave {len(terms)} tangents for {len(outs)} outputs. Give one per "
                    "output, and None for an output that does not depend on this input."
                )
            totals = [_add_tangent(*pair, where) for pair in zip(totals, terms, strict=True)]
        return result, totals if several else totals[0]

    return jvp


def defjvp(primitive: Any, *jvp_rules: Rule | None) -> None:
    """Defines a derivative from one rule per input.

    `primitive` is a JAX primitive or an `XLACustomKernel`.
    `rule(tangent, *primals, **params)` returns that input's share of each output's tangent, and
    the shares are summed. `None` states that the outputs do not vary with an input.
    """
    target = _primitive_of(primitive, "defjvp")
    ad.primitive_jvps[target] = jvp_from_rules(target, jvp_rules)
    if forget_programs := getattr(target, "forget_programs", None):
        forget_programs()


def general_batching_rule(
    prim: Primitive, args: Sequence[Any], axes: Sequence[int | None], **kwargs: Any
) -> tuple[Any, Any]:
    """Batches any primitive by running it once per batch element, in a `lax.scan`.

    Returns the outputs and their batch axes: all 0, or all `None` if no input is batched.
    """
    primitive = _primitive_of(prim, "general_batching_rule")
    batched = {
        index: jnp.moveaxis(arg, axis, 0)
        for index, (arg, axis) in enumerate(zip(args, axes, strict=True))
        if axis is not None
    }

    def run(element: dict[int, Any]) -> Any:
        return primitive.bind(*(element.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    outs, axis = (jax.lax.map(run, batched), 0) if batched else (run({}), None)
    return (outs, (axis,) * len(outs)) if primitive.multiple_results else (outs, axis)
