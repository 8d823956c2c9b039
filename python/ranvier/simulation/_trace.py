"""A trace that is brought up to date only when an event needs it."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import structure
from ranvier._runtime import traced, units
from ranvier._runtime.arguments import as_array, is_traced
from ranvier._runtime.errors import DTypeError
from ranvier.simulation._state import state_class
from ranvier.simulation._time import Clock


def _as_clock(now: Any) -> Clock:
    if isinstance(now, Clock):
        return now
    step = structure.integers("LazyTrace", "the step", now)
    if not is_traced(step):
        wide = np.asarray(step, np.int64)
        return Clock(as_array(wide.astype(np.uint32)), as_array((wide >> 32).astype(np.uint32)))
    high = step >> 32 if step.dtype.itemsize == 8 else -(step < 0).astype(np.int32)
    return Clock(step.astype(np.uint32), high.astype(np.uint32))


@state_class
class LazyTrace:
    """Values that decay exponentially, and cost nothing between their events.

    Each keeps the whole step of its last change, so no rounding builds up from step to step. It
    suits the state of a synapse's rule. `now` is a `Clock` or an integer, and `tau` is in steps.

    Attributes:
        value: as it was at `changed`.
        changed: a `Clock` with an element for each value.
    """

    value: Any
    changed: Clock

    @classmethod
    def of(cls, value: Any, now: Any = 0) -> Self:
        """The trace that has those values at that step."""
        value = units.linear(jnp.asarray, value)
        if not jnp.issubdtype(value.dtype, jnp.floating):
            raise DTypeError(f"LazyTrace.of: value has type {value.dtype}; expected floats.")
        return cls(value, jax.tree.map(lambda x: jnp.broadcast_to(x, value.shape), _as_clock(now)))

    def at(self, now: Any, tau: Any) -> Any:
        """`value * exp(-(now - changed) / tau)`."""
        if (unit := units.split(tau)[1]) is not None:
            raise DTypeError(f"LazyTrace: tau is in {unit}; expected steps. Divide it by the step.")
        if not is_traced(tau) and not np.all(np.asarray(tau) > 0):
            raise ValueError(f"LazyTrace: tau is {tau}; expected a number of steps above 0.")
        wide = jnp.promote_types(self.value.dtype, np.float32)
        decay = jnp.exp(-_as_clock(now).since(self.changed).astype(wide) / tau)
        decay = traced.or_nan(tau > 0, decay) if is_traced(tau) else decay
        return self.value * decay.astype(self.value.dtype)

    def add(self, now: Any, tau: Any, amount: Any) -> Self:
        """The trace after it has decayed until `now`, and gained `amount`."""
        if units.split(amount)[1] is not None or is_traced(amount) or np.any(amount):  # 0 fits any.
            unit = units.split(self.value)[1]
            units.in_unit(amount, unit, "LazyTrace.add: amount", "That is the trace's unit.")
        return self.of(self.at(now, tau) + amount, now)
