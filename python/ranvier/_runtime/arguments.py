"""Checks and conversions of users' arguments. `where` names the operation in errors."""

import operator
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._runtime import units
from ranvier._runtime.errors import DTypeError, ShapeError

Array = jax.Array
Shape = tuple[int, int]
Backend = str | None

MAX_NEURONS = 2**31 - 1
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def is_traced(*arrays: Any) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_array(value: Any) -> Array:
    """A JAX array, which is concrete if `value` is, even while tracing."""
    if isinstance(value, jax.Array):
        return value
    if is_traced(*jax.tree.leaves(value)):
        return jnp.asarray(value)
    with jax.ensure_compile_time_eval():
        # A copy: on the CPU, JAX may otherwise keep looking at memory that the caller can change.
        return jnp.array(value)


def split_array(value: Any) -> tuple[Array, units.Unit]:
    plain, unit = units.split(value)
    return as_array(plain), unit


def check_no_unit(where: str, name: str, value: Any) -> None:
    """For steps, counts and indices."""
    if not units.same(unit := units.split(value)[1], None):
        raise DTypeError(
            f"{where}: {name} is in {unit}; expected no unit. For a number of steps, use to_steps."
        )


def whole(where: str, name: str, value: Any, least: int, most: int) -> int:
    """A concrete integer from `least` to `most`."""
    check_no_unit(where, name, value)
    try:
        number = operator.index(value)
    except TypeError as error:
        raise DTypeError(
            f"{where}: {name} is {value!r}; expected one integer that is not traced."
        ) from error
    if not least <= number <= most:
        raise ValueError(f"{where}: {name} is {number}; expected {least} to {most}.")
    return number


def loop_length(where: str, xs: Iterable[Any], length: Any, most: int) -> int:
    """The steps of a scan: the first axis of each of `xs`, and `length` unless it is None."""
    lengths = {np.shape(x)[:1] for x in xs}
    if length is not None:
        lengths.add((whole(where, "length", length, 0, most),))
    if len(lengths) != 1 or () in lengths:
        raise ShapeError(
            f"{where}: length and the first axes of xs are {sorted(lengths)}; expected one number "
            "of steps."
        )
    return lengths.pop()[0]


def matrix_shape(where: str, shape: Any) -> tuple[int, int]:
    try:
        rows, cols = map(operator.index, shape)
    except (TypeError, ValueError) as error:
        raise ShapeError(f"{where}: shape must be two integers, got {shape!r}.") from error
    if not (0 <= rows <= MAX_NEURONS and 0 <= cols <= MAX_NEURONS):
        raise ShapeError(f"{where}: shape is {(rows, cols)}; each side must be 0 to {MAX_NEURONS}.")
    return rows, cols


def check_floating(where: str, name: str, array: Array) -> None:
    if array.dtype.name not in _FLOATS:
        raise DTypeError(
            f"{where}: {name} has type {array.dtype}, but must be one of {', '.join(_FLOATS)}. "
            "Convert it with astype."
        )


def _is_whole(dtype: np.dtype) -> bool:
    return dtype.kind in "biu" and dtype.name not in ("int4", "uint4")


def weight_type(where: str, dtype: Any, *, floats_only: bool) -> np.dtype:
    """The argument of a matrix's `astype`. Python's `float` and `int` mean JAX's default ones."""
    expected = f"one of {', '.join(_FLOATS)}" + ("" if floats_only else ", or an integer type")
    try:
        given = np.dtype(object if dtype is None else dtype)
    except TypeError as error:
        raise DTypeError(f"{where}: dtype is {dtype!r}; expected {expected}.") from error
    if given.name not in _FLOATS and (floats_only or given.kind == "b" or not _is_whole(given)):
        raise DTypeError(
            f"{where}: dtype is {None if dtype is None else given}; expected {expected}."
        )
    held = np.dtype(jax.dtypes.canonicalize_dtype(given))
    if held != given and dtype is not float and dtype is not int:
        raise DTypeError(
            f"{where}: dtype is {given}, which needs JAX's 64-bit mode. Start that with "
            f"jax.config.update('jax_enable_x64', True), or use {held}."
        )
    return held


def check_real(where: str, name: str, array: Array) -> None:
    if not _is_whole(array.dtype) and array.dtype.name not in _FLOATS:
        raise DTypeError(
            f"{where}: {name} has type {array.dtype}, but must be bool, an integer or one of "
            f"{', '.join(_FLOATS)}. Convert it with astype."
        )


def check_shape(where: str, name: str, array: Any, *shapes: tuple[int | None, ...]) -> None:
    """`array` must have one of `shapes`, in which None stands for any batch size."""
    for shape in shapes:
        if len(shape) == array.ndim and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        ):
            return
    expected = " or ".join(str(shape).replace("None", "batch") for shape in shapes)
    raise ShapeError(f"{where}: {name} has shape {array.shape}; expected {expected}.")


def check_weights(where: str, name: str, weights: Array, stored: tuple[int, ...]) -> None:
    """There must be one weight in all, or one for each index."""
    if weights.size != 1 and weights.shape != stored:
        raise ShapeError(
            f"{where}: {name} has shape {weights.shape}, but the indices have shape {stored}. Pass "
            "one weight for each index, or a single weight for all."
        )
