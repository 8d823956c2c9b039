"""The public operations: NumPy's arguments, turned into problems."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ranvier.layout import _arguments as arguments
from ranvier.layout._errors import InvalidProblem, Unsupported
from ranvier.layout._primitive import apply
from ranvier.layout._problem import PAD_MODES, Op, Problem

Axes = int | Sequence[int]

_MOST_PARTS = 4096  # Of one Concat plan.


def concat(arrays: Sequence[Any], axis: int | None = 0) -> jax.Array:
    """Joins arrays along an axis, in their common type. `None` flattens them first."""
    parts = [arguments.array("concat", x) for x in arrays]
    if not parts:
        raise InvalidProblem("concat: there must be at least one array to join.")
    if axis is None:
        parts, axis = [x.ravel() for x in parts], 0
    (axis,) = arguments.axes("concat", arguments.integer("concat", "axis", axis), parts[0].ndim)
    for x in parts:
        if len({(y.ndim, y.shape[:axis], y.shape[axis + 1 :]) for y in (parts[0], x)}) > 1:
            raise InvalidProblem(
                f"concat: the shapes {parts[0].shape} and {x.shape} must agree on every axis "
                f"but {axis}."
            )
    dtype = jnp.result_type(*parts)
    parts = [x if x.dtype == dtype else x.astype(dtype) for x in parts]
    if len(parts) > _MOST_PARTS:
        starts = range(0, len(parts), _MOST_PARTS)
        return concat([concat(parts[i : i + _MOST_PARTS], axis) for i in starts], axis)
    sizes = tuple(x.shape[axis] for x in parts)
    return apply("concat", Problem(Op.CONCAT, number=axis, sizes=sizes), *parts)


def fill(shape: Axes, value: Any, dtype: Any = None) -> jax.Array:
    """NumPy's `full`. The value may be traced, and may be an array that broadcasts to `shape`."""
    shape = arguments.integers("fill", "shape", shape)
    if min(shape, default=0) < 0:
        raise InvalidProblem(f"fill: the shape {shape} has a negative extent.")
    arguments.check_shape("fill", shape)
    if dtype is None and isinstance(value, int | np.integer):
        dtype = jnp.result_type(value)  # It may be narrower than the value's.
    if dtype is not None:
        value = arguments.value_as("fill", value, jax.dtypes.canonicalize_dtype(dtype))
    x = arguments.array("fill", value)
    extents = (1,) * (len(shape) - x.ndim) + x.shape
    if len(extents) > len(shape) or any(
        m not in (1, n) for m, n in zip(extents, shape, strict=True)
    ):
        raise InvalidProblem(f"fill: a value of shape {x.shape} does not broadcast to {shape}.")
    return _tile("fill", x, tuple(1 if m == n else n for m, n in zip(extents, shape, strict=True)))


def flip(x: Any, axis: Axes | None = None) -> jax.Array:
    """Reverses the given axes, or all."""
    x = arguments.array("flip", x)
    axes = range(x.ndim) if axis is None else arguments.axes("flip", axis, x.ndim)
    return apply("flip", Problem(Op.FLIP, tuple(int(a in axes) for a in range(x.ndim))), x)


def pad(x: Any, widths: Any, mode: str = "constant", *, constant_values: Any = None) -> jax.Array:
    """Extends each axis, by any width.

    Args:
        widths: one number, one (before, after), or one such pair for each axis.
        mode: "constant", "reflect", "edge", "wrap" or "symmetric".
        constant_values: for "constant", in the same forms as `widths`; zero by default. They may
            be traced.
    """
    x = arguments.array("pad", x)
    if not isinstance(mode, str) or mode not in PAD_MODES:
        raise Unsupported(
            f"pad: there is no mode {mode!r}. Choose among {', '.join(PAD_MODES)}, or use "
            "jax.numpy.pad."
        )
    if mode != "constant" and constant_values is not None:
        raise InvalidProblem(f"pad: the mode {mode!r} takes no `constant_values`.")
    sides = arguments.pairs("pad", "widths", widths, x.ndim)
    low, high = (arguments.integers("pad", "widths", [pair[i] for pair in sides]) for i in (0, 1))
    if min(low + high, default=0) < 0:
        raise InvalidProblem(f"pad: `widths` is {widths!r}; none may be negative.")
    problem = Problem(Op.PAD, low, high, mode=mode)
    (shape,) = problem.result_shapes([x.shape])
    arguments.check_shape("pad", shape)
    for axis, (before, after) in enumerate(zip(x.shape, shape, strict=True)):
        if before == 0 and after > 0 and mode != "constant":
            raise InvalidProblem(
                f"pad: axis {axis} of {x.shape} is empty, so only the constant mode can extend it."
            )
    if constant_values is None:
        return apply("pad", problem, x)

    given = arguments.pairs("pad", "constant_values", constant_values, x.ndim)
    values = [arguments.value_as("pad", v, x.dtype) for v in itertools.chain(*given)]
    if any(v.ndim > 0 for v in values):
        raise InvalidProblem(f"pad: `constant_values` is nested too deeply: {constant_values!r}.")
    distinct = {v.tobytes() if isinstance(v, np.ndarray) else None for v in values}
    if len(distinct) == 1 and (value := distinct.pop()):
        return apply("pad", Problem(Op.PAD, low, high, value=value), x)
    # Each border is written in place. As in NumPy, a later axis has the corners.
    y = apply("pad", problem, x)
    for index, value in enumerate(values):
        axis, is_after = divmod(index, 2)
        if width := (high if is_after else low)[axis]:
            border = fill((*shape[:axis], width, *shape[axis + 1 :]), value)
            y = write_slice(y, border, [0] * axis + [shape[axis] - width if is_after else 0])
    return y


