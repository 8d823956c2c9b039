"""A visit in plain JAX, for any platform. The rule is evaluated on every synapse."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import reorder
from ranvier._product.spec import Connectivity, Format
from ranvier._product.visit_spec import Side, Visit
from ranvier._runtime import traced
from ranvier._runtime.arguments import is_traced


def _elements(visit: Visit, arrays: dict[str, Any]) -> tuple[dict[Side, Any], Any]:
    """For each entry, its element on each side; and 1, or NaN if the structure is bad."""
    walk = visit.walk
    places, soundness = arrays.get("permutation", jnp.arange(walk.entries)), jnp.float32(1)
    if walk.format == Format.DENSE:
        rows, cols = jnp.divmod(places, walk.cols)
        places = cols * walk.rows + rows if walk.is_transposed else places
    else:
        conn = Connectivity(
            walk.format, walk.rows, walk.cols, arrays["indices"], arrays.get("indptr")
        )
        rows, cols = reorder.coordinates(conn)
        soundness = reorder.guard(conn, soundness)
    elements = {Side.SYNAPSE: places, Side.ROW: rows, Side.COL: cols}
    if "delays" in arrays:
        delays = arrays["delays"].astype(np.int32)
        fits = (delays >= 1) & (delays <= walk.slots)
        fits = traced.require("delays", delays, fits, f"expected 1 to {walk.slots} steps.")
        soundness = traced.or_nan(fits.all(), soundness)
        elements[Side.RING] = (arrays["step"] % walk.slots + delays) % walk.slots * walk.cols + cols
    return elements, soundness


def _apply(visit: Visit, at: dict[Side, Any], is_active: Any, flat: list[Any]) -> list[Any]:
    """Silent synapses take the elements of an active one, so that the rule meets no others."""
    sources = jnp.where(is_active, jnp.arange(is_active.size), jnp.argmax(is_active))
    sides = {k: visit.operands[k].side for k in visit.rule.reads}
    seen = {
        k: flat[k][0 if side == Side.WHOLE else jnp.asarray(at[side])[sources]]
        for k, side in sides.items()
    }
    axes = {k: None if side == Side.WHOLE else 0 for k, side in sides.items()}
    made = jax.vmap(visit.rule, (axes,), axis_size=visit.walk.entries)(seen)
    results = []
    for field, old, new in zip(visit.operands, flat, made, strict=False):
        is_taken = is_active.reshape(-1, *[1] * len(field.element))
        if field.side == Side.SYNAPSE:
            own = at[field.side]
            new = jnp.where(is_taken, new, old[own])
            results.append(old.at[own].set(new, unique_indices=True))
        elif field.side == Side.WHOLE:
            results.append(old + jnp.where(is_taken, new, 0).sum(0))
        else:
            results.append(old.at[at[field.side]].add(jnp.where(is_taken, new, 0)))
    return results


def _one_group(visit: Visit, *args: Any) -> list[Any]:
    operands, structure = visit.split(args)
    at, soundness = _elements(visit, {name: field.array for name, field in structure.items()})
    is_active = structure["events"].array[at[Side.COL if visit.walk.is_by_col else Side.ROW]]
    flat = [jnp.reshape(x.array, (visit.walk.count(x.side), *x.element)) for x in operands]
    cases = functools.partial(_apply, visit, at, is_active), lambda flat: flat[: visit.written]
    if is_traced(has_any := jnp.any(is_active)):
        made = jax.lax.cond(has_any, *cases, flat)
    else:
        made = cases[0 if has_any else 1](flat)
    # An integer has no NaN, but waits for the check all the same.
    voids = [np.nan if jnp.issubdtype(x.dtype, jnp.inexact) else x for x in flat]
    return [
        jnp.where(soundness == 1, x, void).reshape(field.array.shape)
        for x, void, field in zip(made, voids, operands, strict=False)
    ]


def evaluate(visit: Visit, args: Sequence[Any]) -> list[Any]:
    one_group = functools.partial(_one_group, visit)
    if visit.walk.groups is None:
        return one_group(*args)
    fields = (*visit.operands, *(field for _, field in visit.structure))
    return jax.vmap(one_group, tuple(0 if x.is_grouped else None for x in fields))(*args)
