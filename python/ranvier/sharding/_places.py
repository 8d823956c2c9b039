"""Where a device's part of an array lies in the whole, and the moves between the two."""

import enum
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np


class Kind(enum.Enum):
    """What lies along an axis that is sharded."""

    NEURONS = enum.auto()
    SYNAPSES = enum.auto()
    # A matrix's offsets, by presynaptic or by postsynaptic neuron. Only products read them.
    ROW_OFFSETS = enum.auto()
    COLUMN_OFFSETS = enum.auto()
    # As long on each device as in the whole, but with values of that device's own.
    PRIVATE = enum.auto()


class Extent(NamedTuple):
    """An axis of length `whole`. Device k holds `counts[k]` of it, padded to `local`."""

    kind: Kind
    whole: int
    local: int
    counts: tuple[int, ...] = ()

    @property
    def is_padded(self) -> bool:
        return any(count < self.local for count in self.counts)

    def first(self, device: jax.Array) -> jax.Array:
        return _own(list(itertools.accumulate(self.counts[:-1], initial=0)), device)

    def owned(self, device: jax.Array) -> jax.Array:
        return _own(self.counts, device)

    def numbers(self, device: jax.Array) -> jax.Array:
        """Each slot's position in the whole. Padding repeats the device's last."""
        first = self.first(device)
        last = jnp.maximum(first + self.owned(device) - 1, 0)
        return jnp.minimum(first + jnp.arange(self.local, dtype=first.dtype), last)


def _own(by_device: Sequence[int], device: jax.Array) -> jax.Array:
    table = np.array(by_device, np.int32 if max(by_device) < 2**31 else np.int64)
    return jax.lax.dynamic_index_in_dim(table, device, 0, False, allow_negative_indices=False)


class Place(NamedTuple):
    """Axis `dim` of an array is sharded. A reshape may have merged it: (outer, extent, inner)."""

    extent: Extent
    dim: int
    outer: int = 1
    inner: int = 1

    @property
    def is_merged(self) -> bool:
        return self.outer * self.inner != 1

    def at(self, dim: int) -> Self:
        return self._replace(dim=dim)

    def local_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return self._with(shape, self.outer * self.extent.local * self.inner)

    def whole_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return self._with(shape, self.outer * self.extent.whole * self.inner)

    def reshaped(self, old: Sequence[int], new: Sequence[int]) -> Self | None:
        """The place after a reshape of the whole, unless that splits the extent."""
        before = math.prod(old[: self.dim]) * self.outer
        after = math.prod(old[self.dim + 1 :]) * self.inner
        if before * after == 0:  # Without elements, any axis of that length will do.
            same = [dim for dim, size in enumerate(new) if size == old[self.dim]]
            return self.at(same[-1]) if same else None
        for dim in reversed(range(len(new))):
            left, right = math.prod(new[:dim]), math.prod(new[dim + 1 :])
            if left * right and before % left == after % right == 0:
                return self._replace(dim=dim, outer=before // left, inner=after // right)
        return None

    def _with(self, shape: Sequence[int], *sizes: int) -> tuple[int, ...]:
        return (*shape[: self.dim], *sizes, *shape[self.dim + 1 :])

    def _apart(self, array: jax.Array, size: int) -> tuple[jax.Array, int]:
        """The array with the extent, of that size, on an axis of its own; and that axis."""
        if not self.is_merged:
            return array, self.dim
        return array.reshape(self._with(array.shape, self.outer, size, self.inner)), self.dim + 1


def _trimmed(slots: jax.Array, counts: Sequence[int], axis: int) -> jax.Array:
    """The first `counts[k]` of each device's slots, joined."""
    starts = itertools.count(0, slots.shape[axis] // len(counts))
    pairs = zip(starts, counts, strict=False)
    return jnp.concatenate([jax.lax.slice_in_dim(slots, k, k + n, 1, axis) for k, n in pairs], axis)


def taken(place: Place, device: jax.Array, whole: jax.Array) -> jax.Array:
    """The device's neurons of a whole array."""
    apart, axis = place._apart(jnp.asarray(whole), place.extent.whole)
    own = jnp.take(apart, place.extent.numbers(device), axis, mode="clip")
    return own.reshape(place.local_shape(whole.shape))


def gathered(place: Place, mesh_axis: Any, own: jax.Array) -> jax.Array:
    """The whole array, from each device's neurons."""
    apart, axis = place._apart(own, place.extent.local)
    every = jax.lax.all_gather(apart, mesh_axis, axis=axis, tiled=True, to="invarying")
    return _trimmed(every, place.extent.counts, axis).reshape(place.whole_shape(own.shape))


def filled(place: Place, device: jax.Array, own: jax.Array, filling: Any = 0) -> jax.Array:
    """The device's part, with `filling` as its padding."""
    if not place.extent.is_padded:
        return own
    apart, axis = place._apart(own, place.extent.local)
    count = place.extent.owned(device)
    is_real = jax.lax.broadcasted_iota(count.dtype, apart.shape, axis) < count
    return jax.lax.select(is_real, apart, jax.lax.full_like(apart, filling)).reshape(own.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def guarded(place: Place, device: jax.Array, own: jax.Array) -> jax.Array:
    """`own`, with no derivative in its padding.

    Padding may hold anything, so its cotangent may be zero times infinity. That must not reach
    what all neurons share.
    """
    return own


@guarded.defjvp
def _guarded_jvp(place: Place, primals: Any, tangents: Any) -> Any:
    return guarded(place, *primals), filled(place, primals[0], tangents[1])
