"""Events packed into words, and listed."""

from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ranvier._matrices.events.arrays import EventRepresentation, Events, unwrap
from ranvier._product import packing
from ranvier._product.spec import Operand, Reading
from ranvier._runtime.arguments import Array, check_real, split_array
from ranvier._runtime.errors import ShapeError
from ranvier._runtime.pytree import public_pytree


def _plain(where: str, events: Any) -> Array:
    array, _ = split_array(unwrap(events))
    check_real(where, "the array", array)
    return array


def bitpack(arr: Any, axis: int) -> Array:
    """The events of `arr` as uint32 words along `axis`.

    Element i is bit i % 32 of word i // 32. Padding bits are zero.
    """
    array = _plain("bitpack", arr)
    return packing.pack(array, normalize_axis_index(axis, array.ndim, "bitpack"))


@public_pytree
class BitPackedBinary(EventRepresentation):
    """Spikes with their bits packed along every axis. Products read the words."""

    def __init__(self, arr: Any) -> None:
        super().__init__(arr)

    @classmethod
    def from_array(cls, arr: Any) -> Self:
        return cls(arr)

    def _hold(self, value: Any) -> None:
        self._value = value
        self._packed = tuple(bitpack(value, axis) for axis in range(value.ndim))

    @property
    def packed(self) -> tuple[Array, ...]:
        """`packed[a]` is `bitpack(value, a)`."""
        return self._packed

    @property
    def original_shape(self) -> tuple[int, ...]:
        return self.shape

    def _operand(self, batch_last: bool) -> Operand:
        # vmap and scan may have added an axis since the words were made.
        if self.ndim != len(self._packed):
            return super()._operand(batch_last)
        # With words and floats, vmap would hold a gradient by the weights for each of a stack.
        if self.ndim > 2 and jnp.issubdtype(self.dtype, jnp.floating):
            return super()._operand(batch_last)
        neuron_axis = -2 if batch_last and self.ndim > 1 else -1
        return Operand(self._value, Reading.BITS, self._packed[neuron_axis])

    def dot(self, oc: Any) -> Any:
        """`self @ oc`."""
        return self @ oc

    def transpose(self, *axes: Any) -> Self:
        """The transposed events, still packed."""
        given = axes[0] if len(axes) == 1 and np.ndim(axes[0]) == 1 else axes
        is_default = len(given) == 0 or given[0] is None
        order = range(self.ndim)[::-1] if is_default else normalize_axis_tuple(given, self.ndim)
        value = self._value.transpose(tuple(order))
        if self.ndim != len(self._packed):
            return type(self)(value)
        packed = tuple(self._packed[axis].transpose(tuple(order)) for axis in order)
        return self.tree_unflatten(None, (value, *packed))

    def _child_names(self) -> tuple[str, ...]:
        return ("value", *(f"packed_{axis}" for axis in range(len(self._packed))))

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        return (self._value, *self._packed), None

    @classmethod
    def tree_unflatten(cls, aux_data: Any, flat_contents: Sequence[Any]) -> Self:
        events = super().tree_unflatten(aux_data, flat_contents[:1])
        events._packed = tuple(flat_contents[1:])
        return events


def _field(name: str, doc: str) -> Any:
    return property(lambda self: getattr(self, f"_{name}"), doc=doc)


