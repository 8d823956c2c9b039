"""Keeps the sums of a whole array's gradient out of a loop.

Where a whole array meets a sharded one, it is marked as varying between devices. The transpose of
that mark is a sum over the devices, so it must come before the loop, and not in every step.
"""

from collections.abc import Sequence
from typing import Any

from jax.extend.core import jaxprs_in_params

from ranvier._fuse.replay import rebind, replay
from ranvier._runtime import placement
from ranvier.sharding._device import is_float
from ranvier.sharding._program import Program, variables


def _marked_first(step: Program, positions: Sequence[int]) -> Program:
    """The step, which marks those arguments themselves instead of what it computes from them."""

    def run(*args: Any) -> list[Any]:
        # By identity, since tracers have no hash: each value, and the same from marked arguments.
        twins = {id(args[k]): (args[k], *placement.vary([args[k]], args)) for k in positions}

        def follow(equation: Any, operands: list[Any]) -> Any:
            if twins.keys().isdisjoint(map(id, operands)):
                return None
            own = [twins[id(x)][1] if id(x) in twins else x for x in operands]
            if equation.primitive.name == "pvary":
                return own
            if equation.primitive.name == "jit" and not equation.effects:
                inner = equation.params["jaxpr"]
                return replay(inner, inner.consts, operands, follow)
            if equation.effects or list(jaxprs_in_params(equation.params)):
                return None
            results = rebind(equation, operands)
            pairs = zip(results, rebind(equation, placement.vary(own, own)), strict=True)
            twins.update((id(x), (x, twin)) for x, twin in pairs if is_float(x))
            return results

        return replay(step, step.consts, args, follow)

    return Program.of(run, *(var.aval for var in step.invars))


def hoist(step: Program, consts: Sequence[Any], xs: Sequence[Any]) -> tuple[Program, Any, Any]:
    """A loop's step, constants and sliced arrays, with the marks of whole ones moved before it.

    No arithmetic moves, so no result changes.
    """
    start, end = len(consts), len(step.invars) - len(xs)
    positions = [
        k
        for k, var in enumerate(step.invars)
        if not start <= k < end and is_float(var.aval) and not placement.varying_axes([var.aval])
    ]
    if not positions:
        return step, consts, xs
    step = _marked_first(step, positions)
    fixed = dict(zip(step.invars[:start], consts, strict=True))
    sliced = dict(zip(step.invars[end:], xs, strict=True))
    whole, kept = {step.invars[k] for k in positions}, []
    for equation in step.eqns:
        if equation.primitive.name == "pvary" and whole.intersection(variables(equation.invars)):
            given = fixed if equation.invars[0] in fixed else sliced
            (given[equation.outvars[0]],) = rebind(equation, [given[equation.invars[0]]])
        else:
            kept.append(equation)
    step = step._replace(invars=[*fixed, *step.invars[start:end], *sliced], eqns=kept)
    return step, list(fixed.values()), list(sliced.values())
