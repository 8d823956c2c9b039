"""Exact steps of linear neurons."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import traced, units
from ranvier._runtime.arguments import is_traced
from ranvier.simulation._time import in_unit_of_dt

_RULE = "expected a time above 0."


def _exprel(xp: Any, x: Any) -> Any:
    # The quotient is accurate near 0, but its derivative is not.
    is_near = abs(x) < 0.25
    near, far = xp.where(is_near, x, 0), xp.where(is_near, 1, x)
    series = 1
    for k in range(13 if x.dtype == np.float64 else 7, 1, -1):
        series = 1 + near * (1 / k) * series
    return xp.where(is_near, series, xp.expm1(far) / far)


def exprel(x: Any) -> jax.Array:
    """(exp(x) - 1) / x, which is 1 at 0, with accurate derivatives there too."""
    x = jnp.asarray(units.in_unit(x, None, "exprel: x", "Divide it by its scale."))
    return _exprel(jnp, x.astype(jnp.result_type(x, float)))


class Propagators(NamedTuple):
    """The exact step of `tau_m dv/dt = -v + g + drive` and `tau_syn dg/dt = -g`:

    v, g = v_to_v * v + g_to_v * g + drive_to_v * drive, g_to_g * g
    """

    v_to_v: Any
    g_to_v: Any
    drive_to_v: Any
    g_to_g: Any


def propagators(dt: Any, tau_m: Any, tau_syn: Any) -> Propagators:
    """The factors of one step of `dt`. They are smooth where the time constants are equal.

    Arguments broadcast. Concrete ones are worked in float64, and numbers give Python floats. Traced
    ones can be differentiated. All must be above 0, and either all or none be quantities.
    """
    given = in_unit_of_dt("propagators", dt, tau_m=tau_m, tau_syn=tau_syn)
    xp: Any = jnp if is_traced(*jax.tree.leaves(given)) else np
    for name, value in given.items():
        if is_traced(*jax.tree.leaves(value)):
            time = jnp.asarray(value)
            is_good = traced.require(f"propagators: {name}", time, time > 0, _RULE)
            given[name] = jnp.where(is_good, time, np.nan)
            continue
        array = np.asarray(value, np.float64)
        if not (array > 0).all():
            raise ValueError(f"propagators: {name} is {value}; {_RULE}")
        given[name] = array if array.ndim else float(array)
    a, b = (xp.asarray(given["dt"] / given[name]) for name in ("tau_m", "tau_syn"))
    # Either order gives the same function; this one cannot overflow.
    slow, fast = xp.where(a < b, a, b), xp.where(a < b, b, a)
    factors = xp.exp(-a), a * xp.exp(-slow) * _exprel(xp, slow - fast), -xp.expm1(-a), xp.exp(-b)
    return Propagators(*(x if xp is jnp or x.ndim else float(x) for x in factors))
