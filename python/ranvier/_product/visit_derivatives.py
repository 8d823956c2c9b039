"""The derivatives of a visit, which are visits too.

In the transpose, what was read is added to, and what was added to is read. A *gain* is an array of
ones whose tangent is that of the events. The derivative by it is taken at every synapse, silent or
not, as in a product.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from ranvier._product import plain_visit
from ranvier._product.visit import run, visit_p
from ranvier._product.visit_spec import Field, Side, Visit

# Each synapse would make a whole array of cotangents for a table, of which it reads an element.
_MOST_SUMMED_ELEMENTS = 32


@jax.custom_jvp
def gain_of(events: Any) -> Any:
    return jnp.ones_like(events)


gain_of.defjvp(lambda primals, tangents: (gain_of(*primals), tangents[0]))


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _linearized(visit: Visit, values: Sequence[Any], moving: Sequence[int]) -> Any:
    def of_moving(own: dict[int, Any]) -> list[Any]:
        return visit.rule(dict(enumerate(values)) | own)

    return jax.linearize(of_moving, {k: values[k] for k in moving})


def _tangents(
    visit: Visit,
    arrays: tuple[list[Field], dict[str, Field]],
    dots: dict[int, Any],
    moving: Sequence[int],
    outs: Sequence[int],
) -> dict[int, Any]:
    """Those of the results `outs`. They start as `dots`, or as zeros where it has none."""
    operands, structure = arrays
    order = list(dict.fromkeys([*outs, *moving]))
    fields = [
        operands[k].holding(dots[k] if k in dots else jnp.zeros_like(operands[k].array))
        for k in order
    ]

    def derivative(elements: Sequence[Any]) -> list[Any]:
        linear = _linearized(visit, elements[len(order) :], moving)[1]
        made = linear({k: elements[order.index(k)] for k in moving})
        return [made[k] for k in outs]

    made = run(visit.walk, structure, fields + operands, derivative, len(outs)) if outs else []
    return dict(zip(outs, made, strict=True))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, visit: Visit) -> tuple[Any, Any]:
    operands, structure = visit.split([jnp.asarray(x) for x in primals])
    dots = {
        k: jnp.asarray(tangents[k])
        for k, x in enumerate(operands)
        if not isinstance(tangents[k], ad.Zero) and _is_float(x.array)
    }
    gains = {k: x for k, x in dots.items() if operands[k].is_gain}
    moving = [k for k in dots if k in visit.rule.reads and k not in gains]
    floats = [k for k in range(visit.written) if _is_float(operands[k].array)]
    # Without a tangent to read, only the synapses that the rule overwrites lose theirs.
    outs = (
        floats if moving else [k for k in floats if k in dots and operands[k].side == Side.SYNAPSE]
    )
    dots |= _tangents(visit, (operands, structure), dots, moving, outs)
    if gains:
        every = structure | {"events": Field(jnp.ones(structure["events"].array.shape[-1], bool))}
        outs = [k for k in floats if not gains.keys().isdisjoint(visit.rule.needed_by([k]))]
        terms = _tangents(visit, (operands, every), gains, list(gains), outs)
        dots |= {k: dots[k] + x if k in dots else x for k, x in terms.items()}
    # This comes last, so that it can change in place what the others have read. As in JAX, a custom
    # derivative gives the value too.
    results = run(
        visit.walk, structure, operands, lambda x: _linearized(visit, x, moving)[0], visit.written
    )
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    return results, [dots.get(k, zero) for k, zero in enumerate(zeros)]


def _of_tables(
    visit: Visit, args: Sequence[Any], tables: Sequence[int], given: dict[int, Field]
) -> dict[int, Any]:
    """Their cotangents, in plain JAX, which adds each synapse's term at its own place."""
    zeros = [
        jnp.zeros(x.aval.shape, x.aval.dtype) if ad.is_undefined_primal(x) else x for x in args
    ]

    def of_tables(own: dict[int, Any]) -> list[Any]:
        made = plain_visit.evaluate(visit, [own.get(k, x) for k, x in enumerate(zeros)])
        return [made[k] for k in given]

    pull = jax.linear_transpose(of_tables, {k: zeros[k] for k in tables})
    return pull([x.array for x in given.values()])[0]


def _transpose(cotangents: Sequence[Any], *args: Any, visit: Visit) -> list[Any]:
    operands, structure = visit.split(args)
    linear = {k: x.array.aval for k, x in enumerate(operands) if ad.is_undefined_primal(x.array)}
    given = {
        k: operands[k].holding(jnp.asarray(x))
        for k, x in enumerate(cotangents)
        if not isinstance(x, ad.Zero) and _is_float(x)
    }
    if not given:
        return [None] * len(args)
    sums = [k for k in range(visit.written) if operands[k].side != Side.SYNAPSE]
    results = {k: given[k].array for k in linear if k in sums and k in given}
    read = [k for k in linear if k not in sums and (k in given or k in visit.rule.reads)]
    tables = [
        k
        for k in read
        if operands[k].side == Side.WHOLE
        and math.prod(operands[k].element) > _MOST_SUMMED_ELEMENTS
        and not visit.walk.is_shard
    ]
    results |= _of_tables(visit, args, tables, given) if tables else {}
    targets = [k for k in read if k not in tables]
    known = [k for k in visit.rule.reads if k not in linear]
    fields = {k: operands[k].holding(jnp.zeros(linear[k].shape, linear[k].dtype)) for k in targets}
    fields |= given
    order = list(dict.fromkeys([*targets, *given]))

    def transposed(elements: Sequence[Any]) -> list[Any]:
        own = dict(zip(order, elements, strict=False))
        values = dict(zip(known, elements[len(order) :], strict=True))
        values |= {k: jnp.zeros(operands[k].element, linear[k].dtype) for k in tables}

        def of_linear(moving: dict[int, Any]) -> list[Any]:
            made = visit.rule(values | moving)
            return [made[k] for k in given]

        types = {k: jax.ShapeDtypeStruct(own[k].shape, linear[k].dtype) for k in targets}
        (pulled,) = jax.linear_transpose(of_linear, types)([own[k] for k in given])
        return [pulled[k] for k in targets]

    arrays = [fields[k] for k in order] + [operands[k] for k in known]
    made = run(visit.walk, structure, arrays, transposed, len(targets)) if targets else []
    for k, x in zip(targets, made, strict=True):
        is_shared = visit.walk.groups is not None and not operands[k].is_grouped
        results[k] = x.sum(0) if is_shared else x
    return [results.get(k) for k in range(len(args))]


ad.primitive_jvps[visit_p] = _jvp
ad.primitive_transposes[visit_p] = _transpose
