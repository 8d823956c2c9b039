"""Spikes, recorded as one bit each."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ranvier._matrices import slicing
from ranvier._matrices.events.arrays import unwrap
from ranvier._matrices.events.packed import bitpack
from ranvier._product import structure
from ranvier._runtime import packages, units
from ranvier._runtime.arguments import check_no_unit, is_traced, split_array, whole
from ranvier._runtime.errors import ShapeError
from ranvier.simulation._state import state_class, static
from ranvier.simulation._time import Clock, milliseconds, step_ms

# How many words are unpacked at once.
_BLOCK_WORDS = 2**18


@state_class
class Recording:
    """The spikes of some neurons. A step returns `record(spikes)`, and the loop stacks them.

    It holds one bit for each neuron and step, so it cannot overflow. It holds no time: its methods
    take `dt`, and treat its rows as consecutive steps, of which the first has the number `start`.
    To leave out a warm-up, slice it: `recording[5000:].rates(dt)`.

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
        steps, places = _spikes(np.asarray(self.words))
        return steps + start, np.array(self.neurons, np.int64)[places]

    def _steps_first(self, where: str, axis: int | None) -> np.ndarray:
        """The words as (steps, *trials, words)."""
        leading, shape = self.words.ndim - 1, self.words.shape
        if is_traced(self.words):
            raise ValueError(f"{where}: the recording is traced. Return it from jit or the loop.")
        if leading == 0:
            raise ShapeError(
                f"{where}: words has shape {shape}, which is one step; expected an axis of the "
                "steps. Use the recording that the loop returns, or a slice of that."
            )
        if axis is None and leading != 1:
            raise ShapeError(
                f"{where}: words has shape {shape}; say which is the axis of the steps: 0 if vmap "
                "is inside the loop, 1 if it is around it."
            )
        axis = normalize_axis_index(axis or 0, leading, where)
        return np.moveaxis(np.asarray(self.words), axis, 0)

    def counts(self, axis: int | None = None) -> np.ndarray:
        """How often each neuron spiked, as int64. With trials, `axis` must be that of the steps."""
        return _counts(self._steps_first("Recording.counts", axis), len(self.neurons))

    def rates(self, dt: Any, *, axis: int | None = None) -> Any:
        """Each neuron's spikes divided by the recorded time, in Hz.

        Args:
            dt: the length of a step, as a quantity or in ms.
            axis: that of the steps, if there are trials: 0 if vmap is inside the loop, and 1 if it
                is around it.

        Returns:
            float64 (*trials, neurons), in the order of `neurons`; a quantity if `dt` is one.
        """
        where = "Recording.rates"
        words = self._steps_first(where, axis)
        if not len(words):
            raise ValueError(f"{where}: the recording has no steps. Run or slice at least one.")
        hertz = _counts(words, len(self.neurons)) * (1000 / (len(words) * step_ms(where, dt)))
        return hertz if units.same(units.split(dt)[1], None) else hertz * units.named("Hz")

    def intervals(self, dt: Any, *, axis: int | None = None) -> list[Any]:
        """The times between each neuron's consecutive spikes.

        Args:
            dt, axis: as for `rates`.

        Returns:
            A float64 array for each of `neurons`, which is empty below two spikes. It is in ms, and
            a quantity if `dt` is one. With trials, there is such a list for each.
        """
        where = "Recording.intervals"
        words, ms = self._steps_first(where, axis), step_ms(where, dt)
        unit = None if units.same(units.split(dt)[1], None) else units.named("ms")
        return self._each_train(words, lambda _, steps: units.restore(np.diff(steps) * ms, unit))

    def cv(self, *, axis: int | None = None) -> np.ndarray:
        """The coefficient of variation of each neuron's intervals: their deviation over their mean.

        It is 0 for regular firing, and near 1 for Poisson firing. The variance is divided by the
        number of intervals, as in `numpy.std`.

        Args:
            axis: as for `rates`.

        Returns:
            float64 (*trials, neurons). A neuron with fewer than three spikes has NaN.
        """

        def cv(_: int, steps: np.ndarray) -> float:
            gaps = np.diff(steps)
            return gaps.std() / gaps.mean() if len(gaps) > 1 else np.nan

        words = self._steps_first("Recording.cv", axis)
        shape = *words.shape[1:-1], len(self.neurons)
        return np.array(self._each_train(words, cv), np.float64).reshape(shape)

    def to_table(self, dt: Any, start: Any = 0, *, axis: int | None = None) -> dict[str, Any]:
        """A row for each spike, in order of time, as named columns of NumPy arrays.

        `pandas.DataFrame(recording.to_table(dt))` makes a data frame; polars and Arrow take it too.

        Args:
            dt, axis: as for `rates`.
            start: the number of the first recorded step, a `Clock` at it, or its time as a
                quantity. A spike in step k is at the time k * dt.

        Returns:
            "time_ms" and "neuron". With trials there is also "trial", by which the rows are sorted
            first; it counts through several axes of trials as `ravel` does.
        """
        where = "Recording.to_table"
        words, times = self._steps_first(where, axis), _times(where, dt, start)
        trials = [_spikes(words[:, *trial]) for trial in np.ndindex(words.shape[1:-1])]
        steps, places = np.concatenate([np.zeros((2, 0), np.int64), *trials], axis=1)
        table = {"time_ms": times(steps), "neuron": np.array(self.neurons, np.int64)[places]}
        if words.ndim == 2:
            return table
        return {"trial": np.repeat(np.arange(len(trials)), [len(s) for s, _ in trials])} | table

    def to_neo(self, dt: Any, start: Any = 0, *, axis: int | None = None) -> list[Any]:
        """A `neo.SpikeTrain` for each of `neurons`, silent ones too, for Elephant and its like.

        Times are in ms. `t_start` is the beginning of the first step and `t_stop` the end of the
        last, and the annotation "neuron" is the neuron's number. With trials, there is such a list
        for each. It needs the package `neo`.

        Args:
            dt, start, axis: as for `to_table`.
        """
        where = "Recording.to_neo"
        words, times = self._steps_first(where, axis), _times(where, dt, start)
        neo = packages.require("neo")
        span = {"t_start": times(0), "t_stop": times(len(words)), "units": "ms"}
        return self._each_train(
            words, lambda neuron, steps: neo.SpikeTrain(times(steps), neuron=neuron, **span)
        )

    def _each_train(self, words: np.ndarray, fn: Callable[[int, np.ndarray], Any]) -> list[Any]:
        """`fn(neuron, its spikes' steps)` for each neuron, in a list for each axis of trials."""
        if words.ndim > 2:
            return [self._each_train(trial, fn) for trial in words.swapaxes(0, 1)]
        steps, places = _spikes(words)
        ends = np.bincount(places, minlength=len(self.neurons)).cumsum()
        trains = np.split(steps[np.argsort(places, kind="stable")], ends)[:-1]
        return [fn(neuron, train) for neuron, train in zip(self.neurons, trains, strict=True)]


