"""Evaluates a program of the whole network on one device.

A user's function is traced at the shapes of the unsharded network, so it never meets a shard or its
padding. Each equation is then bound again inside `shard_map`:

1. If all its operands are whole, as it stands. Every device then has the same result.
2. If it treats each neuron by itself (see _axes.py), on the device's part of each operand.
3. If it has a rule, as sums, products and loops do, by that rule.
4. Else on operands that are gathered. That is right for any operation, and slow, so it is reported.

A whole value that meets a sharded one is cut. If its own operands can be cut, as those of a
broadcast or of noise can, the part is computed from theirs, and the whole is never used.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import source_info_util
from jax.extend.core import Literal

from ranvier._fuse.replay import within
from ranvier._runtime import backends, placement
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier.sharding import _axes, _places
from ranvier.sharding._neurons import Partition
from ranvier.sharding._places import Kind, Place
from ranvier.sharding._program import Program, users_line


class Origin(NamedTuple):
    equation: Any
    operands: Sequence["Value"]
    position: int  # Among the equation's results.
    traceback: Any


@dataclasses.dataclass(eq=False)
class Value:
    """An array of the whole network's program. With a place, `array` is the device's part."""

    array: Any
    place: Place | None = None
    origin: Origin | None = None
    parts: dict[Place, "Value"] = dataclasses.field(default_factory=dict)
    is_taken: bool = False  # Of a part: whether any of it was read from a whole array.
    is_mixed: bool = False  # Of a whole: whether it comes from sharded arrays, not by a scalar.
    whole: Any = None  # Of a part, once it is gathered.
    is_argument: bool = False  # Of a part: whether it is as the caller passed it.

    @property
    def is_computed(self) -> bool:
        """Whether it has padding that may hold anything. An argument's is finite."""
        value = self
        while value.origin and value.origin.equation.primitive.name in ("reshape", "transpose"):
            value = value.origin.operands[0]
        return value.place is not None and not value.is_argument

    def holding(self, array: Any) -> "Value":
        """The same operand, as a call sees it."""
        return Value(array, self.place, is_argument=not self.is_computed)


# Takes the device, an equation and its operands. Gives the results, or None to decline.
Rule = Callable[["Device", Any, list[Value]], Sequence[Value] | None]


def is_float(array: Any) -> bool:
    """Of an array or its type."""
    return jnp.issubdtype(getattr(array, "dtype", type(array)), jnp.inexact)


def bind(equation: Any, arrays: Sequence[Any], params: Any = None) -> list[Any]:
    primitive, params = equation.primitive, equation.params if params is None else params
    with equation.ctx.manager:
        results = primitive.bind(*arrays, **primitive.get_bind_params(params))
    return list(results) if primitive.multiple_results else [results]


def refuse(problem: str, remedy: str) -> UnsupportedOperationError:
    line = users_line(source_info_util.current().traceback)
    return UnsupportedOperationError(f"A sharded network cannot {problem}{line}. {remedy}")


