"""From the jaxpr of a step to a program."""

import enum
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ranvier._fuse.graph import Graph, Refusal, Value
from ranvier._fuse.program import Program
from ranvier._fuse.replay import CALLS
from ranvier._fuse.rules import RULES
from ranvier._product import lowering, plain
from ranvier._product.spec import ENGINE_ARRAYS, Spec
from ranvier._runtime.errors import UnsupportedOperationError

LIBRARIES = (
    os.path.dirname(jax.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)


class ShardedBatchError(UnsupportedOperationError):
    """The step was traced for `lax.scan`, and splits a product over explicit mesh axes."""


class Role(enum.Enum):
    """Of a step's argument. Each is the builder's function that declares one."""

    CONSTANT = "constant"
    CARRY = "carry"
    SLICED = "sliced"


def roles_of(scan: Any) -> tuple[Role, ...]:
    """Of a `scan` equation's operands."""
    body = getattr(scan.params["jaxpr"], "jaxpr", scan.params["jaxpr"])

    def count_unstacked(outside: Any, inside: Any) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    carries = count_unstacked(scan.outvars, body.outvars)
    constants = count_unstacked(scan.invars, body.invars) - carries
    sliced = len(body.invars) - constants - carries
    return (Role.CONSTANT,) * constants + (Role.CARRY,) * carries + (Role.SLICED,) * sliced


def by_role(roles: Sequence[Role], items: Sequence[Any]) -> list[list[Any]]:
    """The constants, the carries and the sliced arrays."""
    return [[x for x, own in zip(items, roles, strict=True) if own == role] for role in Role]


# Takes a jaxpr and its arguments, adds its equations to the graph, and gives its results.
Inline = Callable[[Any, Sequence[Value]], list[Value]]


def _is_plain_matmul(spec: Spec, arrays: dict[str, Value]) -> bool:
    return spec.dtype == spec.sum_dtype and all(x.dtype == spec.dtype for x in arrays.values())


def _product(graph: Graph, inline: Inline, equation: Any, operands: list[Value]) -> list[Value]:
    spec: Spec = equation.params["spec"]
    spec, arrays = spec.reshaped(dict(zip(spec.names, operands, strict=True)), graph.reshape)
    operands = list(arrays.values())
    if lowering.is_matrix_product(spec) and not _is_plain_matmul(spec, arrays):
        types = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in arrays.items()}
        return inline(jax.make_jaxpr(lambda named: plain.product(spec, named))(types), operands)
    read = [arrays[name] for name in ("initial", *ENGINE_ARRAYS) if name in arrays]
    signature = lowering.signature(spec, arrays).tolist()
    return graph.call("product", signature, read, spec.result_shape, spec.in_shards)


def _cond(graph: Graph, inline: Inline, equation: Any, operands: list[Value]) -> list[Value]:
    for case in equation.params["branches"]:
        graph.call("open_case")
        graph.call("close", inline(case, operands[1:]))
    return graph.call("add_branch", operands[0], len(equation.params["branches"]))


def _while(graph: Graph, inline: Inline, equation: Any, operands: list[Value]) -> list[Value]:
    params = equation.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def with_condition(state: list[Value]) -> list[Value]:
        return inline(params["cond_jaxpr"], operands[:first] + state) + state

    def body(state: list[Value]) -> list[Value]:
        return inline(params["body_jaxpr"], operands[first:second] + state)

    init = with_condition(operands[second:])
    if not init[0].shape:
        _, *state = graph.call("open_body", init, [])
        graph.call("close", with_condition(body(state)))
        return graph.call("add_while")[1:]

    # Under vmap each trial has its own condition, and keeps its state once that fails.
    def with_any(arrays: list[Value]) -> list[Value]:
        return [graph.reduce("bit_or", arrays[0], range(len(arrays[0].shape))), *arrays]

    _, goes_on, *state = graph.call("open_body", with_any(init), [])
    axes = range(len(goes_on.shape))
    kept = [
        graph.choose(graph.broadcast_along(goes_on, old.shape, axes), [old, new])
        for old, new in zip(state, body(state), strict=True)
    ]
    graph.call("close", with_any(with_condition(kept)))
    return graph.call("add_while")[2:]


