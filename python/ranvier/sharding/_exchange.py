"""Spikes pass between devices as bits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.packed import BitPackedBinary
from ranvier._product import packing
from ranvier.sharding._neurons import Partition

# No spike reaches the top bit of a device's last word.
_FAILED = np.uint32(2**31)


def words_for(neurons: int) -> int:
    return -(-neurons // 32)


def unpack(words: jax.Array, neurons: int) -> jax.Array:
    bits = words[..., None] & (np.uint32(1) << jnp.arange(32, dtype=np.uint32))
    return (bits != 0).reshape(*words.shape[:-1], 32 * words.shape[-1])[..., :neurons]


def as_events(words: jax.Array, neurons: int) -> BitPackedBinary:
    """Products read the words. Unless something else reads the value, it is never computed."""
    return BitPackedBinary.tree_unflatten(None, (unpack(words, neurons), words))


def _owned_bits(neurons: Partition, device: jax.Array) -> jax.Array:
    left = neurons._extent.owned(device) - 32 * jnp.arange(neurons.width // 32)
    some = (np.uint32(1) << left.clip(0, 31).astype(np.uint32)) - 1
    return jnp.where(left >= 32, ~np.uint32(0), some)


def exchange_bits(
    neurons: Partition, device: jax.Array, spikes: jax.Array, fault: jax.Array | None
) -> tuple[jax.Array, Any]:
    """From a device's (steps, width) events to the (steps, words) of the whole network.

    With a `fault` (see _faults.py), also those of all devices. One that has a fault sends it in
    place of spikes, since the run is void; so the news costs no collective of its own.
    """
    words = packing.pack(spikes, 1) & _owned_bits(neurons, device)
    # Each device moves its bits to their places within the network's words.
    shift = (neurons._extent.first(device) % 32).astype(np.uint32)
    before, after = jnp.pad(words, [(0, 0), (1, 0)]), jnp.pad(words, [(0, 0), (0, 1)])
    words = (after << shift) | (before >> 1 >> (31 - shift))
    if fault is not None:
        message = jnp.where(jnp.arange(words.shape[1]) == 0, fault[1], fault[0] | _FAILED)
        words = jnp.where(fault[0] > 0, message, words)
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
    if fault is None:
        return joined[:, :total], None
    value, number = every[:, 0, 0], every[:, 0, -1]
    return joined[:, :total], jnp.stack(
        [jnp.where(number >= _FAILED, number - _FAILED, 0), value], 1
    )


@jax.custom_jvp
def as_ones(spikes: jax.Array) -> jax.Array:
    """(steps, neurons) float spikes as 0 and 1, by way of bits. Derivatives travel as floats."""
    return unpack(packing.pack(spikes, 1), spikes.shape[1]).astype(spikes.dtype)


as_ones.defjvp(lambda primals, tangents: (as_ones(*primals), tangents[0]))