def _refuse_order() -> UnsupportedOperationError:
    return refuse(
        "use the order of a sharded matrix's synapses, which follows the devices",
        "Its data takes elementwise operations with scalars and with the data of a matrix of the "
        "same structure, and reductions. Return it as W.with_data(data); for the rest, gather() W.",
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _gather_neurons(place: Place, mesh_axis: Any, own: jax.Array) -> jax.Array:
    return _places.gathered(place, mesh_axis, own)


def report_gathers(where: str, program: Program) -> None:
    for equation in within(program.eqns):
        if equation.primitive.name == "jit" and equation.params["name"] == "_gather_neurons":
            backends.say_once(
                f"{where} gathers an array of shape {equation.outvars[0].aval.shape} on every "
                f"device{users_line(equation.source_info.traceback)}, because that operation mixes "
                "neurons. The result is right, but slower than with elementwise operations and "
                "reductions. Use a mask or a sharded matrix, or keep the array out of partition."
            )


@dataclasses.dataclass
class Device:
    """One device's evaluation of one jaxpr, and of those that it inlines."""

    neurons: Partition
    index: jax.Array
    rules: Mapping[str, Rule]
    checks: list[Any]  # See _faults.py, also for `fault`.
    fault: Value
    # In a derivative rule. JAX transposes its tangents without asking any custom rule.
    is_linear: bool = False

    def run(
        self,
        closed: Any,
        args: Sequence[Value],
        caller: Any = None,
        rules: Mapping[str, Rule] | None = None,
    ) -> list[Value]:
        """With the traceback of a `caller`, all equations count as being on its line."""
        jaxpr, rules = getattr(closed, "jaxpr", closed), rules or self.rules
        consts = map(Value, getattr(closed, "consts", ()))
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

        def read(atoms: Any) -> list[Value]:
            return [Value(x.val) if isinstance(x, Literal) else known[x] for x in atoms]

        for equation in jaxpr.eqns:
            operands, traceback = read(equation.invars), caller or equation.source_info.traceback
            with source_info_util.user_context(traceback):
                rule = rules.get(equation.primitive.name, rules["other"])
                results = rule(self, equation, operands)
                if results is None:
                    results = self.apply(equation, operands)
            # What a loop stacks may have as many steps as there are neurons.
            is_loop = equation.primitive.name in ("scan", "ranvier_fused_scan")
            is_mixed = not is_loop and any(x.place or x.is_mixed for x in operands)
            for k, (var, result) in enumerate(zip(equation.outvars, results, strict=True)):
                if result.origin is None and result not in operands:
                    result.origin = Origin(equation, operands, k, traceback)
                    result.is_mixed = is_mixed and bool(getattr(var.aval, "shape", ()))
                known[var] = result
        return read(jaxpr.outvars)

    def apply(self, equation: Any, operands: Sequence[Value]) -> list[Value]:
        """On the device's parts if the equation allows, and else on whole arrays."""
        for k, place in enumerate(x.place for x in operands):
            for axis in _axes.independent(equation) if place else ():
                if place and axis.operands[k] == place.dim:
                    return self._apply_along(equation, operands, axis, place.at(axis.result))
        return list(map(Value, bind(equation, [self.whole(x) for x in operands])))

    def _apply_along(
        self, equation: Any, operands: Sequence[Value], axis: _axes.Axis, place: Place
    ) -> list[Value]:
        name, shape = equation.primitive.name, place.local_shape(equation.outvars[0].aval.shape)
        arrays, shares = [], False
        for value, dim in zip(operands, axis.operands, strict=True):
            array = self.vary(self.moved(value, None if dim is None else place.at(dim)))
            if dim is None and isinstance(value.array, jax.core.Tracer) and is_float(array):
                if name in _axes.ELEMENTWISE and place.extent.is_padded:
                    array = self.guard(place, jnp.broadcast_to(array, shape))
                else:
                    shares = True
            arrays.append(array)
        results = bind(equation, arrays, _axes.resized(equation, axis, shape[place.dim]))
        if place.extent.kind == Kind.SYNAPSES and name in _axes.ELEMENTWISE - _axes.TOTAL:
            # Products multiply the weights of the padding by zero, so those must stay finite.
            results = [self.fill(place, x) if is_float(x) else x for x in results]
        return [Value(self.vary(self.guard(place, x) if shares else x), place) for x in results]

    def vary(self, array: Any) -> Any:
        return placement.vary([array], [self.index])[0]

    def fill(self, place: Place, own: Any, filling: Any = 0) -> jax.Array:
        return _places.filled(place, self.index, own, filling)

    def guard(self, place: Place, own: Any) -> jax.Array:
        if not (place.extent.is_padded and is_float(own)):
            return own
        return self.fill(place, own) if self.is_linear else _places.guarded(place, self.index, own)

    def moved(self, value: Value, place: Place | None) -> Any:
        """The device's part of the value at that place, or the whole for None."""
        return self.whole(value) if place is None else self.part(value, place).array

    def whole(self, value: Value, is_expected: bool = False) -> Any:
        """A gather that `is_expected` is not reported."""
        if value.place is None:
            return value.array
        if value.place.extent.kind != Kind.NEURONS:
            raise _refuse_order()
        if value.whole is None:
            gather = _places.gathered if is_expected else _gather_neurons
            value.whole = gather(value.place, self.neurons._axis, value.array)
        return value.whole

    def part(self, value: Value, place: Place) -> Value:
        if value.place == place:
            return value
        if value.place is not None:
            return self._take(self.whole(value), place)
        # Not by recursion: a chain of operations, as in noise, may be thousands long.
        pending = [(value, place)]
        while pending:
            whole, at = pending[-1]
            if at in whole.parts:
                pending.pop()
                continue
            sources, compute = self._recipe(whole, at)
            if missing := [(x, there) for x, there in sources if there not in x.parts]:
                pending += missing
                continue
            with source_info_util.user_context(whole.origin and whole.origin.traceback):
                whole.parts[at] = compute()
            whole.parts[at].is_taken |= any(x.parts[there].is_taken for x, there in sources)
        return value.parts[place]

    def as_output(self, value: Value) -> Value:
        """Sharded if the neurons are its last axis, unless it comes from whole arrays alone."""
        shape = jnp.shape(value.array)
        if value.place is not None or shape[-1:] != (self.neurons.neurons,):
            return value
        part = self.part(value, Place(self.neurons._extent, len(shape) - 1))
        return value if part.is_taken and not value.is_mixed else part

    def _take(self, whole: Any, place: Place) -> Value:
        if place.extent.kind == Kind.PRIVATE:
            return Value(self.vary(whole), place)
        if place.extent.kind != Kind.NEURONS:
            raise _refuse_order()
        own = self.guard(place, _places.taken(place, self.index, whole))
        return Value(own, place, is_taken=True)

    def _recipe(
        self, value: Value, place: Place
    ) -> tuple[list[tuple[Value, Place]], Callable[[], Value]]:
        """The parts from which that part of a whole value follows, and how."""
        take = functools.partial(self._take, value.array, place)
        if value.origin is None or any(x.place for x in value.origin.operands):
            return [], take
        equation, operands, position, _ = value.origin
        name, shape = equation.primitive.name, place.local_shape(value.array.shape)
        if name == "reshape" and equation.params["dimensions"] is None:
            source = operands[0]
            if before := place.reshaped(value.array.shape, jnp.shape(source.array)):
                return [(source, before)], lambda: reshaped(source.parts[before], place, shape)
        is_count = name == "iota" and equation.params["dimension"] == place.dim
        if is_count and place.extent.kind == Kind.NEURONS and not place.is_merged:
            numbers = place.extent.numbers(self.index).astype(value.array.dtype)
            return [], lambda: Value(jax.lax.broadcast_in_dim(numbers, shape, [place.dim]), place)
        axis = next((a for a in _axes.independent(equation) if a.result == place.dim), None)
        if axis is None or name == "dot_general":  # Cutting a matrix costs more than its product.
            return [], take
        pairs = zip(operands, axis.operands, strict=True)
        sources = [(x, place.at(dim)) for x, dim in pairs if dim is not None]
        return sources, lambda: self._apply_along(equation, operands, axis, place)[position]


def reshaped(value: Value, place: Place, shape: Sequence[int]) -> Value:
    return Value(value.array.reshape(shape), place)
