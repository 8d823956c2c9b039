"""The visit: a primitive that applies a rule to the synapses of active neurons.

A rule reads elements on any side of a synapse, replaces the synapse's own, and adds to others.
visit_derivatives.py differentiates it, and ranvier/_fuse/visits.py compiles it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from ranvier._product import plain_visit
from ranvier._product.visit_spec import Field, Rule, Side, Visit, Walk, trace_open
from ranvier._runtime import backends, placement, trials, typed_keys
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier._runtime.jax_private import checkify_jaxpr, checkify_rules
from ranvier._runtime.primitive import KernelPrimitive, keeping_types

# Outside `jit` each call has a rule of its own, whose build takes as long as this many synapses.
_MOST_EAGER_ENTRIES = 1 << 20

visit_p = KernelPrimitive("ranvier_visit")
visit_p.def_outputs(lambda *avals, visit: avals[: visit.written])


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
        jaxpr, constants = trace_open(typed_alike, types)
    results = [x.array for x in fields[:written]]
    changed = [
        k
        for k in range(written)
        if jaxpr.outvars[k] is not jaxpr.invars[k] and results[k].size * walk.entries > 0
    ]
    if changed:
        fields += [Field(x, Side.WHOLE, x.shape) for x in constants]
        read = Rule(jaxpr, tuple(range(len(fields))), tuple(changed)).needed_by(range(len(changed)))
        order = list(dict.fromkeys([*changed, *read]))
        inputs = tuple(order.index(k) if k in read else None for k in range(len(fields)))
        rule = Rule(jaxpr, inputs, tuple(changed))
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
    backends.say_once(
        "A synapse's rule that prints or calls back is evaluated on every synapse, silent or not."
    )
    held = [_without_slope(x.array) if x.is_gain else x.array for x in operands]
    return plain_visit.evaluate(visit, held + args[len(held) :])


@jax.custom_jvp
def _without_slope(gain: Any) -> Any:
    return gain


@_without_slope.defjvp
def _refuse_slope(*_: Any) -> Any:
    raise UnsupportedOperationError(
        "A rule that prints or calls back has no derivative by the spikes. Remove that call."
    )


def _checked(*given: Any, visit: Visit) -> Any:
    """For `checkify`, which must see the rule. Later releases of JAX pass more first."""
    count = len(given) - len(visit.operands) - len(visit.structure)
    *more, error, enabled = given[:count]
    closed = jax.make_jaxpr(functools.partial(plain_visit.evaluate, visit))(given[count:])
    return checkify_jaxpr(*more, closed, enabled, error, *given[count:])


def _run_eagerly(*args: Any, visit: Visit) -> Sequence[Any]:
    if visit.walk.entries * (visit.walk.groups or 1) > _MOST_EAGER_ENTRIES:
        return visit_p._run_eagerly(*args, visit=visit)
    return plain_visit.evaluate(visit, args)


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
checkify_rules()[visit_p] = _checked
batching.primitive_batchers[visit_p] = trials.split_rule("A synapse's rule", _batch)