def _scan(graph: Graph, inline: Inline, equation: Any, operands: list[Value]) -> list[Value]:
    scan = equation.params["loop"].equation if "loop" in equation.params else equation
    constants, init, xs = by_role(roles_of(scan), operands)
    own = graph.call("open_body", init, xs)
    graph.call("close", inline(scan.params["jaxpr"], constants + own))
    return graph.call("add_scan", scan.params["length"], scan.params["reverse"])


# The primitives that hold a jaxpr, or are defined by one.
_NESTING = {
    "ranvier_product": _product,
    "cond": _cond,
    "while": _while,
    **dict.fromkeys(("scan", "ranvier_fused_scan"), _scan),
}


def _users_line(equations: Sequence[Any]) -> str:
    for equation in reversed(equations):
        traceback = equation.source_info.traceback
        for frame in traceback.frames if traceback else ():
            if not frame.file_name.startswith(LIBRARIES):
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


def _is_of_sharded_batch(equation: Any) -> bool:
    is_mapped = equation.primitive.name == "shard_map"
    return is_mapped and any(any(x.aval.sharding.spec) for x in equation.invars)


def _apply(graph: Graph, equation: Any, operands: list[Value], callers: list[Any]) -> list[Value]:
    name = equation.primitive.name
    inline = functools.partial(_inline, graph, callers=[*callers, equation])
    if name in CALLS:
        return inline(equation.params[CALLS[name]], operands)
    if name in _NESTING:
        return _NESTING[name](graph, inline, equation, operands)
    if equation.effects:
        raise Refusal()
    if _is_of_sharded_batch(equation):
        raise Refusal("over explicit mesh axes (map sharded trials with jax.vmap)")
    if name not in RULES:
        return inline(_definition(equation, callers), operands)
    outs = [var.aval for var in equation.outvars]
    if all(0 in out.shape for out in outs):
        return [graph.zeros(out.dtype, out.shape) for out in outs]
    results = RULES[name](graph, outs[0], *operands, **equation.params)
    results = results if isinstance(results, list) else [results]
    for result, out in zip(results, outs, strict=True):
        if (result.shape, result.dtype) != (out.shape, out.dtype):
            raise Refusal(f"with a result of {out}")
    return results


def _inline(graph: Graph, closed: Any, args: Sequence[Value], callers: list[Any]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, args, strict=True))
    for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
        known[var] = graph.known(value, var.aval.dtype, var.aval.shape)

    def read(atom: Any) -> Value:
        if not hasattr(atom, "val"):
            return known[atom]
        shape, dtype = atom.aval.shape, atom.aval.dtype
        value = np.asarray(atom.val, dtype)
        # Transposition starts many sums from zeros, which the compiler drops if it can see them.
        if graph.is_derivative and not any(value.tobytes()):
            return graph.zeros(dtype, shape)
        return graph.known(value, dtype, shape)

    for equation in jaxpr.eqns:
        try:
            results = _apply(graph, equation, [read(x) for x in equation.invars], callers)
        except Refusal as refusal:
            what = f"`{equation.primitive.name}` {refusal}".strip()
            is_sharded = _is_of_sharded_batch(equation)
            raise (ShardedBatchError if is_sharded else UnsupportedOperationError)(
                f"fused_scan cannot fuse {what}{_users_line([*callers, equation])}."
            ) from None
        known.update(zip(equation.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]


def translate(step: Any, roles: Sequence[Role], is_derivative: bool) -> Program:
    graph = Graph(is_derivative)
    try:
        avals = [var.aval for var in getattr(step, "jaxpr", step).invars]
        args = [
            graph.call(role.value, x.dtype, x.shape)[0]
            for role, x in zip(roles, avals, strict=True)
        ]
        return graph.finish(_inline(graph, step, args, []))
    except Refusal as refusal:
        raise UnsupportedOperationError(f"fused_scan cannot fuse an array {refusal}.") from None