@public_pytree
class CompactBinary(Events):
    """Spikes, (L,) or (L, batch), as packed words and a list of the active rows.

    Make one with `from_array`. Products read the words, and visit only the listed rows; an empty
    list stands for all of them.
    """

    packed = _field("packed", "uint32 words along the last axis.")
    active_ids = _field("active_ids", "int32 (L,): the rows with an event, then padding.")
    n_active = _field("n_active", "int32 (1,): how many of `active_ids` count.")
    value = _field("value", "The unpacked array, which receives gradients.")
    n_orig = _field("n_orig", "L.")
    batch_size = _field("batch_size", "The second axis' length, or None for a vector.")
    bit_width = _field("bit_width", "Always 32.")

    def __init__(
        self,
        packed: Any,
        active_ids: Any,
        n_active: Any,
        value: Any,
        n_orig: int,
        batch_size: int | None = None,
        bit_width: int = 32,
    ) -> None:
        if bit_width != 32:
            raise ValueError(f"CompactBinary: bit_width is {bit_width}; only 32 is supported.")
        self._packed, self._active_ids, self._n_active = packed, active_ids, n_active
        self._value = value
        self._n_orig, self._batch_size, self._bit_width = n_orig, batch_size, bit_width

    @classmethod
    def from_packed(
        cls,
        packed: Any,
        active_ids: Any,
        n_active: Any,
        value: Any,
        n_orig: int,
        batch_size: int | None = None,
        bit_width: int = 32,
    ) -> Self:
        """The constructor, by another name."""
        return cls(packed, active_ids, n_active, value, n_orig, batch_size, bit_width)

    @classmethod
    def _build(cls, x: Any, bit_width: int, *, pack: bool, list_vector: bool) -> Self:
        array = _plain("CompactBinary", x)
        if array.ndim not in ((1, 2) if pack else (1,)):
            expected = "(L,) or (L, batch)" if pack else "(L,)"
            raise ShapeError(
                f"CompactBinary: x has shape {array.shape}; expected {expected}. BitPackedBinary "
                "takes any number of axes."
            )
        packed = bitpack(array, -1) if pack else jnp.zeros(0, np.uint32)
        if list_vector or array.ndim == 2:
            ids, count = packing.compact(array)
        else:
            ids, count = jnp.zeros(len(array), np.int32), jnp.zeros(1, np.int32)
        batch = array.shape[1] if array.ndim == 2 else None
        return cls(packed, ids, count, unwrap(x), len(array), batch, bit_width)

    @classmethod
    def from_array(cls, x: Any, bit_width: int = 32) -> Self:
        """Packs and lists the events of `x`."""
        return cls._build(x, bit_width, pack=True, list_vector=True)

    @classmethod
    def from_array_light(cls, x: Any, bit_width: int = 32) -> Self:
        """As `from_array`, but leaves a vector's list empty."""
        return cls._build(x, bit_width, pack=True, list_vector=False)

    @classmethod
    def compacy_only_vector(cls, x: Any) -> Self:
        """Lists a vector's events, and leaves `packed` empty."""
        return cls._build(x, 32, pack=False, list_vector=True)

    def to_dense(self) -> Any:
        """`value`."""
        return self._value

    def _operand(self, batch_last: bool) -> Operand:
        if self.ndim != (1 if self._batch_size is None else 2):  # vmap or scan added an axis.
            return super()._operand(batch_last)
        if self.ndim == 2 and not batch_last:
            return Operand(self._value, Reading.BITS, self._packed)
        return listed(self._value, self._packed, self._active_ids, self._n_active, self.ndim - 1)

    def __repr__(self) -> str:
        shape, dtype = (getattr(self._value, name, None) for name in ("shape", "dtype"))
        return f"CompactBinary(shape={shape}, dtype={dtype}, bit_width={self._bit_width})"

    def __reduce__(self) -> tuple[Any, ...]:
        leaves, sizes = self.tree_flatten()
        return type(self), (*leaves, *sizes)

    def _child_names(self) -> tuple[str, ...]:
        return "packed", "active_ids", "n_active", "value"

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        leaves = (self._packed, self._active_ids, self._n_active, self._value)
        return leaves, (self._n_orig, self._batch_size, self._bit_width)

    @classmethod
    def tree_unflatten(cls, aux_data: Any, flat_contents: Sequence[Any]) -> Self:
        return cls(*flat_contents, *aux_data)


def listed(value: Any, packed: Any, ids: Any, count: Any, pack_axis: int) -> Operand:
    """A vector or a batch on the last axis, with words along `pack_axis` and perhaps a list."""
    if pack_axis not in (0, 1):
        raise ValueError(f"pack_axis is {pack_axis}; expected 0 (neurons) or 1 (the batch).")
    if ids is not None and np.size(packed) == 0:
        return Operand(value, Reading.EVENTS, None, ids, count)
    return Operand(value, Reading.BATCH_BITS if pack_axis else Reading.BITS, packed, ids, count)
