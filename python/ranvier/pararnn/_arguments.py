"""The checks that the package's functions share. `caller` names the function in an error."""

import numbers
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.pararnn import _engine
from ranvier.pararnn._engine import Array

Tree = TypeVar("Tree")


def count_of(caller: str, name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{caller}: {name} must be an integer of {least} or more, got {value!r}.")
    return int(value)


def types_of(caller: str, *arrays: Any) -> tuple[np.dtype, np.dtype]:
    """The type of a result, and the one to compute it in: float32 or float64."""
    result = jnp.result_type(float, *arrays)
    if not jnp.issubdtype(result, jnp.floating):
        raise DTypeError(
            f"{caller}: expected real numbers, got {result}. Write a complex state as blocks of 2."
        )
    return result, np.dtype(np.float64 if result.itemsize == 8 else np.float32)


def recast(tree: Tree, old: Any, new: Any) -> Tree:
    """Converts the arrays that have the type `old`, and leaves all else."""
    if old == new:
        return tree
    return jax.tree.map(lambda a: a.astype(new) if getattr(a, "dtype", 0) == old else a, tree)


def inexact_arrays(tree: Any) -> list[Any]:
    arrays = (a for a in jax.tree.leaves(tree) if isinstance(a, jax.Array | np.ndarray | np.number))
    return [array for array in arrays if jnp.issubdtype(array.dtype, jnp.inexact)]


def sequences_of(caller: str, x: ArrayLike) -> Array:
    x = jnp.asarray(x)
    if x.ndim != 3:
        raise ShapeError(
            f"{caller}: expected x of shape (batch, T, input_dim), got {x.shape}. For one "
            "sequence, pass x[None]."
        )
    return x


def initial_of(caller: str, state: Array | None, x: Array, *shape: int, dtype: Any) -> Array:
    """The state before the first step, for each sequence."""
    batch, state = len(x), jnp.zeros(shape, dtype) if state is None else state
    if state.shape not in (shape, (batch, *shape)):
        raise ShapeError(
            f"{caller}: expected initial_state of shape {(batch, *shape)} or {shape}, got "
            f"{state.shape}."
        )
    return _engine.for_each_sequence(state.astype(dtype), len(shape), x)
