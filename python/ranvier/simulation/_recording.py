"""Spikes, recorded as one bit each."""

import itertools
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ranvier._matrices import slicing
from ranvier._matrices.events.arrays import unwrap
from ranvier._matrices.events.packed import bitpack
from ranvier._product import structure
from ranvier._runtime.arguments import is_traced, split_array, whole
from ranvier._runtime.errors import ShapeError
from ranvier.simulation._state import state_class, static

# How many words are unpacked at once.
_BLOCK_WORDS = 2**18


@state_class
class Recording:
    """The spikes of some neurons. A step returns `record(spikes)`, and the loop stacks them.

    Attributes:
        words: uint32 (steps, ceil(len(neurons) / 32)). The spike of `neurons[k]` is bit k % 32 of
            word k // 32. vmap adds an axis of trials, before the steps if it is around the loop
            and after them if it is inside. `recording[i]` indexes all axes but the last.
        neurons: the recorded neurons' numbers, as a range or a tuple.
    """

    words: Any
    neurons: range | tuple[int, ...] = static()

    def __getitem__(self, index: Any) -> Self:
        leading = index if isinstance(index, tuple) else (index,)
        rest = () if any(part is ... for part in leading) else (...,)
        key = *leading, *rest, slice(None)
        axes = ("recording's",) * self.words.ndim
        return type(self)(slicing.take(self.words, key, axes, filling=0), self.neurons)

    def __len__(self) -> int:
        """The length of the first axis: the steps, unless vmap is around the loop."""
        return self.words.shape[:-1][0]

    def to_dense(self) -> np.ndarray:
        """The spikes as bool, with `neurons` on the last axis."""
        return _unpack(np.asarray(self.words), len(self.neurons))

    def events(self, start: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The step and the neuron of each spike, as int64, in order of time.

        Args:
            start: the number of the first recorded step.
        """
        start = whole("Recording.events", "start", start, -(2**63), 2**63 - 1)
        if self.words.ndim != 2:
            raise ShapeError(
                f"Recording.events: words has shape {self.words.shape}; expected (steps, words). "
                "Choose a trial with recording[trial], or recording[:, trial] if vmap is inside "
                "the loop."
            )
        steps, places = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for first, words in _blocks(np.asarray(self.words)):
            rows, columns = np.nonzero(words)
            which, bits = np.nonzero(_unpack(words[rows, columns, None], 32))
            steps.append(rows[which] + (first + start))
            places.append(columns[which] * 32 + bits)
        return np.concatenate(steps), np.array(self.neurons, np.int64)[np.concatenate(places)]

    def counts(self, axis: int | None = None) -> np.ndarray:
        """How often each neuron spiked, as int64. With trials, `axis` must be that of the steps."""
        leading = self.words.ndim - 1
        if axis is None and leading != 1:
            raise ShapeError(
                f"Recording.counts: words has shape {self.words.shape}; say which is the axis of "
                "the steps: 0 if vmap is inside the loop, 1 if it is around it."
            )
        steps = np.moveaxis(np.asarray(self.words), normalize_axis_index(axis or 0, leading), 0)
        total = np.zeros((*steps.shape[1:-1], len(self.neurons)), np.int64)
        for _, words in _blocks(steps):
            total += _unpack(words, len(self.neurons)).sum(0, dtype=np.uint32)
        return total


def _unpack(words: np.ndarray, count: int) -> np.ndarray:
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.unpackbits(octets, -1, count, "little").view(bool)


def _blocks(words: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = max(1, _BLOCK_WORDS * len(words) // max(words.size, 1))
    return ((first, words[first : first + rows]) for first in range(0, len(words), rows))


def _chosen(neurons: Any, size: int) -> range | tuple[int, ...]:
    """As a range wherever that can express them."""
    if neurons is None or isinstance(neurons, slice):
        return range(size)[neurons or slice(None)]
    if is_traced(*jax.tree.leaves(neurons)):
        raise ValueError("record: neurons is traced. Pass a slice, a list or a NumPy array.")
    ids = np.asarray(neurons)
    if ids.dtype == bool and ids.shape == (size,):
        ids = np.flatnonzero(ids)
    if ids.ndim != 1:
        raise ShapeError(f"record: neurons has shape {ids.shape}; expected one axis.")
    if ids.size == 0:
        return range(0)
    structure.check_range("record", "neurons", structure.integers("record", "neurons", ids), size)
    listed = tuple(ids.tolist())
    gaps = {b - a for a, b in itertools.pairwise(listed)} or {1}
    is_even = len(gaps) == 1 and min(gaps) > 0
    return range(listed[0], listed[-1] + 1, min(gaps)) if is_even else listed


def record(spikes: Any, neurons: Any = None) -> Recording:
    """One step's spikes, packed, for a step to return as its output.

    Args:
        spikes: events, with the neurons on the last axis.
        neurons: those to keep, as a slice, a list of numbers or a mask; all by default.
    """
    array, _ = split_array(unwrap(spikes))
    if array.ndim == 0:
        raise ShapeError("record: spikes has shape (); expected the neurons on the last axis.")
    chosen = _chosen(neurons, array.shape[-1])
    if isinstance(chosen, range) and chosen and chosen.step > 0:
        array = jax.lax.slice_in_dim(array, chosen[0], chosen[-1] + 1, chosen.step, axis=-1)
    else:
        array = array.at[..., np.array(chosen, np.int32)].get(mode="promise_in_bounds")
    return Recording(bitpack(array, -1), chosen)
