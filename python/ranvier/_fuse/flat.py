"""A traced function as one list of equations, of which any part can be evaluated again."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import jax

from ranvier._fuse.replay import CALLS, rebind
from ranvier._fuse.sources import is_users


@dataclasses.dataclass(eq=False)
class Var:
    aval: Any
    maker: "Op | None" = None
    value: Any = None  # Of a literal or a constant.

    @property
    def nbytes(self) -> int:
        return int(self.aval.size * self.aval.dtype.itemsize)


@dataclasses.dataclass(eq=False)
class Op:
    position: int
    equation: Any
    inputs: list[Var]
    outputs: list[Var]

    @property
    def name(self) -> str:
        return self.equation.primitive.name


def _inline(closed: Any, args: Sequence[Var], ops: list[Op], caller: Any = None) -> list[Var]:
    """Within a function of JAX's, each equation takes the source line of its `caller`."""
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, args, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[var] = Var(var.aval, value=value)

    def read(atoms: Any) -> list[Var]:
        return [Var(x.aval, value=x.val) if hasattr(x, "val") else known[x] for x in atoms]

    for equation in jaxpr.eqns:
        equation = equation.replace(source_info=caller.source_info) if caller else equation
        name, inputs = equation.primitive.name, read(equation.invars)
        # A checkpoint stays whole, so that what it computes again is not taken for a value to keep.
        if name in CALLS and name not in ("remat2", "checkpoint"):
            body = equation.params[CALLS[name]]
            results = _inline(body, inputs, ops, caller or (None if is_users(body) else equation))
        else:
            ops.append(op := Op(len(ops), equation, inputs, []))
            results = op.outputs = [Var(var.aval, op) for var in equation.outvars]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def trace(function: Callable[..., Any], *avals: Any) -> tuple[Any, Any, list[Op]]:
    """The inputs and the outputs, each in its structure, and the equations between them.

    Calls are inlined and so lose their custom derivatives: never differentiate what is evaluated.
    """
    with jax.disable_jit(False):
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*avals)
    inputs = jax.tree.map(Var, avals)
    ops: list[Op] = []
    outputs = _inline(closed, jax.tree.leaves(inputs), ops)
    return inputs, jax.tree.unflatten(jax.tree.structure(shapes), outputs), ops


def descendants(ops: Sequence[Op], sources: Iterable[Var]) -> set[Var]:
    """The sources, and all that depends on them."""
    found = set(sources)
    for op in ops:
        if not found.isdisjoint(op.inputs):
            found.update(op.outputs)
    return found


def ancestors(wanted: Iterable[Var], known: Collection[Var] = ()) -> set[Var]:
    """The wanted, and all that they are computed from, as far back as the known."""
    found: set[Var] = set()
    waiting = list(wanted)
    while waiting:
        if (var := waiting.pop()) not in found:
            found.add(var)
            waiting += var.maker.inputs if var.maker and var not in known else ()
    return found


def evaluate(wanted: Any, known: Mapping[Var, Any]) -> Any:
    """The values of a pytree of variables, by just the equations that they need."""
    values = dict(known)
    missing = ancestors(jax.tree.leaves(wanted), known) - values.keys()
    values |= {var: var.value for var in missing if var.maker is None}
    for op in sorted({var.maker for var in missing if var.maker}, key=lambda op: op.position):
        results = rebind(op.equation, [values[var] for var in op.inputs])
        values |= {var: x for var, x in zip(op.outputs, results, strict=True) if var not in known}
    return jax.tree.map(values.__getitem__, wanted)


def transpose(outputs: Any, inputs: Any, known: Mapping[Var, Any], cotangents: Any) -> Any:
    """The cotangents of a pytree of tangents, from those of another that follows from it."""

    def linear(tangents: Any) -> Any:
        return evaluate(outputs, {**known, **assign(inputs, tangents)})

    return jax.linear_transpose(linear, avals_of(inputs))(cotangents)[0]


def assign(variables: Any, values: Any) -> dict[Var, Any]:
    """From two pytrees with as many leaves."""
    return dict(zip(jax.tree.leaves(variables), jax.tree.leaves(values), strict=True))


def avals_of(variables: Any) -> Any:
    return jax.tree.map(lambda var: var.aval, variables)
