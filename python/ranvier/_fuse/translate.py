"""From the jaxpr of a step to a program."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ranvier._fuse import keys, uses
from ranvier._fuse.definitions import definition
from ranvier._fuse.graph import Graph, Refusal, Value
from ranvier._fuse.nesting import NESTING, if_any
from ranvier._fuse.program import Program
from ranvier._fuse.replay import CALLS
from ranvier._fuse.roles import Role
from ranvier._fuse.rules import RULES
from ranvier._fuse.sources import blame
from ranvier._runtime import typed_keys
from ranvier._runtime.errors import UnsupportedOperationError


class ShardedBatchError(UnsupportedOperationError):
    """The step was traced for `lax.scan`, and splits a product over explicit mesh axes."""


def _is_of_sharded_batch(equation: Any) -> bool:
    is_mapped = equation.primitive.name == "shard_map"
    return is_mapped and any(any(x.aval.sharding.spec) for x in equation.invars)


def _signature(equation: Any, known: dict[Any, Value]) -> Hashable:
    """Equal for equations that do the same to the same arrays, with equal numbers beside them.

    The engine cannot merge those, since it sees no values. None if they are better left apart.
    """
    literals = [hasattr(x, "val") for x in equation.invars]
    if equation.primitive.name not in RULES or all(literals):
        return None
    operands = (
        (x.aval, np.asarray(x.val).tobytes()) if is_literal else known[x].handle
        for x, is_literal in zip(equation.invars, literals, strict=True)
    )
    signature = equation.primitive, *operands, *equation.params.items()
    try:
        hash(signature)
    except TypeError:
        return None
    return signature


@dataclasses.dataclass
class _Translator:
    graph: Graph
    # The equations that hold the present one, and at the end that one.
    stack: list[Any] = dataclasses.field(default_factory=list)
    done: dict[Hashable, list[Value]] = dataclasses.field(default_factory=dict)
    cpu_only: str = ""

    def inline(self, closed: Any, args: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            known[var] = self._constant(value, var.aval)
        equations, users = uses.live(jaxpr)
        for equation in equations:
            self.stack.append(equation)
            try:
                results = self._translate(equation, known, uses.choice_of(equation, users))
            except Refusal as refusal:
                is_sharded = _is_of_sharded_batch(equation)
                raise (ShardedBatchError if is_sharded else UnsupportedOperationError)(
                    f"fused_scan cannot fuse {blame(self.stack, str(refusal))}. Move it out of "
                    "the loop, or write it with other operations."
                ) from None
            if self.graph.needs_cpu and not self.cpu_only:
                self.cpu_only = blame(self.stack)
            self.stack.pop()
            known.update(zip(equation.outvars, results, strict=True))
        return self._read(jaxpr.outvars, known)

    def _constant(self, value: Any, aval: Any) -> Value:
        plain = typed_keys.type_of_words(aval)
        return self.graph.known(typed_keys.words(value), plain.dtype, plain.shape)

    def _literal(self, atom: Any) -> Value:
        if typed_keys.is_key(atom.aval):
            return self._constant(atom.val, atom.aval)
        value = np.asarray(atom.val, atom.aval.dtype)
        # Transposition starts many sums from zeros, which the compiler drops if it can see them.
        if self.graph.is_derivative and not any(value.tobytes()):
            return self.graph.zeros(value.dtype, value.shape)
        return self._constant(value, atom.aval)

    def _read(self, atoms: Sequence[Any], known: dict[Any, Value]) -> list[Value]:
        return [self._literal(x) if hasattr(x, "val") else known[x] for x in atoms]

    def _translate(self, equation: Any, known: dict[Any, Value], choice: Any) -> list[Value]:
        def apply() -> list[Value]:
            return self._apply(equation, self._read(equation.invars, known))

        if choice is not None and choice[0] in known:
            wanted = known[choice[0]] if choice[1] else self.graph.map("bit_not", known[choice[0]])
            outs = [typed_keys.type_of_words(x.aval) for x in equation.outvars]
            return if_any(self.graph, wanted, outs, apply)
        if (signature := _signature(equation, known)) is None:
            return apply()
        key = self.graph.region, signature
        if key not in self.done:
            self.done[key] = apply()
        return self.done[key]

    def _apply(self, equation: Any, operands: list[Value]) -> list[Value]:
        name = equation.primitive.name
        if name in CALLS:
            return self.inline(equation.params[CALLS[name]], operands)
        if name in NESTING:
            return NESTING[name](self.graph, self.inline, equation, operands)
        if equation.effects:
            raise Refusal()
        if _is_of_sharded_batch(equation):
            raise Refusal("over explicit mesh axes (map sharded trials with jax.vmap)")
        if name in keys.WRAPPERS:
            return operands
        if name not in RULES:
            return self.inline(definition(equation, self.stack[:-1]), operands)
        by_rule = functools.partial(self._by_rule, equation)
        if any(typed_keys.is_key(x.aval) for x in (*equation.invars, *equation.outvars)):
            return keys.word_by_word(self.graph, equation, operands, by_rule)
        return by_rule([x.aval for x in equation.outvars], operands)

    def _by_rule(self, equation: Any, outs: Sequence[Any], operands: list[Value]) -> list[Value]:
        if all(0 in out.shape for out in outs):
            return [self.graph.zeros(out.dtype, out.shape) for out in outs]
        results = RULES[equation.primitive.name](self.graph, outs[0], *operands, **equation.params)
        results = results if isinstance(results, list) else [results]
        for result, out in zip(results, outs, strict=True):
            if (result.shape, result.dtype) != (out.shape, out.dtype):
                raise Refusal(f"with a result of {out}")
        return results


def translate(step: Any, roles: Sequence[Role], is_derivative: bool) -> Program:
    translator = _Translator(graph := Graph(is_derivative))
    try:
        avals = [typed_keys.type_of_words(var.aval) for var in getattr(step, "jaxpr", step).invars]
        args = [
            graph.call(role.value, x.dtype, x.shape)[0]
            for role, x in zip(roles, avals, strict=True)
        ]
        program = graph.finish(translator.inline(step, args))
    except Refusal as refusal:
        raise UnsupportedOperationError(f"fused_scan cannot fuse an array {refusal}.") from None
    return dataclasses.replace(program, cpu_only=translator.cpu_only)
