"""Ranvier's product on one device.

A stored shard has all presynaptic rows, and one more, which never spikes and holds the padding.
Its reverse index has the device's slots as rows, and likewise one more.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import primitive
from ranvier._product.spec import Arrays, Format, Primitive, Reading, Spec, WeightKind
from ranvier.sharding import _exchange
from ranvier.sharding._device import Device, Value, is_float, reshaped
from ranvier.sharding._places import Kind, Place

_PER_SYNAPSE = ("indices", "permutation", "delays", "weights")
_READINGS = {"by_row": "row_reading", "by_col": "col_reading"}


def _neuron_dim(spec: Spec) -> int:
    return 1 if spec.batch_last else 2


def _dense_entries(device: Device, spec: Spec, side: str) -> Place:
    extent = device.neurons._extent
    return Place(extent, 1, 1, spec.cols) if side == "by_row" else Place(extent, 1, spec.rows, 1)


def _sharded_side(device: Device, spec: Spec, named: dict[str, Value]) -> str | None:
    """The name of the vector that lies along the sharded neurons."""
    if spec.whole[0] and spec.format == Format.GENERATED:
        return "by_row" if spec.whole[1] else "by_col"
    if spec.whole[0]:
        offsets: Any = named["indptr"].place
        return "by_row" if offsets.extent.kind == Kind.COLUMN_OFFSETS else "by_col"
    if spec.format != Format.DENSE or spec.slots > 1:
        return None
    entries = named.get("initial" if spec.primitive == Primitive.PER_SYNAPSE else "weights")
    vector = Place(device.neurons._extent, _neuron_dim(spec))
    for side in ("by_col", "by_row"):
        if entries and entries.place:
            if entries.place == _dense_entries(device, spec, side):
                return side
        elif side in named and named[side].place == vector:
            return side
    return None


def _unpacked(device: Device, spec: Spec, words: Value, place: Place) -> Value:
    """The events of packed words; if this device has just packed its own, without an exchange."""
    shape = (words.array.shape[0], *spec.vectors_shape(place.extent.whole))
    source = words
    while source.origin and source.origin.equation.primitive.name == "reshape":
        source = source.origin.operands[0]
    if source.origin and source.origin.equation.primitive.name == "ranvier_bitpack":
        (events,) = source.origin.operands
        if events.place and events.place.reshaped(events.array.shape, shape) == place:
            return reshaped(events, place, place.local_shape(shape))
    last = jnp.moveaxis(device.whole(words), place.dim, -1)
    return Value(jnp.moveaxis(_exchange.unpack(last, place.extent.whole), -1, place.dim))


def _with_silent_row(spec: Spec, arrays: Arrays) -> Arrays:
    dim = _neuron_dim(spec)

    def padded(array: jax.Array, count: int = 1) -> jax.Array:
        return jnp.pad(array, [(0, count * (axis == dim)) for axis in range(3)])

    vectors = {name: padded(arrays[name]) for name in ("by_row", "by_row_value") if name in arrays}
    if "by_row" in arrays and spec.row_reading == Reading.BITS:
        last, bits = divmod(spec.rows, 32)
        words = padded(arrays["by_row"], int(bits == 0))
        is_full = jax.lax.broadcasted_iota(np.int32, words.shape, dim) < last
        vectors["by_row"] = jnp.where(is_full, words, words & np.uint32(2**bits - 1))
    return arrays | vectors


def product(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    def reshape(x: Value, shape: tuple[int, ...]) -> Value:
        given = equation.invars[[y is x for y in operands].index(True)].aval
        whole = jax.ShapeDtypeStruct(given.shape, given.dtype)
        return device.run(jax.make_jaxpr(lambda array: array.reshape(shape))(whole), [x])[0]

    spec: Spec = equation.params["spec"]
    spec, named = spec.reshaped(dict(zip(spec.names, operands, strict=True)), reshape)
    if (side := _sharded_side(device, spec, named)) is None:
        return None
    extent, is_stored = device.neurons._extent, spec.format == Format.COMPRESSED
    vector = Place(extent, _neuron_dim(spec), spec.slots if side == "by_col" else 1)
    if is_stored or side == "by_row":
        named = {name: x for name, x in named.items() if not name.startswith("active_")}
    if side in named and getattr(spec, _READINGS[side]) == Reading.BITS:
        values = named.pop(f"{side}_value", None)
        named[side] = values or _unpacked(device, spec, named[side], vector)
        spec = spec.replace(**{_READINGS[side]: Reading.EVENTS})

    entries: Any = named["indices"].place if is_stored else _dense_entries(device, spec, side)
    result: Place | None = entries
    if spec.primitive != Primitive.PER_SYNAPSE:
        result = None if side in named else vector
    places = {side: vector, f"{side}_value": vector, "initial": result}
    if is_stored:
        places |= {name: named[name].place for name in (*_PER_SYNAPSE, "indptr") if name in named}
    if "weights" in named and named["weights"].place:  # Even if there is only one synapse.
        spec = spec.replace(weight_kind=WeightKind.PER_SYNAPSE)
    if spec.weight_kind == WeightKind.PER_SYNAPSE:
        places["weights"] = entries
    arrays = {name: device.moved(x, places.get(name)) for name, x in named.items()}

    # Where a value or a derivative sums over the neurons, padding must add nothing.
    for name in (side, f"{side}_value") if result is None or not is_stored else ():
        if name in arrays:
            arrays[name] = device.fill(vector, arrays[name])
    if "weights" in named and named["weights"].is_computed and _reads_padding(spec, arrays):
        arrays["weights"] = device.fill(entries, arrays["weights"])

    spec = _own_spec(spec, side, vector, entries, result)
    if spec.format == Format.GENERATED:
        first = extent.first(device.index).astype(np.uint32)
        arrays["generator"] += jnp.where(np.arange(5) == (3 if side == "by_row" else 4), first, 0)
        spec = spec.replace(whole=(spec.whole[0], 0))
    if is_stored:
        arrays, spec = _with_silent_row(spec, arrays), spec.replace(rows=spec.rows + 1)
    own = device.vary(primitive.bind(spec, arrays))
    if is_stored and spec.primitive == Primitive.PULL:
        own = jax.lax.slice_in_dim(own, 0, spec.rows - 1, axis=vector.dim)
    if result is None:
        return [Value(jax.lax.psum(own, device.neurons._axis))]
    return [Value(device.guard(result, own), result)]


def _reads_padding(spec: Spec, arrays: Arrays) -> bool:
    """Whether the product or its derivative multiplies the weights of the padding by zero."""
    if spec.format == Format.DENSE:
        return any(is_float(x) for name, x in arrays.items() if name.startswith("by_"))
    return any(x in arrays and getattr(spec, how) == Reading.VALUES for x, how in _READINGS.items())


def _own_spec(spec: Spec, side: str, vector: Place, entries: Any, result: Place | None) -> Spec:
    held_as = spec.held_as
    if held_as and result:
        held = result.reshaped((1, *spec.result_shape[1:]), held_as)
        held_as = held.local_shape(held_as) if held else ()
    sizes = {"rows" if side == "by_row" else "cols": vector.outer * vector.extent.local}
    if spec.format != Format.GENERATED:
        sizes["entries"] = entries.local_shape((1, spec.entries))[1]
    return spec.replace(held_as=held_as, **sizes)
