"""From the jaxpr of a step to a graph."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ranvier._fuse import arithmetic, indexing
from ranvier._fuse.graph import Graph, Op, Refusal, Value
from ranvier._product import lowering, plain
from ranvier._product.spec import ENGINE_ARRAYS, Spec
from ranvier._runtime.errors import UnsupportedOperationError

# Primitives that just call a jaxpr, and the parameter that holds it.
_CALLS = {
    **dict.fromkeys(("jit", "remat2", "checkpoint", "ranvier_split"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_IDENTITIES = ("copy", "stop_gradient", "name", "optimization_barrier", "ranvier_barrier", "pvary")
_LIBRARIES = (
    os.path.dirname(jax.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


class ShardedBatchError(UnsupportedOperationError):
    """The step splits a product over explicit mesh axes, which only `lax.scan` can run."""


def _product(graph: Graph, out: Any, *operands: Value, spec: Spec) -> Any:
    arrays = dict(zip(spec.names, operands, strict=True))
    if lowering.is_matrix_product(spec):
        types = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in arrays.items()}
        jaxpr = jax.make_jaxpr(lambda named: plain.product(spec, named))(types)
        return _inline(graph, jaxpr, operands, [])
    read = [arrays[name] for name in ENGINE_ARRAYS if name in arrays]
    signature = lowering.signature(spec, arrays)
    group_strides = [x.size // x.shape[0] if x.shape[0] > 1 else 0 for x in read]
    tail = [len(signature), *signature, spec.in_shards, len(read), *group_strides]
    return graph.add(Op.PRODUCT, out.shape, out.dtype, [arrays.get("initial"), *read], tail=tail)


def _bitpack(graph: Graph, out: Any, x: Value) -> Value:
    outer, words, inner = out.shape
    bits = graph.map("is_event", x)
    if x.shape[1] != 32 * words:
        padded = graph.broadcast(graph.scalar(False, bits.dtype), (outer, 32 * words, inner))
        bits = graph.update(padded, bits, padded.strides)
    shape = (outer, words, 32, inner)
    places = graph.cast(graph.iota((32,), [1]), out.dtype)
    masks = graph.broadcast(graph.map("shift_left", 1, places), shape, [2])
    return graph.reduce("bit_or", graph.map("select", bits.reshape(shape), 0, masks), [2], 0)


def _check(graph: Graph, out: Any, is_good: Value, values: Value, **wording: Any) -> Value:
    graph.check(is_good, values, **wording)
    return is_good


_RULES: dict[str, arithmetic.Rule] = {
    **arithmetic.RULES,
    **indexing.RULES,
    **dict.fromkeys(_IDENTITIES, lambda graph, out, *operands, **_: list(operands)),
    "ranvier_product": _product,
    "ranvier_bitpack": _bitpack,
    "ranvier_check": _check,
}


def _users_line(equations: Sequence[Any]) -> str:
    for equation in reversed(equations):
        traceback = equation.source_info.traceback
        for frame in traceback.frames if traceback else ():
            if not frame.file_name.startswith(_LIBRARIES):
                return f", at {frame.file_name}:{frame.line_num}"
    return ""


def _evaluation_rule(primitive: Any, callers: list[Any]) -> Any:
    if primitive.name == "call_hi_primitive":  # One that JAX itself expands before it lowers.
        return primitive.to_lojax
    module = getattr(getattr(primitive.impl, "func", primitive.impl), "__module__", None) or ""
    is_circular = any(caller.primitive is primitive for caller in callers)
    if is_circular or module.partition(".")[0] in ("jax", "ranvier"):
        raise Refusal()
    return primitive.impl


def _definition(equation: Any, callers: list[Any]) -> Any:
    """The jaxpr of a primitive without a rule here, if it is evaluated with JAX's operations."""
    evaluate = functools.partial(_evaluation_rule(equation.primitive, callers), **equation.params)
    types = [atom.aval for atom in equation.invars]
    try:
        closed = jax.make_jaxpr(evaluate)(
            *(jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
        )
    except Exception:  # It needs concrete values, in one way or another.
        raise Refusal() from None
    results = [(x.shape, x.dtype) for x in closed.out_avals]
    if results != [(var.aval.shape, var.aval.dtype) for var in equation.outvars]:
        raise Refusal()
    return closed


def _apply(graph: Graph, equation: Any, operands: list[Value], callers: list[Any]) -> list[Value]:
    name = equation.primitive.name
    if name in _CALLS:
        return _inline(graph, equation.params[_CALLS[name]], operands, [*callers, equation])
    if equation.effects:
        raise Refusal()
    if name == "reshard":
        raise Refusal("of an array with explicit mesh axes (map sharded trials with jax.vmap)")
    if name not in _RULES:
        return _inline(graph, _definition(equation, callers), operands, [*callers, equation])
    outs = [var.aval for var in equation.outvars]
    if all(0 in out.shape for out in outs):
        return [graph.add(Op.BLANK, out.shape, out.dtype) for out in outs]
    results = _RULES[name](graph, outs[0], *operands, **equation.params)
    results = results if isinstance(results, list) else [results]
    for result, out in zip(results, outs, strict=True):
        if (result.shape, result.dtype) != (out.shape, out.dtype):
            raise Refusal(f"with a result of {out}")
    return results


def _inline(graph: Graph, closed: Any, args: Sequence[Value], callers: list[Any]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, args, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[var] = graph.constant(value, var.aval.shape, var.aval.dtype)

    def read(atom: Any) -> Value:
        if not hasattr(atom, "val"):
            return known[atom]
        shape, dtype = atom.aval.shape, atom.aval.dtype
        return graph.constant(np.asarray(atom.val, dtype), shape, dtype)

    for equation in jaxpr.eqns:
        try:
            results = _apply(graph, equation, [read(x) for x in equation.invars], callers)
        except Refusal as refusal:
            what = f"`{equation.primitive.name}` {refusal}".strip()
            is_sharded = equation.primitive.name == "reshard"
            raise (ShardedBatchError if is_sharded else UnsupportedOperationError)(
                f"fused_scan cannot fuse {what}{_users_line([*callers, equation])}."
            ) from None
        known.update(zip(equation.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]


def translate(step: Any, roles: Sequence[Op]) -> Graph:
    """The graph's arguments are the step's, then `Graph.constants`."""
    graph = Graph()
    try:
        avals = [var.aval for var in getattr(step, "jaxpr", step).invars]
        args = [graph.add(role, x.shape, x.dtype) for role, x in zip(roles, avals, strict=True)]
        graph.results = _inline(graph, step, args, [])
    except Refusal as refusal:
        raise UnsupportedOperationError(f"fused_scan cannot fuse an array {refusal}.") from None
    return graph
