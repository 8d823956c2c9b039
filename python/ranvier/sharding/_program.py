"""A traced function as a list of equations, which can be pruned, searched and cut up."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
from jax.extend.core import Literal

from ranvier._fuse.replay import replay
from ranvier._fuse.sources import JAX, RANVIER

COLLECTIVES = frozenset(
    (
        *("psum", "psum_invariant", "pmax", "pmin", "all_gather", "all_gather_invariant"),
        *("ppermute", "all_to_all", "reduce_scatter", "axis_index"),
    )
)


class Program(NamedTuple):
    """It has the fields of a jaxpr."""

    constvars: Sequence[Any]
    consts: Sequence[Any]
    invars: Sequence[Any]
    eqns: Sequence[Any]
    outvars: Sequence[Any]

    @classmethod
    def of(cls, function: Callable[..., Sequence[Any]], *args: Any) -> Self:
        """Without the equations that no result needs. `args` are arrays or their types."""
        closed = jax.make_jaxpr(function)(*args)
        jaxpr = closed.jaxpr
        needed, kept = set(variables(jaxpr.outvars)), []
        for equation in reversed(jaxpr.eqns):
            if has_effects(equation) or needed.intersection(equation.outvars):
                needed.update(variables(equation.invars))
                kept.append(equation)
        return cls(jaxpr.constvars, closed.consts, jaxpr.invars, kept[::-1], jaxpr.outvars)

    def __call__(self, *args: Any) -> list[Any]:
        return replay(self, self.consts, args, lambda equation, operands: None)


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def has_effects(equation: Any) -> bool:
    """JAX counts the use of a mesh's axis as an effect, too."""
    return any(type(effect).__name__ != "NamedAxisEffect" for effect in equation.effects)


def is_library(path: str) -> bool:
    return path.startswith((JAX, RANVIER))


def users_line(traceback: Any) -> str:
    """ ", at file:line", for a message."""
    for frame in traceback.frames if traceback else ():
        if not is_library(frame.file_name):
            return f", at {frame.file_name}:{frame.line_num}"
    return ""
