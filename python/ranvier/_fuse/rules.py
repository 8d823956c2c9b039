"""For each of JAX's primitives that has no jaxpr, the builder's calls that compute it.

A rule takes the graph, the first result's abstract value, the operands and the parameters.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ranvier._fuse.graph import Graph, Refusal, Value
from ranvier._runtime import routines

Rule = Callable[..., Any]
_Mode = jax.lax.GatherScatterMode

# The engine's function for each primitive that is just that.
_SAME_NAME = (
    *("eq", "ne", "lt", "le", "gt", "ge", "max", "min", "add", "sub", "mul", "div", "rem", "neg"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "population_count", "clz"),
    *("abs", "sign", "exp", "exp2", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos"),
    *("sqrt", "rsqrt", "cbrt", "floor", "ceil", "is_finite", "tan", "asin", "acos", "atan"),
    *("atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc", "erf_inv", "lgamma"),
    "nextafter",
)
_FUNCTIONS = {name: name for name in _SAME_NAME} | {"add_any": "add"}
_FUNCTIONS |= {name: f"bit_{name}" for name in ("and", "or", "xor", "not")}
_REDUCTIONS = {name: _FUNCTIONS[name] for name in ("max", "min", "and", "or", "xor")}
_REDUCTIONS |= {"sum": "add", "prod": "mul"}
_IDENTITIES = (
    *("copy", "stop_gradient", "name", "optimization_barrier", "ranvier_barrier"),
    *("pvary", "reshard"),
)


def _map(function: str, graph: Graph, out: Any, *operands: Value, **params: Any) -> Value:
    for name, value in params.items():
        # A mode of accuracy asks for the best there is; a tolerance would be a promise.
        if value is not None and not isinstance(value, jax.lax.AccuracyMode):
            raise Refusal(f"with {name}={value}")
    if function == "add" and graph.is_derivative and out.dtype.name.endswith("float16"):
        # A value that is only moved has cotangents to add. Through float32 they round the same.
        wide = (graph.cast(x, np.dtype(np.float32)) for x in operands)
        return graph.cast(graph.map(function, *wide), out.dtype)
    return graph.map(function, *operands)


def _log2(graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    return graph.map("div", _map("log", graph, out, x, **params), graph.known(math.log(2), x.dtype))


def _one_minus_square(graph: Graph, out: Any, x: Value) -> Value:
    one = graph.power(x, 0)
    return graph.map("mul", graph.map("add", one, x), graph.map("sub", one, x))


def _polynomial(graph: Graph, out: Any, x: Value, *lowest_first: Value, **_: Any) -> Value:
    result = lowest_first[-1]
    for coefficient in reversed(lowest_first[:-1]):
        result = graph.map("add", graph.map("mul", result, x), coefficient)
    return graph.broadcast(result, out.shape)


def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Value:
    is_away = rounding_method == jax.lax.RoundingMethod.AWAY_FROM_ZERO
    return graph.map("round" if is_away else "rint", x)


def _threefry(graph: Graph, out: Any, *operands: Value) -> list[Value]:
    return [graph.map(f"threefry_{word}", *operands) for word in ("first", "second")]


def _counters(graph: Graph, out: Any, **_: Any) -> list[Value]:
    """The high and the low words of each element's position."""
    low = graph.positions([math.prod(out.shape)], 0, out.dtype)
    return [graph.zeros(out.dtype, out.shape), graph.reshape(low, out.shape)]


def _compare_ranks(function: str, graph: Graph, out: Any, *operands: Value) -> Value:
    return graph.map(function, *map(graph.ranks_of, operands))


