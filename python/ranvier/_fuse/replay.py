"""Evaluates a jaxpr again, with some equations replaced."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ranvier._runtime.jax_private import jaxprs_in_params, user_context

# Takes an equation and its operands. Gives its results, or None to leave the equation as it is.
Replace = Callable[[Any, list[Any]], Sequence[Any] | None]


# Primitives that just call a jaxpr, and the parameter that holds it.
CALLS = {
    **dict.fromkeys(("jit", "remat2", "checkpoint", "ranvier_split"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}


def within(equations: Iterable[Any]) -> Iterator[Any]:
    """The equations, and all that they call, in fused loops too."""
    for equation in equations:
        yield equation
        is_fused = equation.primitive.name == "ranvier_fused_scan"
        params = {"step": equation.params["loop"].step} if is_fused else equation.params
        for jaxpr in jaxprs_in_params(params):
            yield from within(jaxpr.eqns)


def nested_equations(closed: Any) -> Iterator[Any]:
    return within(closed.eqns)


def rebind(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The equation keeps the user's line, for errors."""
    primitive = equation.primitive
    with user_context(equation.source_info.traceback), equation.ctx.manager:
        bound = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return bound if primitive.multiple_results else [bound]


def replay(closed: Any, consts: Sequence[Any], args: Sequence[Any], replace: Replace) -> list[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        if (results := replace(equation, operands := read(equation.invars))) is None:
            results = rebind(equation, operands)
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
