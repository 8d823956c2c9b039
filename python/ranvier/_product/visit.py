"""The visit: a primitive that applies a rule to the synapses of active neurons.

A rule reads elements on any side of a synapse, replaces the synapse's own, and adds to others. Its
derivative does the same. In its transpose, what was read is added to and what was added to is read.
So all of them bind the primitive again. ranvier/_fuse/visits.py compiles it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from ranvier._product import plain_visit
from ranvier._product.visit_spec import Field, Rule, Side, Visit, Walk, trace_for_one
from ranvier._runtime import backends, placement, trials, typed_keys
from ranvier._runtime.primitive import KernelPrimitive, keeping_types

# Outside `jit` each call has a rule of its own, and XLA's build takes longer than this many synapses.
_MOST_EAGER_ENTRIES = 1 << 20

visit_p = KernelPrimitive("ranvier_visit")
visit_p.def_outputs(lambda *avals, visit: avals[: visit.written])


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _needed(jaxpr: Any, outputs: Sequence[int]) -> set[int]:
    """The ids of the variables that those results need."""
    found = {id(jaxpr.outvars[k]) for k in outputs}
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not found.isdisjoint(map(id, equation.outvars)):
            found.update(map(id, equation.invars))
    return found


def _as_written(walk: Walk, field: Field) -> Field:
    """Each group has its own. Sums are taken in at least float32."""
    array = field.array
    if field.side != Side.SYNAPSE:
        array = array.astype(jnp.promote_types(array.dtype, np.float32))
    if walk.groups is not None and not field.is_grouped:
        array = jnp.broadcast_to(array, (walk.groups, *array.shape))
    return field._replace(array=array, is_grouped=walk.groups is not None)


def run(
    walk: Walk,
    structure: Mapping[str, Field],
    given: Sequence[Field],
    function: Callable[[Sequence[Any]], Sequence[Any]],
    written: int,
) -> list[Any]:
    """The first `written` arrays after the visit.

    `function` takes one element of each array, and gives one for each of those. It may close over
    any array. Whatever it does not need or leaves as it is, is not touched.
    """
    fields = [_as_written(walk, x) if k < written else x for k, x in enumerate(given)]

    def typed_alike(*elements: Any) -> list[Any]:
        pairs = zip(function(elements), elements[:written], strict=True)
        return [new if new.dtype == old.dtype else new.astype(old.dtype) for new, old in pairs]

    with keeping_types([x.array for x in fields]):
        types = [jax.ShapeDtypeStruct(x.element, x.array.dtype) for x in fields]
        closed, _ = trace_for_one(typed_alike, types)
    jaxpr, results = closed.jaxpr, [x.array for x in fields[:written]]
    changed = [
        k
        for k in range(written)
        if jaxpr.outvars[k] is not jaxpr.invars[k] and results[k].size * walk.entries > 0
    ]
    if changed:
        constants = [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in closed.consts]
        fields += [Field(x, Side.WHOLE, x.shape) for x in constants]
        variables, needed = [*jaxpr.invars, *jaxpr.constvars], _needed(jaxpr, changed)
        read = [k for k, var in enumerate(variables) if id(var) in needed and var.aval.size > 0]
        gains = [k for k, x in enumerate(fields) if x.is_gain]
        order = list(dict.fromkeys([*changed, *read, *gains]))
        inputs = [order.index(k) if k in read else None for k in range(len(fields))]
        rule = Rule(jaxpr, (*inputs[len(given) :], *inputs[: len(given)]), tuple(changed))
        made = _bind(walk, rule, [_as_words(fields[k]) for k in order], structure)
        for k, result in zip(changed, made, strict=True):
            results[k] = typed_keys.typed(result, results[k])
    pairs = zip(results, given, strict=False)
    return [x if x.dtype == old.array.dtype else x.astype(old.array.dtype) for x, old in pairs]


def _as_words(field: Field) -> Field:
    array = typed_keys.words(field.array)
    return field._replace(array=array, element=field.element + array.shape[field.array.ndim :])


def _bind(
    walk: Walk, rule: Rule, operands: Sequence[Field], structure: Mapping[str, Field]
) -> Sequence[Any]:
    visit = Visit(
        walk,
        rule,
        tuple(x._replace(array=None) for x in operands),
        tuple((name, x._replace(array=None)) for name, x in structure.items()),
        placement.is_one_shard(),
    )
    args = [x.array for x in (*operands, *structure.values())]
    if not rule.jaxpr.effects:
        return visit_p.bind(*args, visit=visit)
    backends._say_once(
        "A synapse's rule that prints or calls back is evaluated on every synapse, silent or not."
    )
    return plain_visit.evaluate(visit, args)


def _run_eagerly(*args: Any, visit: Visit) -> Sequence[Any]:
    if visit.walk.entries * (visit.walk.groups or 1) > _MOST_EAGER_ENTRIES:
        return visit_p._run_eagerly(*args, visit=visit)
    return plain_visit.evaluate(visit, args)


def _linear_part(rule: Rule, values: Sequence[Any], dots: dict[int, Any], outs: Any) -> Any:
    """The tangents of the rule's results `outs`, by equations that are linear in `dots`."""

    def of_moving(moving: dict[int, Any]) -> list[Any]:
        made = rule(dict(enumerate(values)) | moving)
        return [made[k] for k in outs]

    return jax.linearize(of_moving, {k: values[k] for k in dots})[1](dots)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, visit: Visit) -> tuple[Any, Any]:
    primals = [jnp.asarray(x) for x in primals]
    operands, structure = visit.split(primals)
    walk, rule, count = visit.walk, visit.rule, len(operands)
    live = [
        k for k in range(count) if not isinstance(tangents[k], ad.Zero) and _is_float(primals[k])
    ]
    moving = [k for k in live if k in rule.reads]
    floats = [k for k in range(visit.written) if _is_float(primals[k])]
    sums = [k for k in floats if operands[k].side != Side.SYNAPSE]
    # Without a tangent to read, only the synapses that the rule overwrites lose theirs.
    outs = floats if moving else [k for k in floats if k in live and k not in sums]
    dots = {k: jnp.asarray(tangents[k]) for k in live}

    def dotted(chosen: Sequence[int]) -> list[Field]:
        return [
            operands[k].holding(dots[k] if k in dots else jnp.zeros_like(primals[k]))
            for k in chosen
        ]

    if outs:
        order = list(dict.fromkeys([*outs, *moving]))

        def derivative(elements: Sequence[Any]) -> Any:
            own = {k: elements[order.index(k)] for k in moving}
            return _linear_part(rule, elements[len(order) :], own, outs)

        made = run(walk, structure, dotted(order) + operands, derivative, len(outs))
        dots = dots | dict(zip(outs, made, strict=True))
    for gain in (k for k in live if operands[k].is_gain and sums):

        def by_gain(elements: Sequence[Any]) -> Any:
            amounts = rule(elements[-count:])
            return [amounts[k] * elements[len(sums)].astype(amounts[k].dtype) for k in sums]

        every = structure | {"events": Field(jnp.ones(primals[gain].shape[-1], bool))}
        fields = dotted([*sums, gain]) + [x.holding(x.array) for x in operands]
        dots = dots | dict(zip(sums, run(walk, every, fields, by_gain, len(sums)), strict=True))
    # This comes last, so that it can change in place what the others have read.
    results = visit_p.bind(*primals, visit=visit)
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, [dots.get(k, zero) for k, zero in enumerate(zeros)]


