"""Evaluates a jaxpr again, with some equations replaced."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import source_info_util

# Takes an equation and its operands. Gives its results, or None to leave the equation as it is.
Replace = Callable[[Any, list[Any]], Sequence[Any] | None]


def replay(closed: Any, consts: Sequence[Any], args: Sequence[Any], replace: Replace) -> list[Any]:
    """Equations keep the user's lines, for errors."""
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if hasattr(atom, "val") else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read(equation.invars)
        if (results := replace(equation, operands)) is None:
            with (
                source_info_util.user_context(equation.source_info.traceback),
                equation.ctx.manager,
            ):
                bound = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            results = bound if primitive.multiple_results else [bound]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
