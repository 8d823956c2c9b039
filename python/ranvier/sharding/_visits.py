"""A synapse's rule on one device, whose shards are as _products.py describes them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ranvier._product import visit as visits
from ranvier._product.spec import Format
from ranvier._product.visit_spec import Field, Side, Visit
from ranvier.sharding._device import Device, Value, is_float
from ranvier.sharding._places import Kind, Place


def _find_shards(
    device: Device, visit: Visit, values: Sequence[Value]
) -> tuple[Side, Place] | None:
    """The side of the sharded neurons, and the place of an array of synapses without groups."""
    operands, structure = visit.split(values)
    if visit.walk.is_shard:
        is_reversed = structure["indptr"].array.place.extent.kind == Kind.COLUMN_OFFSETS
        return Side.ROW if is_reversed else Side.COL, structure["indices"].array.place.at(0)
    side, extent = Side.ROW if visit.walk.is_transposed else Side.COL, device.neurons._extent
    dims = {Side.SYNAPSE: 1, side: 0}
    places = [(x.array.place, dims[x.side] + x.is_grouped) for x in operands if x.side in dims]
    is_cut = any(place == Place(extent, dim) for place, dim in places)
    return (side, Place(extent, 1)) if visit.walk.format == Format.DENSE and is_cut else None


def _with_silent_row(field: Field) -> Field:
    widths = [(0, int(axis == field.is_grouped)) for axis in range(field.array.ndim)]
    return field._replace(array=jnp.pad(field.array, widths))


def _unless_padding(visit: Visit, elements: Sequence[Any]) -> list[Any]:
    """The rule, which changes nothing and has no derivative where the last element is False."""
    *given, is_real = elements
    held = [jnp.where(is_real, x, jax.lax.stop_gradient(x)) if is_float(x) else x for x in given]
    return [
        jnp.where(is_real, new, old if field.side == Side.SYNAPSE else jnp.zeros_like(old))
        for new, old, field in zip(visit.rule(held), given, visit.operands, strict=False)
    ]


def apply(device: Device, equation: Any, values: list[Value]) -> list[Value] | None:
    visit: Visit = equation.params["visit"]
    if (found := _find_shards(device, visit, values)) is None:
        return None
    (sharded, synapses), extent, walk = found, device.neurons._extent, visit.walk
    places = {Side.SYNAPSE: synapses, sharded: Place(extent, 0), Side.RING: Place(extent, 1)}

    def place_of(field: Field) -> Place | None:
        place = places.get(field.side)
        return place and place.at(place.dim + field.is_grouped)

    def own(field: Field) -> Field:
        field = field._replace(array=device.vary(device.moved(field.array, place_of(field))))
        return _with_silent_row(field) if walk.is_shard and field.side == Side.ROW else field

    given, structure = visit.split(values)
    operands = list(map(own, given))
    sides = {"events": Side.COL if walk.is_by_col else Side.ROW, "step": Side.WHOLE}
    structure = {
        name: x._replace(array=x.array.array)
        if name == "indptr"
        else own(x._replace(side=sides.get(name, Side.SYNAPSE)))
        for name, x in structure.items()
    }
    rows, cols = (
        extent.local if side == sharded else walk.count(side) for side in (Side.ROW, Side.COL)
    )
    if walk.is_shard:
        is_real = Field(jnp.arange(rows + 1) < rows, Side.ROW)
        local = dataclasses.replace(walk, rows=rows + 1, entries=synapses.extent.local)
    else:
        is_real = Field(jnp.arange(extent.local) < extent.owned(device.index), sharded)
        local = dataclasses.replace(walk, rows=rows, entries=rows * cols)
    # Each device adds its own terms to what is whole.
    summed = [k for k in range(visit.written) if place_of(given[k]) is None]
    for k in summed:
        operands[k] = operands[k]._replace(array=jnp.zeros_like(operands[k].array))
    made = visits.run(
        dataclasses.replace(local, cols=cols, is_shard=False),
        structure,
        [*operands, is_real],
        lambda elements: _unless_padding(visit, elements),
        visit.written,
    )
    results = []
    for field, array in zip(given, made, strict=False):
        if walk.is_shard and field.side == Side.ROW:
            array = jax.lax.slice_in_dim(array, 0, rows, axis=int(field.is_grouped))
        if place := place_of(field):
            results.append(Value(device.guard(place, device.vary(array)), place))
        else:
            total = jax.lax.psum(device.vary(array), device.neurons._axis)
            results.append(Value(device.whole(field.array) + total))
    return results
