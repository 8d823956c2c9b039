"""A product whose synapses each deliver after their own delay, into a ring of time steps."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import checked, products, structure
from ranvier._product.spec import Connectivity, Operand
from ranvier._runtime import units
from ranvier._runtime.arguments import (
    Backend,
    check_floating,
    check_shape,
    check_weights,
    is_traced,
    matrix_shape,
    split_array,
)


def check_delays(where: str, delays: Any, shape: tuple[int, ...], longest: int, rule: str) -> Any:
    """One delay for each index of `shape`, flat. They are traced only if `delays` is.

    Concrete delays must be from 1 to `longest`, which `rule` explains. Kernels check traced ones.
    """
    array = structure.integers(where, "delays", delays)
    check_weights(where, "delays", array, shape)
    values = array.ravel() if is_traced(array) else np.asarray(array).ravel()
    if not is_traced(array) and values.size and (values.min() < 1 or int(values.max()) > longest):
        at = values.argmin() if values.min() < 1 else values.argmax()
        raise ValueError(f"{where}: delays[{at}] is {values[at]}; {rule}")
    flat = (math.prod(shape),)
    if array.shape == flat:
        return array
    return (jnp if is_traced(array) else np).broadcast_to(values, flat)


def deliver(
    where: str,
    conn: Connectivity,
    data: Any,
    spikes: Operand,
    ring: Any,
    *,
    delays: jax.Array,
    step: jax.Array,
    longest: int,
    backend: Backend,
) -> Any:
    """`ring`, with the weight of each synapse p that a spike reaches added in place.

    It goes to the row `(step + delays[p]) % len(ring)`. No delay may exceed `longest`.
    """
    weights, weight_unit = split_array(data)
    check_floating(where, "data", weights)
    check_weights(where, "data", weights, checked.stored_shape(conn))
    spikes, event_unit = checked.check_operand(where, "spikes", spikes, conn.rows, (1,), False)
    initial, unit = split_array(ring)
    check_floating(where, "ring", initial)
    check_shape(where, "ring", initial, (None, conn.cols))
    matrix_shape(f"{where}: the flattened ring", (conn.rows, initial.size))
    with jax.ensure_compile_time_eval():
        one = units.attach(1.0, weight_unit, event_unit)
        scale = float(units.in_unit(one, unit, f"{where}: what the synapses deliver"))
    conn = dataclasses.replace(
        conn, cols=initial.size, slots=len(initial), delays=delays, step=step
    )

    def add(weights: jax.Array) -> jax.Array:
        options: Any = {"backend": backend, "initial": initial, "longest_delay": longest}
        return products.multiply(conn, weights, spikes, push=True, **options)

    # Without the checkpoint, the gradient of a scan would store the scaled weights at every step.
    add_scaled = jax.checkpoint(lambda weights: add(weights * scale), prevent_cse=False)
    result = add(weights) if scale == 1 else add_scaled(weights)
    return units.restore(result, unit)
