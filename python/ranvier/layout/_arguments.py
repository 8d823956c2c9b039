"""NumPy's ways of giving axes, widths and values, checked and made plain."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier.layout._errors import AxisError, InvalidProblem, Unsupported

MAX_RANK = 8
MAX_ELEMENTS = 2**56


def check_shape(caller: str, shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise Unsupported(
            f"{caller}: the rank is {len(shape)}, and the most is {MAX_RANK}. Merge adjacent axes."
        )
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise Unsupported(f"{caller}: the shape {shape} is beyond the limit of 2**56 elements.")


def array(caller: str, x: Any) -> jax.Array:
    x = x if isinstance(x, jax.Array) else jnp.asarray(x)
    if jnp.issubdtype(x.dtype, jax.dtypes.extended):
        raise Unsupported(f"{caller}: cannot move {x.dtype}. Use jax.numpy for such arrays.")
    check_shape(caller, x.shape)
    return x


def integer(caller: str, name: str, value: Any) -> int:
    if isinstance(value, jax.core.Tracer):
        raise InvalidProblem(
            f"{caller}: `{name}` is traced, but a plan needs it when it is made. Make it a static "
            "argument, or use jax.numpy or jax.lax."
        )
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidProblem(f"{caller}: `{name}` must hold integers; got {value!r}.") from None


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def integers(caller: str, name: str, values: Any) -> tuple[int, ...]:
    """One integer or a sequence of them."""
    return tuple(integer(caller, name, v) for v in (values if is_sequence(values) else [values]))


def axes(caller: str, given: Any, rank: int, *, distinct: bool = True) -> tuple[int, ...]:
    named = integers(caller, "axis", given)
    for axis in named:
        if not -rank <= axis < rank:
            raise AxisError(f"{caller}: axis {axis} does not exist in an array of rank {rank}.")
    found = tuple(axis % rank for axis in named)
    if distinct and len(set(found)) < len(found):
        raise InvalidProblem(f"{caller}: {named} names an axis twice.")
    return found


def pairs(caller: str, name: str, given: Any, rank: int) -> list[tuple[Any, ...]]:
    """A (before, after) for each axis, from anything that broadcasts to (rank, 2)."""
    rows = list(given) if is_sequence(given) else [given]
    table = [tuple(row) if is_sequence(row) else None for row in rows]
    table = [tuple(rows)] if not any(table) else table
    if len(table) not in (1, rank) or any(row is None or len(row) not in (1, 2) for row in table):
        raise InvalidProblem(
            f"{caller}: `{name}` must be one number, one (before, after), or one such pair for "
            f"each of the {rank} axes; got {given!r}."
        )
    return [(row[0], row[-1]) for row in table if row] * (rank if len(table) == 1 else 1)


def value_as(caller: str, value: Any, dtype: Any) -> Any:
    """A NumPy array of that type, or a JAX array if the value is traced."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value).astype(dtype)
    given = np.asarray(value)
    if given.dtype.kind in "SUMm" or any(v is None for v in given.flat if given.dtype == object):
        raise InvalidProblem(f"{caller}: the value must be a number; got {value!r}.")
    if jnp.issubdtype(dtype, jnp.integer) and given.size > 0:
        limits = jnp.iinfo(dtype)
        least, most = (np.asarray(v).item() for v in (given.real.min(), given.real.max()))
        if not (limits.min - 1 < least and most < limits.max + 1):
            raise InvalidProblem(f"{caller}: {np.dtype(dtype)} cannot hold the value {value!r}.")
    return given.astype(dtype)
