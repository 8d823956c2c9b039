"""Finds a Jacobian's blocks from what the traced cell depends on, never from values.

Each component of the state's cotangent gets a label above 0. An element of any later array takes
the largest label that can reach it. With rising and then falling labels, that gives the first and
last row of each column of the Jacobian. An operation without a rule here mixes everything.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

Labels = np.ndarray
# Computes a value that is known while tracing, or gives None. Only indices ever need one.
Value = Callable[[], Any]

_ELEMENTWISE = (
    *("add", "add_any", "sub", "mul", "div", "neg", "max", "min", "select_n", "clamp"),
    *("convert_element_type", "reduce_precision", "real", "imag", "conj", "complex"),
    *("copy", "name", "pvary", "sharding_constraint", "reshard"),
)
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}


def _pad(x: Labels, filler: Labels, *, padding_config: Any, **_: Any) -> Labels:
    for axis, (low, high, gaps) in enumerate(padding_config):
        count = x.shape[axis]
        places = low + np.arange(count) * (gaps + 1)
        size = low + high + count + max(count - 1, 0) * gaps
        kept = (places >= 0) & (places < size)
        moved = np.moveaxis(x, axis, 0)
        padded = np.full((size, *moved.shape[1:]), filler, x.dtype)
        padded[places[kept]] = moved[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _broadcast(x: Labels, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Labels:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Labels, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Labels:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dot(a: Labels, b: Labels, *, dimension_numbers: Any, **_: Any) -> Labels:
    sides = []
    for x, summed, batch in zip((a, b), *dimension_numbers, strict=True):
        free = [axis for axis in range(x.ndim) if axis not in (*summed, *batch)]
        x = x.transpose(*batch, *free, *summed)
        sides.append(x.max(tuple(range(x.ndim - len(summed), x.ndim)), initial=0))
    (a, b), shared = sides, len(dimension_numbers[1][0])
    return np.maximum(
        a.reshape(a.shape + (1,) * (b.ndim - shared)),
        b.reshape(b.shape[:shared] + (1,) * (a.ndim - shared) + b.shape[shared:]),
    )


def _cumulative(x: Labels, *, axis: int, reverse: bool, **_: Any) -> Labels:
    flip = functools.partial(np.flip, axis=axis if reverse else ())
    return flip(np.maximum.accumulate(flip(x), axis))


_RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "cumsum": _cumulative,
    "dot_general": _dot,
    "pad": _pad,
    "reduce_sum": lambda x, *, axes, **_: x.max(tuple(axes), initial=0),
    "reshape": lambda x, *, new_sizes, dimensions, **_: x.transpose(
        range(x.ndim) if dimensions is None else dimensions
    ).reshape(new_sizes),
    "rev": lambda x, *, dimensions, **_: np.flip(x, tuple(dimensions)),
    "slice": _slice,
    "split": lambda x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions, **_: x.squeeze(tuple(dimensions)),
    "stack": lambda *xs, axis, **_: np.stack(xs, axis),
    "tile": lambda x, *, reps, **_: np.tile(x, reps),
    "transpose": lambda x, *, permutation, **_: x.transpose(permutation),
    "unstack": lambda x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
}


def _scatter(
    x: Labels, indices: Any, updates: Labels, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Any:
    return jax.lax.scatter_max(x, indices, updates, dimension_numbers, mode=mode)


def _gather(
    x: Labels, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **_: Any
) -> Any:
    return jax.lax.gather(x, indices, dimension_numbers, slice_sizes, mode=mode, fill_value=0)


# The operands that are indices, and the rule if they are known.
_INDEXED: dict[str, tuple[slice, Callable[..., Any]]] = {
    "dynamic_slice": (
        slice(1, None),
        lambda x, *starts, slice_sizes, **_: jax.lax.dynamic_slice(x, starts, slice_sizes),
    ),
    "dynamic_update_slice": (
        slice(2, None),
        lambda x, update, *starts, **_: jax.lax.dynamic_update_slice(x, update, starts),
    ),
    "gather": (slice(1, 2), _gather),
    "scatter": (slice(1, 2), _scatter),
    "scatter-add": (slice(1, 2), _scatter),
}


def _evaluate(eqn: Any, values: Sequence[Value], index: int) -> Any:
    operands = [value() for value in values]
    if any(operand is None for operand in operands):
        return None
    if eqn.primitive.name in _CALLS and eqn.primitive.name != "jit":
        return None  # These are not bound with the parameters that their equations hold.
    with jax.ensure_compile_time_eval():
        result = eqn.primitive.bind(*operands, **eqn.params)
    return _known(result[index] if eqn.primitive.multiple_results else result)


def _known(value: Any) -> Any:
    return None if isinstance(value, jax.core.Tracer) else value


def _through(eqn: Any, labels: list[Labels], values: list[Value]) -> Sequence[Labels]:
    """The labels of an equation's results, each of which broadcasts to its shape."""
    name = eqn.primitive.name
    if name in _CALLS:
        return _propagate(eqn.params[_CALLS[name]], labels, values)
    if name == "cond":
        each = [_propagate(branch, labels[1:], values[1:]) for branch in eqn.params["branches"]]
        return [functools.reduce(np.maximum, results) for results in zip(*each, strict=True)]
    if name in _ELEMENTWISE:
        return [functools.reduce(np.maximum, labels)]
    if name in _RULES:
        result = _RULES[name](*labels, **eqn.params)
        return result if eqn.primitive.multiple_results else [result]
    if name in _INDEXED:
        places, rule = _INDEXED[name]
        indices = [value() for value in values[places]]
        if all(index is not None for index in indices) and not any(map(np.any, labels[places])):
            operands = list(labels)
            operands[places] = indices
            with jax.ensure_compile_time_eval():
                return [np.asarray(rule(*operands, **eqn.params))]
    return [np.array(max(x.max(initial=0) for x in labels))] * len(eqn.outvars)