def permute(x: Any, axes: Sequence[int] | None = None) -> jax.Array:
    """NumPy's `transpose`, as a copy: axis d of the result is axis `axes[d]` of `x`."""
    x = arguments.array("permute", x)
    order = range(x.ndim)[::-1] if axes is None else arguments.axes("permute", axes, x.ndim)
    if len(order) != x.ndim:
        raise InvalidProblem(f"permute: `axes` is {axes}; it must name each of the {x.ndim} axes.")
    return apply("permute", Problem(Op.PERMUTE, tuple(order)), x)


def repeat(x: Any, reps: Axes) -> jax.Array:
    """NumPy's `tile`, not its `repeat`: whole copies of `x`, `reps` of them along each axis."""
    reps = arguments.integers("repeat", "reps", reps)
    if min(reps, default=0) < 0:
        raise InvalidProblem(f"repeat: `reps` is {reps}; none may be negative.")
    return _tile("repeat", arguments.array("repeat", x), reps)


def _tile(caller: str, x: jax.Array, reps: tuple[int, ...]) -> jax.Array:
    x = x.reshape((1,) * (len(reps) - x.ndim) + x.shape)
    problem = Problem(Op.REPEAT, (1,) * (x.ndim - len(reps)) + reps)
    (shape,) = problem.result_shapes([x.shape])
    arguments.check_shape(caller, shape)
    return jnp.zeros_like(x, shape=shape) if math.prod(shape) == 0 else apply(caller, problem, x)


def roll(x: Any, shift: Axes, axis: Axes | None = None) -> jax.Array:
    """Shifts elements along axes, and around their ends. With no axis, `x` is rolled as if flat."""
    x = arguments.array("roll", x)
    if axis is None:
        return roll(x.ravel(), shift, 0).reshape(x.shape)
    shifts = arguments.integers("roll", "shift", shift)
    axes = arguments.axes("roll", axis, x.ndim, distinct=False)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidProblem(f"roll: there are {len(shifts)} shifts for {len(axes)} axes.")
    if len(shifts) != len(axes):
        shifts, axes = shifts * len(axes), axes * len(shifts)
    totals = [0] * x.ndim
    for by, along in zip(shifts, axes, strict=True):
        totals[along] = (totals[along] + by) % max(x.shape[along], 1)
    return apply("roll", Problem(Op.ROLL, tuple(totals)), x)


def _triangle(caller: str, op: Op, x: Any, k: int) -> jax.Array:
    x = arguments.array(caller, x)
    if x.ndim < 2:
        raise InvalidProblem(f"{caller}: the shape is {x.shape}; expected at least two axes.")
    diagonal = max(-x.shape[-2], min(arguments.integer(caller, "k", k), x.shape[-1]))
    return apply(caller, Problem(op, number=diagonal), x)


def tril(x: Any, k: int = 0) -> jax.Array:
    """Zeroes what lies above diagonal `k` of the last two axes."""
    return _triangle("tril", Op.TRIL, x, k)


def triu(x: Any, k: int = 0) -> jax.Array:
    """Zeroes what lies below diagonal `k` of the last two axes."""
    return _triangle("triu", Op.TRIU, x, k)


def write_slice(dest: Any, source: Any, ranges: Any) -> jax.Array:
    """`dest`, with a box replaced by `source`. Under `jit` it is written in place where XLA can.

    Args:
        source: of the same rank as `dest`. It is converted to the type of `dest`.
        ranges: for each axis, a start, a (start, end) or a slice. Negative bounds count from the
            end, and missing axes start at 0. A box that does not fit is refused, never clamped.
    """
    dest = arguments.array("write_slice", dest)
    if not isinstance(source, jax.Array):
        source = arguments.value_as("write_slice", source, dest.dtype)
    source = arguments.array("write_slice", source)
    entries = list(ranges) if arguments.is_sequence(ranges) else [ranges]
    if source.ndim != dest.ndim or not 0 < dest.ndim >= len(entries):
        raise InvalidProblem(
            f"write_slice: the destination {dest.shape} and the source {source.shape} need the "
            f"same rank, of at least 1, and at most one range for each axis; got {len(entries)}."
        )
    entries += [0] * (dest.ndim - len(entries))
    starts = tuple(map(_start_of, entries, dest.shape, source.shape))
    margins = tuple(n - m - at for n, m, at in zip(dest.shape, source.shape, starts, strict=True))
    problem = Problem(Op.WRITE_SLICE, starts, margins)
    return apply("write_slice", problem, dest, source.astype(dest.dtype))


def _start_of(entry: Any, extent: int, length: int) -> int:
    given = entry
    if isinstance(entry, slice) and entry.step in (None, 1):
        given = [
            0 if entry.start is None else entry.start,
            extent if entry.stop is None else entry.stop,
        ]
    bounds = [
        n + extent if n < 0 else n for n in arguments.integers("write_slice", "ranges", given)
    ]
    if len(bounds) == 1:
        bounds.append(bounds[0] + length)
    if len(bounds) != 2 or not 0 <= bounds[0] == bounds[1] - length <= extent - length:
        raise InvalidProblem(
            f"write_slice: the range {entry!r} must hold the source's {length} elements, within "
            f"an axis of {extent}."
        )
    return bounds[0]
