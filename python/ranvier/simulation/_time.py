"""Time, in whole steps."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import units
from ranvier._runtime.arguments import as_array, check_no_unit, is_traced, whole
from ranvier.simulation._state import state_class

_INT32_MAX = 2**31 - 1
# In steps. 0.15 / 0.1 is just below 1.5, and further below if 0.15 was ever a float32.
SLACK = 1e-4


def milliseconds(where: str, name: str, time: Any) -> Any:
    """A quantity of time as plain ms. Anything else is in ms already."""
    plain, unit = units.split(time)
    if units.same(unit, None):
        return plain
    return plain * units.in_unit(unit, units.named("ms"), f"{where}: {name}", "Pass a time.")


def in_unit_of_dt(where: str, dt: Any, **times: Any) -> dict[str, Any]:
    """By name, the plain parts of `dt` and of `times` in its unit."""
    dt, unit = units.split(dt)
    milliseconds(where, "dt", units.restore(1, unit))  # Refuses any unit but one of time.
    remedy = "Give dt and every time a unit of time, or give none of them a unit."
    plain = {name: units.in_unit(x, unit, f"{where}: {name}", remedy) for name, x in times.items()}
    return {"dt": dt, **plain}


def _decimal(where: str, dt: Any) -> float:
    if is_traced(dt) or np.ndim(dt) or np.asarray(dt).dtype.kind in "bcOSU" or not 0 < dt < np.inf:
        raise ValueError(f"{where}: dt is {dt}; expected one number above 0.")
    # By way of its decimal form, since a float32 0.1 would be a step out after 10**8 of them.
    return float(str(np.asarray(dt)[()]))


def step_ms(where: str, dt: Any) -> float:
    """The length of a step in ms, from a quantity or from a number of ms."""
    plain, unit = units.split(dt)
    return milliseconds(where, "dt", units.restore(_decimal(where, plain), unit))


def to_steps(time: Any, dt: Any) -> Any:
    """The whole number of steps of `dt` nearest to `time`. Halves round up.

    A time within 1/10,000 of a step below a half counts as the half.

    Args:
        time, dt: quantities in any units of time, or plain numbers in one unit.

    Returns:
        An int, or an int64 NumPy array if `time` is an array.

    Raises:
        ValueError: a time is negative, not finite, or above 0 and yet rounds to no step.
    """
    if is_traced(*jax.tree.leaves((time, dt))):
        raise ValueError("to_steps: an argument is traced. Convert outside jit, scan and vmap.")
    if units.split(time)[1] is not None:  # Converted in float32, it could round to another step.
        time = units.linear(lambda plain: np.asarray(plain, np.float64), time)
    given = in_unit_of_dt("to_steps", dt, time=time)
    dt, times = _decimal("to_steps", given["dt"]), np.asarray(given["time"], np.float64)
    steps = np.floor(times / dt + (0.5 + SLACK))
    is_good = (times == 0) | ((steps >= 1) & (steps < 2.0**53))
    if not is_good.all():
        at = np.unravel_index(np.argmin(is_good), times.shape)
        name = f"time[{', '.join(map(str, at))}]" if at else "time"
        remedy = "Shorten dt, or lengthen the time." if 0 < times[at] < dt else "Correct it."
        raise ValueError(
            f"to_steps: {name} is {times[at]}; expected 0, or from half a step of {dt} to 2**53 "
            f"steps. {remedy}"
        )
    return steps.astype(np.int64) if steps.ndim else int(steps)


@state_class
class Clock:
    """A step counter of 64 bits, which needs no 64-bit mode. `int(clock)` reads it.

    Attributes:
        low, high: its halves, as uint32.
    """

    low: jax.Array
    high: jax.Array

    @classmethod
    def at(cls, step: int = 0) -> Self:
        """The clock that reads `step`."""
        high, low = divmod(whole("Clock.at", "step", step, 0, 2**63 - 1), 2**32)
        return cls(as_array(np.uint32(low)), as_array(np.uint32(high)))

    def tick(self) -> Self:
        """The clock one step later."""
        low = self.low + np.uint32(1)
        return type(self)(low, self.high + (low == 0).astype(np.uint32))

    def since(self, start: "Clock | int") -> jax.Array:
        """The steps from `start` to now as an int32, which saturates instead of wrapping."""
        check_no_unit("Clock.since", "start", start)
        start = start if isinstance(start, Clock) else Clock.at(start)
        low = (self.low - start.low).astype(np.int32)
        borrow = (self.low < start.low).astype(np.uint32)
        high = (self.high - start.high - borrow).astype(np.int32)
        limit = jnp.where(high < 0, np.int32(-_INT32_MAX - 1), np.int32(_INT32_MAX))
        return jnp.where(high == low >> 31, low, limit)

    def phase(self, period: int) -> jax.Array:
        """The step modulo `period`, as an int32."""
        period = whole("Clock.phase", "period", period, 1, _INT32_MAX)
        modulus = np.uint32(period)

        def wrapped(x: jax.Array) -> jax.Array:
            return jnp.where(x >= modulus, x - modulus, x)

        high = jax.lax.rem(self.high, modulus)
        for _ in range(32):  # Times 2**32, without overflow.
            high = wrapped(high + high)
        return wrapped(high + jax.lax.rem(self.low, modulus)).astype(np.int32)

    def __int__(self) -> int:
        return int(self.high) << 32 | int(self.low)
