"""JAX's elementwise operations and reductions, as nodes of a graph.

A rule takes the graph, the first result's abstract value, the operands and the parameters.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ranvier._fuse.graph import Graph, Refusal, Value, kind_of, spread

Rule = Callable[..., Any]

# The engine's function for each primitive that is just that.
_SAME_NAME = (
    *("eq", "ne", "lt", "le", "gt", "ge", "max", "min", "add", "sub", "mul", "div", "rem", "neg"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "population_count", "clz"),
    *("abs", "sign", "exp", "exp2", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos"),
    *("sqrt", "rsqrt", "cbrt", "floor", "ceil", "is_finite", "tan", "asin", "acos", "atan"),
    *("atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc"),
)
_FUNCTIONS = {name: name for name in _SAME_NAME} | {"add_any": "add"}
_FUNCTIONS |= {name: f"bit_{name}" for name in ("and", "or", "xor", "not")}


def _map(function: str, graph: Graph, out: Any, *operands: Value, **params: Any) -> Value:
    for name, value in params.items():
        # A mode of accuracy asks for the best there is; a tolerance would be a promise.
        if value is not None and not isinstance(value, jax.lax.AccuracyMode):
            raise Refusal(f"with {name}={value}")
    return graph.map(function, *operands)


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> Value:
    if which.dtype == bool and len(cases) == 2:
        return graph.map("select", which, *cases)
    result = cases[0]
    for k, case in enumerate(cases[1:], 1):
        result = graph.map("select", graph.map("ge", which, k), result, case)
    return result


def _integer_pow(graph: Graph, out: Any, x: Value, *, y: int) -> Value:
    """By repeated squaring, which rounds as XLA's does."""
    if y < 0:
        return graph.map("div", 1, _integer_pow(graph, out, x, y=-y))
    if y <= 1:
        return x if y else graph.broadcast(graph.scalar(1, x.dtype), x.shape)
    result = None
    while y:
        if y & 1:
            result = x if result is None else graph.map("mul", result, x)
        x, y = graph.map("mul", x, x), y >> 1
    assert result is not None
    return result


def _log2(graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    return graph.map("div", _map("log", graph, out, x, **params), math.log(2))


def _polynomial(graph: Graph, out: Any, x: Value, *lowest_first: Value, **_: Any) -> Value:
    result = lowest_first[-1]
    for coefficient in reversed(lowest_first[:-1]):
        result = graph.map("add", graph.map("mul", result, x), coefficient)
    return graph.broadcast(result, out.shape)


def _bitcast(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    if out.shape != x.shape or out.dtype.itemsize != x.dtype.itemsize:
        raise Refusal(f"from {x.dtype} to {out.dtype}, which has another width")
    return graph.map("bitcast", x, dtype=out.dtype)


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Value:
    is_away = rounding_method == jax.lax.RoundingMethod.AWAY_FROM_ZERO
    return graph.map("round" if is_away else "rint", x)


def _identity(function: str, dtype: np.dtype) -> Any:
    if function not in ("max", "min", "bit_and"):
        return function == "mul"
    if function == "bit_and":
        return ~np.zeros((), dtype)
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if function == "min" else np.iinfo(dtype).min
    return function == "min" if dtype.kind == "b" else np.inf if function == "min" else -np.inf


def _reduce(function: str, graph: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> Value:
    return graph.reduce(function, x, axes, _identity(function, x.dtype))


def _position(function: str, graph: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> Value:
    """The first NaN, or else the first extreme."""
    rank = len(x.shape)
    extreme = _reduce(function, graph, out, x, axes=axes)
    extreme = graph.broadcast(extreme, x.shape, [k for k in range(rank) if k not in axes])
    is_found = graph.map("bit_or", graph.map("eq", x, extreme), graph.map("ne", x, x))
    places = graph.iota(x.shape, spread(rank, axes, [1]))
    places = graph.map("select", is_found, x.shape[axes[0]] - 1, places)
    return graph.cast(_reduce("min", graph, out, places, axes=axes), out.dtype)


def _dot(graph: Graph, out: Any, a: Value, b: Value, **params: Any) -> Value:
    """A sum over a product of broadcasts, which the compiler never stores."""
    if isinstance(params["precision"], jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
        raise Refusal(f"with precision={params['precision']}")
    if not a.dtype == b.dtype == out.dtype or kind_of(a.dtype) == "h":
        raise Refusal(f"of {a.dtype} and {b.dtype} giving {out.dtype} (use float32 for all three)")
    (a_summed, b_summed), (a_batch, b_batch) = params["dimension_numbers"]
    # Each axis of the product, as the axes of a and b that it runs along.
    kept: list[tuple[int | None, int | None]] = list(zip(a_batch, b_batch, strict=True))
    kept += [(k, None) for k in range(len(a.shape)) if k not in (*a_summed, *a_batch)]
    kept += [(None, k) for k in range(len(b.shape)) if k not in (*b_summed, *b_batch)]
    # The innermost axis should be one along which the larger operand is contiguous.
    larger = int(b.size > a.size)
    is_kept_inside = bool(kept) and kept[-1][larger] == len((a, b)[larger].shape) - 1
    at = len(kept) - is_kept_inside
    axes = [*kept[:at], *zip(a_summed, b_summed, strict=True), *kept[at:]]
    shape = [b.shape[j] if i is None else a.shape[i] for i, j in axes]
    factors = [
        graph.view(x, shape, [0 if k is None else x.strides[k] for k in along])
        for x, along in ((a, [i for i, _ in axes]), (b, [j for _, j in axes]))
    ]
    times, plus = ("bit_and", "bit_or") if a.dtype == bool else ("mul", "add")
    return graph.reduce(plus, graph.map(times, *factors), range(at, at + len(a_summed)), 0)


def _threefry(graph: Graph, out: Any, *operands: Value) -> list[Value]:
    return [graph.map(f"threefry_{word}", *operands) for word in ("first", "second")]


RULES: dict[str, Rule] = {
    **{name: functools.partial(_map, function) for name, function in _FUNCTIONS.items()},
    "select_n": _select,
    "clamp": lambda g, out, lower, x, upper: g.map("min", g.map("max", x, lower), upper),
    "square": lambda g, out, x: g.map("mul", x, x),
    "one_minus_square": lambda g, out, x: g.map("mul", g.map("add", 1, x), g.map("sub", 1, x)),
    "log2": _log2,
    "polynomial": _polynomial,
    "integer_pow": _integer_pow,
    "pow": lambda g, out, x, y: g.map("pow", x, g.cast(y, x.dtype)),
    "round": _round,
    "convert_element_type": lambda g, out, x, **_: g.cast(x, out.dtype),
    "bitcast_convert_type": _bitcast,
    "reduce_sum": functools.partial(_reduce, "add"),
    "reduce_prod": functools.partial(_reduce, "mul"),
    **{
        f"reduce_{name}": functools.partial(_reduce, _FUNCTIONS[name])
        for name in ("max", "min", "and", "or", "xor")
    },
    "argmax": functools.partial(_position, "max"),
    "argmin": functools.partial(_position, "min"),
    "dot_general": _dot,
    "threefry2x32": _threefry,
}
