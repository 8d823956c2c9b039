"""The static description of a visit. It mirrors src/fuse/ir/visit.h."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ranvier._product.spec import Format
from ranvier._runtime import typed_keys
from ranvier._runtime.jax_private import without_varying_types

# The arrays that say which synapses are visited, in the engine's order.
STRUCTURE = ("events", "indptr", "indices", "permutation", "delays", "step")


class Side(enum.IntEnum):
    """Which element of an array a synapse reaches."""

    SYNAPSE = 0
    ROW = 1
    COL = 2
    RING = 3
    WHOLE = 4


class Field(NamedTuple):
    """An array of a visit. In a `Visit`, the array itself is left out."""

    array: Any
    side: Side = Side.WHOLE
    element: tuple[int, ...] = ()  # The shape of what one synapse reaches.
    is_grouped: bool = False  # Whether it has a first axis of groups.
    is_gain: bool = False  # See visit_derivatives.py.

    def holding(self, array: Any) -> "Field":
        return self._replace(array=array, is_gain=False)


@dataclasses.dataclass(frozen=True)
class Walk:
    format: Format
    rows: int
    cols: int
    entries: int
    is_by_col: bool = False
    is_transposed: bool = False
    slots: int = 1
    groups: int | None = None
    is_shard: bool = False  # Whether `ranvier.sharding` has yet to cut it.
    backend: str | None = None

    def count(self, side: Side) -> int:
        return (self.entries, self.rows, self.cols, self.slots * self.cols, 1)[side]


def trace_for_one(function: Callable[..., Any], elements: Any) -> tuple[Any, Any]:
    """A closed jaxpr and its results' types. It suits any device of a `shard_map`."""
    with without_varying_types(), jax.disable_jit(False):
        return jax.make_jaxpr(function, return_shape=True)(*elements)


def trace_open(function: Callable[..., Any], elements: Any) -> tuple[Any, list[Any]]:
    """A jaxpr that holds no array, and those that it takes after the elements."""
    closed, _ = trace_for_one(function, elements)
    constants = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in closed.consts]
    if not constants:
        return closed.jaxpr, []

    def opened(*args: Any) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, args[len(elements) :], *args[: len(elements)])

    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in constants]
    jaxpr, more = trace_open(opened, [*elements, *types])
    return jaxpr, constants + more


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    """A function of one element of each operand, which gives one for each that is written."""

    jaxpr: Any
    inputs: tuple[int | None, ...]  # For each of its arguments: the operand, if it is read.
    outputs: tuple[int, ...]

    @property
    def reads(self) -> list[int]:
        return sorted(k for k in self.inputs if k is not None)

    def needed_by(self, results: Iterable[int]) -> list[int]:
        """The operands that some of its results, or its effects, follow from."""
        found = {id(self.jaxpr.outvars[self.outputs[k]]) for k in results}
        for equation in reversed(self.jaxpr.eqns):
            if equation.effects or not found.isdisjoint(map(id, equation.outvars)):
                found.update(map(id, equation.invars))
        pairs = zip(self.inputs, self.jaxpr.invars, strict=True)
        return [k for k, var in pairs if k is not None and id(var) in found and var.aval.size > 0]

    def __call__(self, elements: Any) -> list[Any]:
        """`elements` needs only those that it `reads`."""
        jaxpr, args = self.jaxpr, []
        for k, var in zip(self.inputs, jaxpr.invars, strict=True):
            plain = typed_keys.type_of_words(var.aval)
            x = jnp.zeros(plain.shape, plain.dtype) if k is None else elements[k]
            args.append(typed_keys.typed(x, var.aval))
        with without_varying_types():
            results = jax.core.eval_jaxpr(jaxpr, [], *args)
        return [typed_keys.words(jnp.asarray(results[k])) for k in self.outputs]


@dataclasses.dataclass(frozen=True)
class Visit:
    """The primitive's one parameter. Its arrays are the operands, and then the structure.

    The first operands are written, and become the results. On the side SYNAPSE the rule replaces an
    element; on any other it adds to one that it does not read.
    """

    walk: Walk
    rule: Rule
    operands: tuple[Field, ...]
    structure: tuple[tuple[str, Field], ...]
    in_shards: bool = False  # Whether other devices may be waiting for this one.

    @property
    def written(self) -> int:
        return len(self.rule.outputs)

    def split(self, args: Sequence[Any]) -> tuple[list[Field], dict[str, Field]]:
        """The operands and the structure, with those arrays."""
        rest = (jnp.asarray(x) if isinstance(x, int | float) else x for x in args)
        operands = [field._replace(array=next(rest)) for field in self.operands]
        return operands, {name: field._replace(array=next(rest)) for name, field in self.structure}

    def __repr__(self) -> str:
        return f"visit[{self.walk.format.name.lower()} {self.walk.rows}x{self.walk.cols}]"
