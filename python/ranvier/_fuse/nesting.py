"""The rules of the primitives that hold a jaxpr, or may be defined by one."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ranvier._fuse.graph import Graph, Value
from ranvier._fuse.roles import by_role, roles_of
from ranvier._fuse.sources import is_users
from ranvier._product import lowering, plain
from ranvier._product.spec import ENGINE_ARRAYS, Spec
from ranvier._product.visit_spec import STRUCTURE, Side, Visit, trace_for_one
from ranvier._runtime.primitive import keeping_types

# Takes a jaxpr and its arguments, adds its equations to the graph, and gives its results.
Inline = Callable[[Any, Sequence[Value]], list[Value]]

# A loop of JAX's own with at most so many steps, such as a bisection, is written out. It then fits
# in one pass, on a GPU too.
_MOST_UNROLLED = 32
# A rule takes so many synapses at once, or fewer if their elements are large.
_MOST_LANES, _BLOCK_ELEMENTS = 256, 4096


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


def _visit(graph: Graph, inline: Inline, equation: Any, operands: list[Value]) -> list[Value]:
    visit: Visit = equation.params["visit"]
    walk, reads = visit.walk, visit.rule.reads
    if walk.groups == 0:
        return operands[: visit.written]
    sides = [visit.operands[k].side for k in reads]
    widest = max(
        math.prod(x.element)
        for k, x in enumerate(visit.operands)
        if k < visit.written or x.side != Side.WHOLE
    )
    lanes = min(max(_BLOCK_ELEMENTS // max(widest, 1), 1), _MOST_LANES)
    like = [graph.zeros(operands[k].dtype, visit.operands[k].element) for k in reads]
    own = graph.call("open_rule", lanes, sides, like)
    in_block = jax.vmap(
        lambda elements: visit.rule(dict(zip(reads, elements, strict=True))),
        ([None if side == Side.WHOLE else 0 for side in sides],),
        axis_size=lanes,
    )
    with equation.ctx.manager, keeping_types([x.aval for x in equation.invars]):
        closed, _ = trace_for_one(in_block, [[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in own]])
    graph.call("close", inline(closed, own))
    places = {name: k for k, (name, _) in enumerate(visit.structure, len(visit.operands))}
    fields = [walk.rows, walk.cols, walk.entries, walk.groups or 1, lanes, walk.slots]
    fields += [walk.is_by_col, walk.is_transposed, *(places.get(name, -1) for name in STRUCTURE)]
    written = [x.side for x in visit.operands[: visit.written]]
    return graph.call("add_visit", operands, fields, reads, sides, written, visit.in_shards)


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
    body, steps = scan.params["jaxpr"], scan.params["length"]
    is_plain = not xs and len(scan.outvars) == len(init)
    if is_plain and steps <= _MOST_UNROLLED and not is_users(body):
        for _ in range(steps):
            init = inline(body, constants + init)
        return init
    own = graph.call("open_body", init, xs)
    graph.call("close", inline(body, constants + own))
    return graph.call("add_scan", steps, scan.params["reverse"])


def if_any(
    graph: Graph, wanted: Value, outs: Any, compute: Callable[[], list[Value]]
) -> list[Value]:
    """Computes arrays only if any element is wanted, and else gives zeros."""
    is_wanted = graph.reduce("bit_or", wanted, range(len(wanted.shape)))
    for case in (lambda: [graph.zeros(out.dtype, out.shape) for out in outs], compute):
        graph.call("open_case")
        graph.call("close", case())
    return graph.call("add_branch", is_wanted, 2)


NESTING = {
    "ranvier_product": _product,
    "ranvier_visit": _visit,
    "cond": _cond,
    "while": _while,
    **dict.fromkeys(("scan", "ranvier_fused_scan"), _scan),
}
