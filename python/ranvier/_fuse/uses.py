"""Who uses each variable of a jaxpr, and what therefore need not be computed."""

from typing import Any

from ranvier._fuse.replay import nested_equations
from ranvier._fuse.rules import RULES

Users = dict[Any, list[Any]]


def live(jaxpr: Any) -> tuple[list[Any], Users]:
    """The equations that XLA would run, and each variable's users. None stands for a result."""
    users: Users = {x: [None] for x in jaxpr.outvars if not hasattr(x, "val")}
    live = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not users.keys().isdisjoint(equation.outvars):
            live.append(equation)
            for x in equation.invars:
                if not hasattr(x, "val"):
                    users.setdefault(x, []).append(equation)
    return live[::-1], users


def _loops(equation: Any) -> bool:
    inner = nested_equations(equation.params["jaxpr"]) if equation.primitive.name == "jit" else ()
    return any(x.primitive.name == "while" for x in (equation, *inner))


def choice_of(equation: Any, users: Users) -> tuple[Any, bool] | None:
    """For a `while` whose result only reaches one case of a choice: its flags, and which case.

    JAX draws from some distributions by two methods, and then chooses one for each element.
    """
    if equation.effects or not _loops(equation):
        return None
    while True:
        uses = [(var, user) for var in equation.outvars for user in users.get(var, ())]
        if len(uses) != 1:
            return None
        var, equation = uses[0]
        name = equation and equation.primitive.name
        if name not in RULES or name in ("ranvier_check", "ffi_call"):
            return None
        which = equation.invars[0]
        if name == "select_n" and var is not which:
            has_flags = not hasattr(which, "val") and which.aval.dtype == bool
            return (which, var is equation.invars[2]) if has_flags else None