def _propagate(traced: Any, labels: Sequence[Labels], values: Sequence[Value]) -> list[Labels]:
    jaxpr = getattr(traced, "jaxpr", traced)
    reached = dict(zip(jaxpr.invars, labels, strict=True))
    known = dict(zip(jaxpr.invars, values, strict=True))
    for var, constant in zip(jaxpr.constvars, getattr(traced, "consts", ()), strict=False):
        known[var] = functools.partial(_known, constant)

    def read(var: Any) -> tuple[Labels, Value]:
        if hasattr(var, "val"):  # A literal.
            return np.broadcast_to(np.int32(0), var.aval.shape), lambda: var.val
        shaped = np.broadcast_to(reached.get(var, np.int32(0)), getattr(var.aval, "shape", ()))
        return shaped, known.get(var, lambda: None)

    for eqn in jaxpr.eqns:
        operands = [read(var) for var in eqn.invars]
        given = [value for _, value in operands]
        if any(var in reached for var in eqn.invars if not hasattr(var, "val")):
            results = _through(eqn, [x for x, _ in operands], given)
            reached.update(zip(eqn.outvars, results, strict=True))
            continue
        for index, var in enumerate(eqn.outvars):
            known[var] = functools.cache(functools.partial(_evaluate, eqn, given, index))
    return [read(var)[0] for var in jaxpr.outvars]


def find_reach(step: Callable[[Any, Any], Any], h: Any, x_t: Any) -> tuple[Labels, Labels]:
    """For each component of the state, the first and last that it can affect, itself included."""
    traced = jax.make_jaxpr(lambda v, h, x_t: jax.vjp(lambda h: step(h, x_t), h)[1](v))(h, h, x_t)
    size = h.shape[0]
    own = np.arange(size, dtype=np.int32)
    if traced.effects:  # A value may travel through a mutable array, out of sight.
        return np.zeros_like(own), np.full_like(own, size - 1)
    unlabelled = [np.zeros(a.shape, np.int32) for a in (h, x_t)]
    last, first = (
        np.maximum(_propagate(traced, [labels, *unlabelled], [lambda: None] * 3)[0], labels)
        for labels in (own + 1, size - own)
    )
    return size - first, last - 1


def has_custom_vjp(traced: Any) -> bool:
    """Whether a jaxpr, or any in a tuple, calls a backward rule that a user wrote."""
    if isinstance(traced, tuple):
        return any(map(has_custom_vjp, traced))
    return any(
        eqn.primitive.name == "custom_vjp_call" or has_custom_vjp(tuple(eqn.params.values()))
        for eqn in getattr(getattr(traced, "jaxpr", traced), "eqns", ())
    )


def has_blocks(reach: tuple[Labels, Labels], block: int) -> bool:
    """Whether the Jacobian lies within contiguous blocks of that size."""
    first, last = reach
    return len(first) % block == 0 and bool((first // block == last // block).all())
