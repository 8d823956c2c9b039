"""The size of a correction, relative to the states. Arrays are (batch, steps, ...)."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from ranvier.pararnn._engine import Array

# The most steps over which a component's usual size is taken.
_STRETCH = 32


def _magnitudes(array: Array) -> Array:
    """As (batch, steps, components)."""
    shape = (*array.shape[:2], math.prod(array.shape[2:]))
    return jnp.abs(jax.lax.stop_gradient(array)).reshape(shape)


def overall_size(correction: Array, states: Array) -> Array:
    """For each sequence, against each component's largest value, or 1% of any other's.

    Rounding alone never makes this large. It can hide an error where the states are small.
    """
    change, scale = (_magnitudes(array).max(1, initial=0) for array in (correction, states))
    floor = 0.01 * jnp.minimum(scale.max(1, keepdims=True, initial=0), 1)
    sizes = change / (scale + floor + jnp.finfo(states.dtype).tiny)
    # A vectorised maximum may drop NaN, but a sum cannot.
    return sizes.max(1, initial=0) + (0 * correction).sum(range(1, correction.ndim))


def _geometric_mean(sizes: Array, axis: int) -> Array:
    """Within a few percent: the bits of a float, read as an integer, follow its logarithm."""
    integer = np.dtype(f"i{sizes.dtype.itemsize}")
    bits = jax.lax.bitcast_convert_type(sizes, integer).astype(np.float32)
    mean = bits.mean(axis, keepdims=True).astype(integer)
    return jax.lax.bitcast_convert_type(mean, sizes.dtype)


def local_size(correction: Array, states: Array) -> Array:
    """For each sequence, against each component's own size at each step.

    A component that crosses zero keeps the rounding of the steps nearby, so its size is taken to be
    at least their usual one: the least geometric mean of this stretch of steps and the two beside
    it. No outlier, and no other component, can raise that much.
    """
    change, sizes = _magnitudes(correction), _magnitudes(states)
    batch, steps, components = sizes.shape
    count = max(-(-steps // _STRETCH), 1 + (steps >= 8))
    length = -(-steps // count)

    def in_stretches(array: Array) -> Array:
        if count * length > steps:
            array = jnp.pad(array, [(0, 0), (0, count * length - steps), (0, 0)], "symmetric")
        return array.reshape(batch, count, length, components)

    change, sizes = in_stretches(change), in_stretches(sizes)
    means = _geometric_mean(sizes, 2)
    beside = jnp.concatenate([means[:, :1], means, means[:, -1:]], axis=1)
    usual = jnp.minimum(means, jnp.minimum(beside[:, :-2], beside[:, 2:]))
    limits = jnp.finfo(sizes.dtype)
    # Below this, the flushing of subnormal numbers to zero is larger than rounding.
    least = float(limits.tiny) / float(limits.eps) if limits.bits > 16 else float(limits.tiny)
    return (change / jnp.maximum(jnp.maximum(sizes, usual), least)).max((1, 2, 3), initial=0)
