"""Delays, per projection and per synapse."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import as_operand, counted
from ranvier._matrices.stored.compressed import CSR
from ranvier._matrices.stored.fixed import FixedNumPerPre
from ranvier._product import structure
from ranvier._product.delays import check_delays, deliver
from ranvier._product.spec import Reading
from ranvier._runtime import traced
from ranvier._runtime.arguments import (
    MAX_NEURONS,
    as_array,
    check_shape,
    is_traced,
    split_array,
    whole,
)
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.simulation._barrier import barrier
from ranvier.simulation._state import state_class, static


def _plain(where: str, name: str, value: Any) -> jax.Array:
    array, unit = split_array(counted(value))
    if unit is not None:
        raise DTypeError(f"{where}: {name} has the unit {unit}; a queue holds plain numbers.")
    return array


def _with_row(ring: jax.Array, row: jax.Array, values: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(ring, values, row, 0, allow_negative_indices=False)


@state_class
class DelayedMatrix:
    """A matrix with a delay for each synapse, for `Queue.send`. Make one with `build`.

    Attributes:
        matrix: a `CSR` or `FixedNumPerPre`.
        delays: in steps, flat, in the order of the matrix's indices.
        max_delay: the longest of them. It is static, so that a short queue is always noticed.
    """

    matrix: Any
    delays: jax.Array
    max_delay: int = static()

    @classmethod
    def build(cls, matrix: Any, delays: Any) -> Self:
        """`delays` are whole steps, from 1: an array of the indices' shape, or one for all."""
        where = "DelayedMatrix.build"
        if not isinstance(matrix, CSR | FixedNumPerPre):
            raise TypeError(
                f"{where}: matrix is a {type(matrix).__name__}; expected a CSR or FixedNumPerPre. "
                "Convert it with tocsr(), and list the delays in that order."
            )
        rule = f"expected 1 to {MAX_NEURONS} steps."
        delays = check_delays(where, delays, matrix.indices.shape, MAX_NEURONS, rule)
        if is_traced(delays):
            raise ValueError(f"{where}: delays is traced. Build it outside jit, scan and vmap.")
        values = np.asarray(delays)
        longest = int(values.max(initial=1))
        narrow = values.astype(np.min_scalar_type(longest), copy=False)
        return cls(matrix, as_array(narrow), longest)


@state_class
class Queue:
    """Spikes or input on their way. What is put in with delay d comes out of the d-th next `pop`.

    Make one with `empty`, and pop it once a step. In a loop it is updated in place.

    Attributes:
        ring: (max_delay, *shape). Row (head + d) % max_delay is due in d steps.
        head: int32; the row that was popped last.
        overflowed: whether `add` has met a traced delay that did not fit, where it could not raise.
            The next `pop` of a floating-point queue then gives NaN.
    """

    ring: jax.Array
    head: jax.Array
    overflowed: jax.Array

    @classmethod
    def empty(cls, shape: int | tuple[int, ...], max_delay: int, dtype: Any = float) -> Self:
        """A queue of arrays of `shape`, for delays from 1 to `max_delay` steps."""
        where = "Queue.empty"
        sides = shape if isinstance(shape, tuple | list) else (shape,)
        sizes = [whole(where, "shape", n, 0, MAX_NEURONS) for n in sides]
        sizes.insert(0, whole(where, "max_delay", max_delay, 1, 2**30))
        if math.prod(sizes) > MAX_NEURONS:
            raise ShapeError(
                f"{where}: {max_delay} steps of shape {shape} are {math.prod(sizes):,} elements; "
                "the limit is 2**31 - 1. Use a queue for each population."
            )
        return cls(jnp.zeros(sizes, dtype), jnp.zeros((), np.int32), jnp.zeros((), bool))

    @property
    def max_delay(self) -> int:
        return self.ring.shape[self.head.ndim]

    def _row(self, delay: Any) -> jax.Array:
        if self.head.ndim:
            raise ShapeError("This is a stack of queues; use it inside vmap.")
        row = self.head + delay
        return jnp.where(row >= self.max_delay, row - self.max_delay, row)

    def _read(self, row: jax.Array) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(self.ring, row, 0, False, allow_negative_indices=False)

    def pop(self) -> tuple[Self, jax.Array]:
        """The queue one step later, and what arrives in that step."""
        head = self._row(1)
        # Unless the read is known to come first, XLA copies the whole ring, twice a step.
        ring, due = barrier(self.ring, self._read(head))
        ring = _with_row(ring, head, jnp.zeros_like(due))
        return dataclasses.replace(self, ring=ring, head=head), due

    def add(self, values: Any, delay: Any) -> Self:
        """The queue with `values` added to what arrives in `delay` steps. Booleans are or-ed."""
        where = "Queue.add"
        values = _plain(where, "values", values)
        check_shape(where, "values", values, self.ring.shape[1:], ())
        if not np.can_cast(values.dtype, self.ring.dtype, "same_kind"):
            raise DTypeError(
                f"{where}: values has type {values.dtype}, which a queue of {self.ring.dtype} "
                "cannot hold. Convert them, or give Queue.empty their dtype."
            )
        delay = structure.integers(where, "delay", delay)
        check_shape(where, "delay", delay, ())
        values, overflowed = values.astype(self.ring.dtype), self.overflowed
        if is_traced(delay):
            delay = delay if delay.dtype.itemsize >= 4 else delay.astype(np.int32)
            fits = (delay >= 1) & (delay <= self.max_delay)
            fits = traced.require(f"{where}: delay", delay, fits, self._rule())
            values, overflowed = traced.or_nan(fits, values), overflowed | ~fits
            row = self._row(jnp.where(fits, delay, 1).astype(np.int32))
        else:
            row = self._row(self._fitting(where, "delay", int(delay)))
        ring = _with_row(self.ring, row, self._read(row) + values)
        return dataclasses.replace(self, ring=ring, overflowed=overflowed)

    def send(self, spikes: Any, synapses: DelayedMatrix) -> Self:
        """The queue with `spikes @ synapses.matrix` added, each synapse after its own delay."""
        where = "Queue.send"
        if not isinstance(synapses, DelayedMatrix):
            raise TypeError(
                f"{where}: synapses is a {type(synapses).__name__}; make it with "
                "DelayedMatrix.build(matrix, delays), or use queue.add(spikes @ matrix, delay)."
            )
        self._fitting(where, "the longest delay", synapses.max_delay)
        ring = deliver(
            where,
            synapses.matrix._conn,
            _plain(where, "the matrix", synapses.matrix.data),
            as_operand(spikes, Reading.EVENTS),
            self.ring,
            delays=synapses.delays,
            step=self.head,
            longest=self.max_delay,
            backend=synapses.matrix.backend,
        )
        return dataclasses.replace(self, ring=ring)

    def _rule(self) -> str:
        return (
            f"this queue holds delays from 1 to {self.max_delay} steps. Give Queue.empty a longer "
            "max_delay; with no delay, use the values directly."
        )

    def _fitting(self, where: str, name: str, delay: int) -> int:
        if not 1 <= delay <= self.max_delay:
            raise ValueError(f"{where}: {name} is {delay}; {self._rule()}")
        return delay