def _reduce(function: str, graph: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> Value:
    # Transposing a broadcast leaves such sums, which would hide the trials from the engine.
    if graph.is_derivative and all(x.shape[axis] == 1 for axis in axes):
        return graph.reshape(x, out.shape)
    return graph.reduce(function, x, axes)


def _position(extreme: str, graph: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> Value:
    return graph.cast(graph.position_of(extreme, x, axes), out.dtype)


def _check_factors(out: Any, a: Value, b: Value, precision: Any) -> None:
    if isinstance(precision, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset):
        raise Refusal(f"with precision={precision}")
    if a.dtype != out.dtype:
        raise Refusal(f"of {a.dtype} and {b.dtype} giving {out.dtype} (use float32 for all three)")


def _dot(graph: Graph, out: Any, a: Value, b: Value, **params: Any) -> Value:
    _check_factors(out, a, b, params["precision"])
    summed, batch = params["dimension_numbers"]
    return graph.contract(a, b, *summed, *batch)


def _sliding(window: Any, params: dict[str, Any], *dilations: str) -> list[Any]:
    """The fields of the builder's `Sliding`."""
    sides = np.reshape(params["padding"], (-1, 2)).T.astype(int).tolist()
    spacings = (params.get(name, [1] * len(window)) for name in dilations)
    return [window, params["window_strides"], *sides, *spacings]


def _convolve(graph: Graph, out: Any, x: Value, kernel: Value, **params: Any) -> Value:
    _check_factors(out, x, kernel, params["precision"])
    orders = params["dimension_numbers"]
    window = [kernel.shape[axis] for axis in orders.rhs_spec[2:]]
    sliding = _sliding(window, params, "lhs_dilation", "rhs_dilation")
    groups = params["feature_group_count"], params["batch_group_count"]
    return graph.convolve(x, kernel, *sliding, *orders, *groups)


def _pooling(params: dict[str, Any]) -> list[Any]:
    return _sliding(params["window_dimensions"], params, "base_dilation", "window_dilation")


def _pool(function: str, graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    return graph.pool(function, x, *_pooling(params))


def _at_extremes(name: str, graph: Graph, out: Any, values: Value, x: Value, **params: Any) -> Any:
    extreme = {"ge": "max", "le": "min"}[params["select_prim"].name]
    return graph.call(name, extreme, x, values, *_pooling(params))


def _cumulate(function: str, graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    return graph.cumulate(function, x, params["axis"], params["reverse"])


def _solve_tridiagonal(graph: Graph, out: Any, *operands: Value, **params: Any) -> Value:
    if params.get("perturb_singular"):
        raise Refusal("with perturb_singular=True")
    return graph.solve_tridiagonal(*operands)


def _call_kernel(graph: Graph, out: Any, *operands: Value, **params: Any) -> list[Value]:
    outs = params["result_avals"]
    if (prepare := routines.BY_TARGET.get(params["target_name"])) is None:
        raise Refusal(f"of {params['target_name']!r}, which is no CPU kernel that Ranvier built")
    layouts = (*params["input_layouts"], *params["output_layouts"])
    if any(list(layout) != sorted(layout, reverse=True) for layout in layouts):
        raise Refusal("with arrays that are not row-major")
    attributes = {name: getattr(x, "val", x) for name, x in params["attributes"]}
    name, settings = prepare(len(operands), len(outs), attributes)
    aliases = np.reshape(params["input_output_aliases"], (-1, 2)).T.astype(int).tolist()
    like = [graph.zeros(x.dtype, x.shape) for x in outs]
    return graph.call("call_routine", name, settings, operands, like, *aliases)


def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> Value:
    return graph.reshape(x if dimensions is None else graph.transpose(x, dimensions), out.shape)


def _slice(graph: Graph, out: Any, x: Value, **params: Any) -> Value:
    steps = params["strides"] or [1] * len(x.shape)
    return graph.strided_slice(x, params["start_indices"], params["limit_indices"], steps)


def _unstack(graph: Graph, out: Any, x: Value, *, axis: int) -> list[Value]:
    parts = graph.call("split", x, [1] * x.shape[axis], axis)
    return [graph.reshape(part, out.shape) for part in parts]


def _pad(graph: Graph, out: Any, x: Value, fill: Value, *, padding_config: Any) -> Value:
    return graph.pad(x, fill, *np.reshape(padding_config, (-1, 3)).T.astype(int).tolist())


def _checked_mode(mode: Any) -> Any:
    if mode not in (_Mode.CLIP, _Mode.FILL_OR_DROP, _Mode.PROMISE_IN_BOUNDS):
        raise Refusal(f"with mode={mode}")
    return mode


def _gather(graph: Graph, out: Any, x: Value, indices: Value, **params: Any) -> Value:
    fills = _checked_mode(params["mode"]) == _Mode.FILL_OR_DROP
    if fills and jax.dtypes.issubdtype(
        getattr(params["fill_value"], "dtype", int), jax.dtypes.prng_key
    ):
        raise Refusal("of keys with mode='fill' (pass mode='clip')")
    fill = graph.known(np.asarray(params["fill_value"], x.dtype), x.dtype) if fills else None
    return graph.gather(x, indices, out.shape, *params["dimension_numbers"], fill)


def _scatter(function: str, graph: Graph, out: Any, *operands: Value, **params: Any) -> Value:
    if function == "copy" and params["update_jaxpr"] is not None:
        raise Refusal("with a function to apply")
    clamps = _checked_mode(params["mode"]) == _Mode.CLIP
    return graph.scatter(function, *operands, *params["dimension_numbers"], clamps)


def _check(graph: Graph, out: Any, is_good: Value, values: Value, **wording: Any) -> Value:
    graph.call("check", is_good, values, wording["name"], wording["rule"], wording["trial_size"])
    return is_good


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES, lambda g, out, *operands, **_: list(operands)),
    # Each element by itself.
    **{name: functools.partial(_map, function) for name, function in _FUNCTIONS.items()},
    "select_n": lambda g, out, which, *cases: g.choose(which, cases),
    "clamp": lambda g, out, lower, x, upper: g.clip(x, lower, upper),
    "square": lambda g, out, x: g.power(x, 2),
    "one_minus_square": _one_minus_square,
    "log2": _log2,
    "polynomial": _polynomial,
    "integer_pow": lambda g, out, x, y: g.power(x, y),
    "pow": lambda g, out, x, y: g.map("pow", x, g.cast(y, x.dtype)),
    "round": _round,
    "convert_element_type": lambda g, out, x, **_: g.cast(x, out.dtype),
    "bitcast_convert_type": lambda g, out, x, **_: g.bitcast(x, out.dtype),
    **{f"{name}_to": functools.partial(_compare_ranks, name) for name in ("eq", "lt", "le")},
    "threefry2x32": _threefry,
    "iota_2x32_shape": _counters,
    # Reductions.
    **{f"reduce_{name}": functools.partial(_reduce, by) for name, by in _REDUCTIONS.items()},
    "argmax": functools.partial(_position, "max"),
    "argmin": functools.partial(_position, "min"),
    "dot_general": _dot,
    # Windows.
    "conv_general_dilated": _convolve,
    **{
        f"reduce_window_{x}": functools.partial(_pool, _REDUCTIONS[x])
        for x in ("sum", "max", "min")
    },
    "select_and_gather_add": functools.partial(_at_extremes, "pool_at"),
    "select_and_scatter_add": functools.partial(_at_extremes, "unpool_at"),
    # Routines.
    "sort": lambda g, out, *arrays, **p: g.call("sort", arrays, p["dimension"], p["num_keys"]),
    "top_k": lambda g, out, x, k, axis, **_: g.call("top_k", x, axis, k),
    **{
        f"cum{x}": functools.partial(_cumulate, _REDUCTIONS[x])
        for x in ("sum", "prod", "max", "min")
    },
    "tridiagonal_solve": _solve_tridiagonal,
    "ffi_call": _call_kernel,
    # Shapes.
    "reshape": _reshape,
    "squeeze": lambda g, out, x, **_: g.reshape(x, out.shape),
    "transpose": lambda g, out, x, permutation: g.transpose(x, permutation),
    "broadcast_in_dim": lambda g, out, x, **p: g.broadcast_along(
        x, out.shape, p["broadcast_dimensions"]
    ),
    "slice": _slice,
    "split": lambda g, out, x, sizes, axis: g.call("split", x, sizes, axis),
    "unstack": _unstack,
    "rev": lambda g, out, x, dimensions: g.flip(x, dimensions),
    "tile": lambda g, out, x, reps: g.tile(x, reps),
    "concatenate": lambda g, out, *parts, dimension: g.concatenate(parts, dimension),
    "stack": lambda g, out, *parts, axis: g.stack(parts, axis),
    "pad": _pad,
    "iota": lambda g, out, dimension, **_: g.positions(out.shape, dimension, out.dtype),
    **dict.fromkeys(("empty", "empty2"), lambda g, out, **_: g.zeros(out.dtype, out.shape)),
    # Indexing.
    "dynamic_slice": lambda g, out, x, *starts, **_: g.dynamic_slice(x, starts, out.shape),
    "dynamic_update_slice": lambda g, out, base, x, *starts: g.dynamic_update(base, x, starts),
    "gather": _gather,
    "scatter": functools.partial(_scatter, "copy"),
    **{
        f"scatter-{name}": functools.partial(_scatter, name)
        for name in ("add", "sub", "mul", "min", "max")
    },
    # Ranvier's own.
    "ranvier_bitpack": lambda g, out, x: g.pack_bits(x),
    "ranvier_check": _check,
}
