"""Spikes and input on their way."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import as_operand, counted, unwrap
from ranvier._matrices.events.unpacked import WeightedArray
from ranvier._matrices.stored.application import Rule
from ranvier._product import structure
from ranvier._product.delays import deliver
from ranvier._product.spec import Reading
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import (
    MAX_NEURONS,
    as_array,
    check_floating,
    check_shape,
    is_traced,
    whole,
)
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.simulation._barrier import barrier
from ranvier.simulation._delayed import DelayedMatrix
from ranvier.simulation._state import state_class


def _in_unit(where: str, name: str, value: Any, unit: units.Unit) -> jax.Array:
    if unit is None and (own := units.split(value)[1]) is not None:
        raise DTypeError(f"{where}: {name} has the unit {own}; give Queue.empty that unit.")
    return as_array(units.in_unit(value, unit, f"{where}: {name}", "That is the queue's unit."))


def _with_row(ring: jax.Array, row: jax.Array, values: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(ring, values, row, 0, allow_negative_indices=False)


@state_class
class Queue:
    """Spikes or input on their way. What is put in with delay d comes out of the d-th next `pop`.

    Make one with `empty`, and pop it once a step. In a loop it is updated in place.

    Attributes:
        ring: (max_delay, *shape). Row (head + d) % max_delay is due in d steps. Any trials
            come before those axes.
        head: int32; the row that was popped last. With trials, it has an axis for them: of one
            element, if they share it.
        overflowed: whether `add` has met a traced delay that did not fit, where it could not raise.
            The next `pop` of a floating-point queue then gives NaN.
    """

    ring: jax.Array
    head: jax.Array
    overflowed: jax.Array

    @classmethod
    def empty(
        cls,
        shape: int | tuple[int, ...],
        max_delay: int,
        dtype: Any = float,
        *,
        trials: int | None = None,
        unit: Any = None,
    ) -> Self:
        """A queue of arrays of `shape`, for delays from 1 to `max_delay` steps.

        Args:
            trials: all that goes in and comes out then has a first axis of that length.
            unit: a brainunit unit, for a queue of quantities.
        """
        where = "Queue.empty"
        sides = shape if isinstance(shape, tuple | list) else (shape,)
        sizes = [whole(where, "shape", n, 0, MAX_NEURONS) for n in sides]
        sizes.insert(0, whole(where, "max_delay", max_delay, 1, 2**30))
        batch = [] if trials is None else [whole(where, "trials", trials, 1, MAX_NEURONS)]
        if (size := math.prod(batch + sizes)) > MAX_NEURONS:
            raise ShapeError(
                f"{where}: {max_delay} steps of shape {shape} are {size:,} elements; "
                "the limit is 2**31 - 1. Use a queue for each population."
            )
        if unit is not None and units.split(unit)[1] is not unit:
            raise TypeError(f"{where}: unit is {unit!r}; expected one such as brainunit.nS.")
        ring, shared = units.restore(jnp.zeros(batch + sizes, dtype), unit), [1] * len(batch)
        return cls(ring, jnp.zeros(shared, np.int32), jnp.zeros(shared, bool))

    @property
    def max_delay(self) -> int:
        return self.ring.shape[self.head.ndim]

    def _by_trial(self, change: Callable[..., Any], x: Any = None) -> tuple[Self, Any]:
        """`change(queue, x)` gives one trial's queue, and any array."""
        trials = self.ring.shape[0]
        if x is not None and x.shape[:1] != (trials,):
            raise ShapeError(f"A queue of {trials} trials got an array of shape {x.shape}.")
        if len(self.head) > 1:
            return jax.vmap(change)(self, x)
        axes: Any = type(self)(0, None, None)  # type: ignore[arg-type]
        one = dataclasses.replace(self, head=self.head[0], overflowed=self.overflowed[0])
        new, result = jax.vmap(change, (axes, 0), (axes, 0))(one, x)
        return dataclasses.replace(
            new, head=new.head[None], overflowed=new.overflowed[None]
        ), result

    def _row(self, delay: Any) -> jax.Array:
        row = self.head + delay
        return jnp.where(row >= self.max_delay, row - self.max_delay, row)

    def _read(self, row: jax.Array) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(
            units.split(self.ring)[0], row, 0, False, allow_negative_indices=False
        )

    def pop(self) -> tuple[Self, jax.Array]:
        """The queue one step later, and what arrives in that step."""
        if self.head.ndim:
            return self._by_trial(lambda queue, _: queue.pop())
        head, (ring, unit) = self._row(1), units.split(self.ring)
        # Unless the read is known to come first, XLA copies the whole ring, twice a step.
        ring, due = barrier(ring, self._read(head))
        ring = units.restore(_with_row(ring, head, jnp.zeros_like(due)), unit)
        return dataclasses.replace(self, ring=ring, head=head), units.restore(due, unit)

    def add(self, values: Any, delay: Any) -> Self:
        """The queue with `values` added to what arrives in `delay` steps. Booleans are or-ed."""
        where = "Queue.add"
        values, (ring, unit) = counted(values), units.split(self.ring)
        if (axes := self.head.ndim) and values.ndim == 0:
            return self._by_trial(lambda queue, _: (queue.add(values, delay), None))[0]
        if self.head.ndim:
            check_shape(where, "values", values, ring.shape[:axes] + ring.shape[axes + 1 :], ())
            return self._by_trial(lambda queue, x: (queue.add(x, delay), None), values)[0]
        values = _in_unit(where, "values", values, unit)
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
        ring = units.restore(_with_row(ring, row, self._read(row) + values), unit)
        return dataclasses.replace(self, ring=ring, overflowed=overflowed)

    def send(self, spikes: Any, synapses: DelayedMatrix) -> Self:
        """The queue with `spikes @ synapses.matrix` added, each synapse after its own delay."""
        where = "Queue.send"
        self._check(where, synapses)
        if self.head.ndim and not isinstance(spikes, WeightedArray):
            spikes = unwrap(spikes)  # Packed words cannot be cut by trial.
        return self._deliver(spikes, synapses.split())

    def deliver_on_pre(
        self,
        rule: Rule,
        pre_spike: Any,
        synapses: DelayedMatrix,
        *,
        edge_state: Any = None,
        pre_vals: Any = None,
        post_vals: Any = None,
        params: Any = None,
    ) -> tuple[Any, Self]:
        """As a matrix's `deliver_on_pre`. Returns the state, and the queue with the amounts added.

        The rule runs now, when the spike is fired. Its amount arrives after the synapse's delay.
        """
        where = "Queue.deliver_on_pre"
        self._check(where, synapses)
        if self.head.ndim:
            raise ShapeError(f"{where}: the queue has trials. Map one without them with jax.vmap.")
        trees = edge_state, pre_vals, post_vals
        application = synapses.matrix._application(where, rule, pre_spike, trees, params)
        (ring, unit), amounts = units.split(self.ring), jax.tree.leaves(application.amounts)
        check_floating(where, "the queue", ring)
        if len(amounts) != 1:
            raise TypeError(f"{where}: the rule delivers {len(amounts)} arrays; a queue takes one.")
        expected = (synapses.matrix.shape[1], *amounts[0].shape)
        if ring.shape[1:] != expected:
            raise ShapeError(
                f"{where}: the queue holds arrays of shape {ring.shape[1:]}; expected {expected}."
            )
        ones = jax.tree.map(lambda _: 1.0, application.amounts)
        (one,) = jax.tree.leaves(ones, lambda x: units.split(x)[1] is not None)
        with jax.ensure_compile_time_eval():
            scale = float(_in_unit(where, "the amount", one, unit))
        state, ring = application.run_into(ring, self.head, scale, synapses._parts())
        return state, dataclasses.replace(self, ring=units.restore(ring, unit))

    def _check(self, where: str, synapses: DelayedMatrix) -> None:
        if not isinstance(synapses, DelayedMatrix):
            raise TypeError(
                f"{where}: synapses is a {type(synapses).__name__}; make it with "
                "DelayedMatrix.from_edges or DelayedMatrix.build, or use "
                "queue.add(spikes @ matrix, delay)."
            )
        self._fitting(where, "the longest delay", synapses.max_delay)

    def _deliver(self, spikes: Any, parts: tuple[DelayedMatrix, ...]) -> Self:
        where, ring = "Queue.send", self.ring
        if self.head.ndim:
            return self._by_trial(lambda queue, x: (queue._deliver(x, parts), None), spikes)[0]
        if ring.ndim > 2:
            raise ShapeError(
                f"{where}: the queue holds arrays of shape {ring.shape[1:]}; expected one axis. "
                "For a batch, use Queue.empty(neurons, max_delay, trials=...)."
            )
        for part in parts:
            if units.split(ring)[1] is None:
                _in_unit(where, "the matrix", part.matrix.data, None)
            ring = deliver(
                where,
                part.matrix._conn,
                part.matrix.data,
                as_operand(spikes, Reading.EVENTS),
                ring,
                delays=part.delays,
                step=self.head,
                longest=self.max_delay,
                backend=part.matrix.backend,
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