def _transpose(cotangents: Sequence[Any], *args: Any, visit: Visit) -> list[Any]:
    operands, structure = visit.split(args)
    linear = [k for k, x in enumerate(operands) if ad.is_undefined_primal(x.array)]
    given = {
        k: operands[k].holding(jnp.asarray(x))
        for k, x in enumerate(cotangents)
        if not isinstance(x, ad.Zero) and _is_float(x)
    }
    if not given:
        return [None] * len(args)
    is_sum = [k < visit.written and x.side != Side.SYNAPSE for k, x in enumerate(operands)]
    targets = [k for k in linear if not is_sum[k] and (k in given or k in visit.rule.reads)]
    fields = {k: x.holding(x.array) for k, x in enumerate(operands) if k not in linear}
    known = [k for k in fields if k in visit.rule.reads]
    for k in targets:
        aval = operands[k].array.aval
        fields[k] = operands[k].holding(jnp.zeros(aval.shape, aval.dtype))
    fields |= given
    order = list(dict.fromkeys([*targets, *given, *known]))

    def transposed(elements: Sequence[Any]) -> list[Any]:
        own = dict(zip(order, elements, strict=True))

        def of_linear(values: dict[int, Any]) -> list[Any]:
            made = visit.rule({k: own[k] for k in known} | values)
            return [made[k] for k in given]

        types = {k: jax.ShapeDtypeStruct(own[k].shape, args[k].aval.dtype) for k in targets}
        (pulled,) = jax.linear_transpose(of_linear, types)([own[k] for k in given])
        return [pulled[k] for k in targets]

    made = run(visit.walk, structure, [fields[k] for k in order], transposed, len(targets))
    results = {k: given[k].array for k in linear if is_sum[k] and k in given}
    for k, x in zip(targets, made, strict=True):
        is_shared = visit.walk.groups is not None and not operands[k].is_grouped
        results[k] = x.sum(0) if is_shared else x
    return [results.get(k) for k in range(len(args))]


def _batch(args: Sequence[Any], axes: Sequence[Any], *, visit: Visit) -> tuple[Any, Any]:
    """The mapped axis becomes more groups. An array that all of them read is not copied."""
    if all(axis is None for axis in axes):
        return visit_p.bind(*args, visit=visit), [None] * visit.written
    size = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
    inner = () if visit.walk.groups is None else (visit.walk.groups,)
    walk = dataclasses.replace(visit.walk, groups=size * math.prod(inner))

    def regrouped(field: Field, axis: int | None) -> Field:
        if axis is None and not field.is_grouped:
            return field
        array = field.array[None] if axis is None else jnp.moveaxis(field.array, axis, 0)
        if inner:
            array = array if field.is_grouped else array[:, None]
            array = jnp.broadcast_to(array, (size, *inner, *array.shape[2:]))
            array = jax.lax.collapse(array, 0, 2)
        return field._replace(array=array, is_grouped=True)

    operands, structure = visit.split(args)
    fields = list(map(regrouped, (*operands, *structure.values()), axes))
    fields[: visit.written] = map(functools.partial(_as_written, walk), fields[: visit.written])
    named = dict(zip(structure, fields[len(operands) :], strict=True))
    results = _bind(walk, visit.rule, fields[: len(operands)], named)
    return [x.reshape(size, *inner, *x.shape[1:]) for x in results], [0] * len(results)


visit_p.def_impl(_run_eagerly)
ad.primitive_jvps[visit_p] = _jvp
ad.primitive_transposes[visit_p] = _transpose
batching.primitive_batchers[visit_p] = trials.split_rule("A synapse's rule", _batch)
