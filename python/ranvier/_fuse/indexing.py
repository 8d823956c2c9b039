"""JAX's operations that move elements, as nodes of a graph. Rules are as in arithmetic.py."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ranvier._fuse.arithmetic import Rule
from ranvier._fuse.graph import INDEX, Graph, Op, Refusal, Value, spread

_Mode = jax.lax.GatherScatterMode


def _offset(x: Value, starts: Sequence[int]) -> int:
    return sum(int(start) * stride for start, stride in zip(starts, x.strides, strict=True))


def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> Value:
    return (x if dimensions is None else graph.transpose(x, dimensions)).reshape(out.shape)


def _slice(
    graph: Graph, out: Any, x: Value, *, start_indices: Any, strides: Any, **_: Any
) -> Value:
    steps = [a * b for a, b in zip(x.strides, strides or [1] * len(x.shape), strict=True)]
    return graph.view(x, out.shape, steps, _offset(x, start_indices))


def _split(graph: Graph, out: Any, x: Value, *, sizes: Any, axis: int) -> list[Value]:
    return [
        graph.view(x, (*x.shape[:axis], n, *x.shape[axis + 1 :]), x.strides, at * x.strides[axis])
        for n, at in zip(sizes, itertools.accumulate(sizes, initial=0), strict=False)
    ]


def _unstack(graph: Graph, out: Any, x: Value, *, axis: int) -> list[Value]:
    parts = _split(graph, out, x, sizes=[1] * x.shape[axis], axis=axis)
    return [part.reshape(out.shape) for part in parts]


def _reverse(graph: Graph, out: Any, x: Value, *, dimensions: Any) -> Value:
    strides = [-s if k in dimensions else s for k, s in enumerate(x.strides)]
    starts = [n - 1 if k in dimensions else 0 for k, n in enumerate(x.shape)]
    return graph.view(x, x.shape, strides, _offset(x, starts))


def _tile(graph: Graph, out: Any, x: Value, *, reps: Any) -> Value:
    shape = [n for pair in zip(reps, x.shape, strict=True) for n in pair]
    return graph.broadcast(x, shape, range(1, len(shape), 2)).reshape(out.shape)


def _concatenate(graph: Graph, out: Any, *parts: Value, dimension: int) -> Value:
    result, offset = graph.add(Op.BLANK, out.shape, out.dtype), 0
    for part in parts:
        result = graph.update(result, part, result.strides, offset)
        offset += part.shape[dimension] * result.strides[dimension]
    return result


def _stack(graph: Graph, out: Any, *parts: Value, axis: int) -> Value:
    shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
    return _concatenate(graph, out, *(part.reshape(shape) for part in parts), dimension=axis)


def _pad(graph: Graph, out: Any, x: Value, fill: Value, *, padding_config: Any) -> Value:
    result = graph.broadcast(fill, out.shape)
    skips, counts, starts, steps = [], [], [], []
    for size, extent, (low, _, interior) in zip(x.shape, out.shape, padding_config, strict=True):
        # Negative padding crops.
        step = interior + 1
        skips.append(max(0, -(low // step)))
        starts.append(low + skips[-1] * step)
        counts.append(max(0, min(size - skips[-1], -((starts[-1] - extent) // step))))
        steps.append(step)
    kept = graph.view(x, counts, x.strides, _offset(x, skips))
    strides = [a * b for a, b in zip(result.strides, steps, strict=True)]
    return graph.update(result, kept, strides, _offset(result, starts))


def _iota(graph: Graph, out: Any, *, dimension: int, **_: Any) -> Value:
    return graph.cast(graph.iota(out.shape, spread(len(out.shape), [dimension], [1])), out.dtype)


def _locate(
    graph: Graph, x: Value, window: Sequence[int], starts: dict[int, Value]
) -> tuple[Value, Value]:
    """The place in `x` of a window whose starts are clamped, and whether none had to be."""
    if x.size >= 2**31:
        raise Refusal(f"in an array of {x.size:,} elements (the limit is 2**31 - 1)")
    place, fits = graph.scalar(0, INDEX), graph.scalar(True, np.dtype(bool))
    for axis, start in starts.items():
        start = start if start.dtype.itemsize >= 4 else graph.cast(start, INDEX)
        clamped = graph.map("min", graph.map("max", start, 0), x.shape[axis] - window[axis])
        fits = graph.map("bit_and", fits, graph.map("eq", start, clamped))
        place = graph.map(
            "add", place, graph.map("mul", graph.cast(clamped, INDEX), x.strides[axis])
        )
    return place, fits


def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, **_: Any) -> Value:
    place, _fits = _locate(graph, x, out.shape, dict(enumerate(starts)))
    return graph.view(x, out.shape, x.strides, shift=place)


def _dynamic_update(graph: Graph, out: Any, base: Value, x: Value, *starts: Value) -> Value:
    place, _fits = _locate(graph, base, x.shape, dict(enumerate(starts)))
    return graph.update(base, x, base.strides, shift=place)


class _Windows:
    """Where in `x` each element of a gather's result, or of a scatter's updates, lies."""

    def __init__(
        self, graph: Graph, x: Value, indices: Value, shape: Sequence[int], numbers: Any, mode: Any
    ) -> None:
        if mode not in (_Mode.CLIP, _Mode.FILL_OR_DROP, _Mode.PROMISE_IN_BOUNDS):
            raise Refusal(f"with mode={mode}")
        # Both kinds of dimension numbers have these five, in this order.
        window_axes, collapsed, indexed, x_batch, indices_batch = numbers
        spanned = [k for k in range(len(x.shape)) if k not in (*collapsed, *x_batch)]
        extents = spread(len(x.shape), spanned, [shape[k] for k in window_axes])
        batch, batch_strides = indices.shape[:-1], indices.strides[:-1]
        starts = {
            axis: graph.view(indices, batch, batch_strides, k) for k, axis in enumerate(indexed)
        }
        place, fits = _locate(graph, x, [max(n, 1) for n in extents], starts)
        if x_batch:
            strides = spread(len(batch), indices_batch, [x.strides[k] for k in x_batch])
            place = graph.map("add", place, graph.iota(batch, strides))
        self.graph, self.shape = graph, shape
        self.batch_axes = [k for k in range(len(shape)) if k not in window_axes]
        # Of each window: where it starts, and whether it lay inside `x` unclamped.
        self.place, self.fits = graph.broadcast(place, batch), graph.broadcast(fits, batch)
        self.strides = spread(len(shape), window_axes, [x.strides[k] for k in spanned])

    def per_element(self, per_window: Value) -> Value:
        return self.graph.broadcast(per_window, self.shape, self.batch_axes)

    def places(self, starts: Value) -> Value:
        if not any(self.strides):
            return self.per_element(starts)
        return self.graph.map(
            "add", self.per_element(starts), self.graph.iota(self.shape, self.strides)
        )


def _gather(graph: Graph, out: Any, x: Value, indices: Value, **params: Any) -> Value:
    if x.size == 0:
        raise Refusal("from an empty array")
    windows = _Windows(graph, x, indices, out.shape, params["dimension_numbers"], params["mode"])
    if windows.place.size == 1:
        result = graph.view(x, out.shape, windows.strides, shift=windows.place)
    else:
        result = graph.add(Op.TAKE, out.shape, x.dtype, [x, windows.places(windows.place)])
    if params["mode"] != _Mode.FILL_OR_DROP:
        return result
    return graph.map("select", windows.per_element(windows.fits), params["fill_value"], result)


def _scatter(
    function: str, graph: Graph, out: Any, base: Value, indices: Value, x: Value, **params: Any
) -> Value:
    if function == "copy" and params["update_jaxpr"] is not None:
        raise Refusal("with a function to apply")
    if x.size == 0:
        return base
    windows = _Windows(graph, base, indices, x.shape, params["dimension_numbers"], params["mode"])
    place = windows.place
    if params["mode"] != _Mode.CLIP:
        place = graph.map("select", windows.fits, -(2**31), place)
    if place.size > 1:
        return graph.scatter(function, base, windows.places(place), x)
    if function != "copy":
        x = graph.map(function, graph.view(base, x.shape, windows.strides, shift=place), x)
    return graph.update(base, x, windows.strides, shift=place)


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "squeeze": lambda g, out, x, **_: x.reshape(out.shape),
    "transpose": lambda g, out, x, permutation: g.transpose(x, permutation),
    "broadcast_in_dim": lambda g, out, x, **p: g.broadcast(x, out.shape, p["broadcast_dimensions"]),
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "rev": _reverse,
    "tile": _tile,
    "concatenate": _concatenate,
    "stack": _stack,
    "pad": _pad,
    "iota": _iota,
    "empty": lambda g, out, **_: g.broadcast(g.scalar(0, out.dtype), out.shape),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "scatter": functools.partial(_scatter, "copy"),
    **{
        f"scatter-{name}": functools.partial(_scatter, name)
        for name in ("add", "sub", "mul", "min", "max")
    },
}
