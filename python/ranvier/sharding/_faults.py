"""Bad traced values, which are noted where they occur and raised once all devices know of them.

A device that raised by itself would leave the others waiting. So each carries its first fault, as
two uint32: the number of the check, from 1, or 0 for none; and the bits of the bad value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import traced
from ranvier.sharding._device import Device, Value
from ranvier.sharding._places import Extent, Kind, Place

# The place of a fault that other devices may not know of.
OWN = Place(Extent(Kind.PRIVATE, 2, 2), 0)


class Check(NamedTuple):
    name: str
    rule: str
    dtype: Any  # Of the value's bits.


def none() -> Value:
    return Value(np.zeros(2, np.uint32))


def note(device: Device, equation: Any, operands: list[Value]) -> list[Value]:
    """The rule of `traced.require`."""
    place = operands[0].place or operands[1].place
    is_good, values = (jax.lax.stop_gradient(device.moved(x, place)) for x in operands)
    is_bad = ~is_good if place is None else device.fill(place, ~is_good)
    worst = traced.worst(~is_bad, values)
    dtype = worst.dtype if worst.dtype.itemsize == 4 else np.dtype(np.float32)
    check = Check(equation.params["name"], equation.params["rule"], dtype)
    if check not in device.checks:
        device.checks.append(check)
    bits = jax.lax.bitcast_convert_type(worst.astype(dtype), np.uint32)
    number = np.uint32(device.checks.index(check) + 1)
    found = jnp.where(np.arange(2) == 0, number, bits)
    before = device.fault.array
    fault = jnp.where(is_bad.any() & (before[0] == 0), found, before)
    device.fault = Value(fault, OWN if place else device.fault.place)
    return [operands[0]]


def first(faults: jax.Array) -> jax.Array:
    """Of one row for each device."""
    return faults[jnp.argmax(faults[:, 0] > 0)]


def agreed(device: Device) -> jax.Array:
    if device.fault.place is None:
        return device.fault.array
    return first(jax.lax.all_gather(device.fault.array, device.neurons._axis, to="invarying"))


def raise_before(results: Sequence[Any], checks: Sequence[Check], fault: jax.Array) -> list[Any]:
    """Outside the shards. Where nothing can be raised, as on a GPU, all results are NaN."""
    verdicts = [
        traced.require(name, jax.lax.bitcast_convert_type(fault[1], dtype), fault[0] != k, rule)
        for k, (name, rule, dtype) in enumerate(checks, 1)
    ]
    return traced.void_unless(verdicts, results)
