"""The rule of each operation that `Device.apply` cannot run on a device's parts."""

from typing import Any

from ranvier.sharding import _control, _exchange, _faults, _products, _reductions, _visits
from ranvier.sharding._device import Device, Rule, Value, bind, reshaped
from ranvier.sharding._places import Place


def _reshape(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    place, shape = operands[0].place, equation.outvars[0].aval.shape
    if place is None or equation.params["dimensions"] is not None:
        return None
    place = place.reshaped(equation.invars[0].aval.shape, shape)
    return [reshaped(operands[0], place, place.local_shape(shape))] if place else None


def _barrier(device: Device, equation: Any, operands: list[Value]) -> list[Value]:
    """Whole and sharded operands wait apart, since they differ in type."""
    results = {}
    for is_whole in (True, False):
        if group := [x for x in dict.fromkeys(operands) if (x.place is None) == is_whole]:
            for x, array in zip(group, bind(equation, [x.array for x in group]), strict=True):
                results[x] = Value(array, x.place)
    return [results[x] for x in operands]


def _bitpack(device: Device, equation: Any, operands: list[Value]) -> list[Value] | None:
    """Sharded events become the words of the whole network."""
    events = operands[0].array
    if operands[0].place != Place(device.neurons._extent, 1) or events.shape[2] != 1:
        return None
    is_news = device.fault.place is not None and len(events) > 0
    fault = device.fault.array if is_news else None
    words, faults = _exchange.exchange_bits(device.neurons, device.index, events[..., 0], fault)
    if is_news:
        device.fault = Value(_faults.first(faults))
    return [Value(words[..., None])]


RULES: dict[str, Rule] = {
    **_control.RULES,
    **_reductions.RULES,
    **dict.fromkeys(("optimization_barrier", "ranvier_barrier"), _barrier),
    # Inside a shard, no axis of the mesh is left to move an array along.
    **dict.fromkeys(("reshard", "sharding_constraint"), lambda device, _, operands: operands),
    "reshape": _reshape,
    "ranvier_bitpack": _bitpack,
    "ranvier_product": _products.product,
    "ranvier_visit": _visits.apply,
    "ranvier_check": _faults.note,
}