def _times(where: str, dt: Any, start: Any) -> Callable[[Any], Any]:
    """A function from a recording's rows to their times in ms."""
    ms, (plain, unit) = step_ms(where, dt), units.split(start)
    if units.same(unit, None):
        step = int(plain) if isinstance(plain, Clock) else plain
        first = whole(where, "start", step, -(2**53), 2**53)
        return lambda rows: (rows + first) * ms
    if np.ndim(plain) or not np.isfinite(plain):
        raise ValueError(f"{where}: start is {start}; expected one finite time.")
    offset = milliseconds(where, "start", units.restore(float(plain), unit))
    return lambda rows: rows * ms + offset


def _spikes(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row of each spike in (steps, words), and its place among the recorded neurons."""
    steps, places = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for first, block in _blocks(words):
        rows, columns = np.nonzero(block)
        which, bits = np.nonzero(_unpack(block[rows, columns, None], 32))
        steps.append(rows[which] + first)
        places.append(columns[which] * 32 + bits)
    return np.concatenate(steps), np.concatenate(places)


def _counts(words: np.ndarray, neurons: int) -> np.ndarray:
    total = np.zeros((*words.shape[1:-1], neurons), np.int64)
    for _, block in _blocks(words):
        total += _unpack(block, neurons).sum(0, dtype=np.uint32)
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
    check_no_unit("record", "neurons", neurons)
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
