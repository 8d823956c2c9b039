"""The one thing that passes between devices: spikes, as bits."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._events.packed import BitPackedBinary
from ranvier._ops import packing
from ranvier.sharding._neurons import Partition, trimmed


def words_for(neurons: int) -> int:
    return -(-neurons // 32)


def unpack(words: jax.Array, neurons: int) -> jax.Array:
    bits = words[..., None] & (np.uint32(1) << jnp.arange(32, dtype=np.uint32))
    return (bits != 0).reshape(*words.shape[:-1], -1)[..., :neurons]


def as_events(words: jax.Array, neurons: int) -> BitPackedBinary:
    """Products read the words. Unless something else reads the value, it is never computed."""
    return BitPackedBinary.tree_unflatten(None, (unpack(words, neurons), words))


def _owned_bits(neurons: Partition) -> jax.Array:
    left = neurons._own(neurons._counts) - 32 * jnp.arange(neurons.width // 32)
    some = (np.uint32(1) << left.clip(0, 31).astype(np.uint32)) - 1
    return jnp.where(left >= 32, ~np.uint32(0), some)


def exchange_bits(neurons: Partition, spikes: jax.Array) -> jax.Array:
    """From a device's (steps, width) events to the (steps, words) of the whole network."""
    words = packing.pack(spikes, 1) & _owned_bits(neurons)
    # Each device moves its bits to their places within the network's words.
    shift = neurons._own([first % 32 for first in neurons.bounds[:-1]]).astype(np.uint32)
    before, after = jnp.pad(words, [(0, 0), (1, 0)]), jnp.pad(words, [(0, 0), (0, 1)])
    words = (after << shift) | (before >> 1 >> (31 - shift))
    every = jax.lax.all_gather(words, neurons._axis, to="invarying")
    # Neighbours share a word, but no bit, so adding joins them.
    total = words_for(neurons.neurons)
    joined = jax.lax.scatter_add(
        jnp.zeros((len(words), total + words.shape[1]), np.uint32),
        np.array(neurons.bounds[:-1], np.int32)[:, None] // 32,
        every,
        jax.lax.ScatterDimensionNumbers((1, 2), (), (1,)),
        mode="promise_in_bounds",
    )
    return joined[:, :total]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def exchange_floats(neurons: Partition, spikes: jax.Array) -> jax.Array:
    """The same as (steps, neurons) of 0 and 1. Only derivatives travel as floats."""
    return unpack(exchange_bits(neurons, spikes), neurons.neurons).astype(spikes.dtype)


@exchange_floats.defjvp
def _jvp(neurons: Partition, primals: Any, tangents: Any) -> Any:
    every = jax.lax.all_gather(tangents[0], neurons._axis, axis=1, tiled=True, to="invarying")
    return exchange_floats(neurons, *primals), trimmed(every, neurons._counts)
