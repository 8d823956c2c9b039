"""The axes along which an operation treats each element by itself, and so needs no other device."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    """One such axis: its position in each operand that has it, and in the results."""

    operands: tuple[int | None, ...]
    result: int


# Finite operands give a finite result, short of an overflow.
TOTAL = frozenset(
    (
        *("add", "add_any", "sub", "mul", "neg", "abs", "sign", "square", "max", "min", "clamp"),
        *("select_n", "convert_element_type", "tanh", "logistic", "floor", "ceil", "round"),
        *("copy", "stop_gradient", "name", "reduce_precision"),
    )
)
ELEMENTWISE = TOTAL | {
    *("div", "rem", "pow", "integer_pow", "sqrt", "rsqrt", "cbrt", "nextafter", "is_finite"),
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc", "erf_inv", "lgamma"),
    *("digamma", "polygamma", "igamma", "igammac", "igamma_grad_a", "zeta", "bessel_i0e"),
    *("bessel_i1e", "regularized_incomplete_beta", "one_minus_square", "polynomial", "fma"),
    *("fmuladd", "mulhi", "real", "imag", "conj", "complex", "not", "and", "or", "xor", "clz"),
    *("population_count", "shift_left", "shift_right_logical", "shift_right_arithmetic"),
    *("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "le_to", "lt_to", "threefry2x32"),
    *("random_fold_in", "random_clone", "random_gamma"),
}
# The parameter that holds the shape of the result, or for `gather`, of a slice.
_SIZES = {
    "broadcast_in_dim": "shape",
    "iota": "shape",
    "slice": "limit_indices",
    "dynamic_slice": "slice_sizes",
    "gather": "slice_sizes",
}

Shapes = Sequence[tuple[int, ...]]
Rule = Callable[..., Iterable[Axis]]


def _without(rank: int, *dropped: int) -> list[int]:
    return [dim for dim in range(rank) if dim not in dropped]


def _in_place(shapes: Shapes, out: tuple[int, ...], mixed: Iterable[int] = ()) -> Iterator[Axis]:
    """Each axis that keeps its position, but for `mixed`. Operands may be broadcast."""
    for dim in _without(len(out), *mixed):
        yield Axis(tuple(dim if s[dim : dim + 1] == (out[dim],) else None for s in shapes), dim)


def _unchanged(shapes: Shapes, out: tuple[int, ...], **_: Any) -> Iterator[Axis]:
    """Each axis that has the result's length in all operands but scalars."""
    for axis in _in_place(shapes, out):
        pairs = zip(axis.operands, shapes, strict=True)
        if all(dim is not None or not shape for dim, shape in pairs):
            yield axis


def _leading(shapes: Shapes, out: tuple[int, ...], **_: Any) -> Iterator[Axis]:
    """For operations that add or remove last axes."""
    return (Axis((dim,), dim) for dim in range(min(len(shapes[0]), len(out))))


def _moved(sources: Iterable[int]) -> Iterator[Axis]:
    return (Axis((source,), dim) for dim, source in enumerate(sources))


def _dropping(name: str) -> Rule:
    return lambda shapes, out, **params: _moved(_without(len(shapes[0]), *params[name]))


def _along(name: str) -> Rule:
    return lambda shapes, out, **params: _in_place(shapes, out, [params.get(name, len(out) - 1)])


def _broadcast(shapes: Shapes, out: Any, *, broadcast_dimensions: Any, **_: Any) -> Iterator[Axis]:
    sources = {dim: k for k, dim in enumerate(broadcast_dimensions) if shapes[0][k] == out[dim]}
    return (Axis((sources.get(dim),), dim) for dim in range(len(out)))


def _pad(shapes: Shapes, out: Any, *, padding_config: Any) -> Iterator[Axis]:
    return _in_place(shapes, out, [dim for dim, sizes in enumerate(padding_config) if any(sizes)])


def _stack(shapes: Shapes, out: Any, *, axis: int) -> Iterator[Axis]:
    return (Axis((k,) * len(shapes), dim) for k, dim in enumerate(_without(len(out), axis)))


def _dot(shapes: Shapes, out: Any, *, dimension_numbers: Any, **_: Any) -> Iterator[Axis]:
    summed, batch = dimension_numbers
    left, right = (_without(len(shapes[k]), *summed[k], *batch[k]) for k in (0, 1))
    pairs = [*zip(*batch, strict=True), *((k, None) for k in left), *((None, k) for k in right)]
    return (Axis(pair, dim) for dim, pair in enumerate(pairs))


def _windows(table: Any, windows: Any, numbers: Any) -> Iterator[tuple[Any, Any, int]]:
    """Of a gather or scatter, axes that go together: of the table, the indices and the windows."""
    window_dims, collapsed, _, table_batch, indices_batch = numbers
    for dim, k in zip(_without(len(table), *collapsed, *table_batch), window_dims, strict=True):
        if table[dim] == windows[k]:
            yield dim, None, k
    paired = dict(zip(indices_batch, table_batch, strict=True))
    for dim, k in enumerate(_without(len(windows), *window_dims)):
        yield paired.get(dim), dim, k


def _gather(shapes: Shapes, out: Any, *, dimension_numbers: Any, **_: Any) -> Iterator[Axis]:
    return (Axis(dims[:2], dims[2]) for dims in _windows(shapes[0], out, dimension_numbers))


def _scatter(shapes: Shapes, out: Any, *, dimension_numbers: Any, **_: Any) -> Iterator[Axis]:
    each = _windows(out, shapes[2], dimension_numbers)
    return (Axis(dims, dims[0]) for dims in each if dims[0] is not None)


_REDUCTIONS = (f"reduce_{name}" for name in ("sum", "prod", "max", "min", "and", "or", "xor"))
_RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, lambda shapes, out, **_: _in_place(shapes, out)),
    **dict.fromkeys((*_REDUCTIONS, "argmax", "argmin"), _dropping("axes")),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"), _along("axis")),
    **dict.fromkeys(("split", "top_k"), _along("axis")),
    **dict.fromkeys(("concatenate", "sort", "iota"), _along("dimension")),
    **dict.fromkeys(("slice", "dynamic_slice", "dynamic_update_slice", "tile"), _unchanged),
    **dict.fromkeys(("bitcast_convert_type", "random_seed", "random_wrap"), _leading),
    **dict.fromkeys(("random_unwrap", "random_split", "random_bits"), _leading),
    **dict.fromkeys((f"scatter-{f}" for f in ("add", "sub", "mul", "min", "max")), _scatter),
    "scatter": _scatter,
    "gather": _gather,
    "dot_general": _dot,
    "broadcast_in_dim": _broadcast,
    "pad": _pad,
    "stack": _stack,
    "squeeze": _dropping("dimensions"),
    "unstack": lambda shapes, out, axis: _moved(_without(len(shapes[0]), axis)),
    "transpose": lambda shapes, out, permutation: _moved(permutation),
    "rev": lambda shapes, out, dimensions: _in_place(shapes, out, dimensions),
    "ranvier_bitpack": lambda shapes, out: _in_place(shapes, out, [1]),
}


def independent(equation: Any) -> Iterable[Axis]:
    """Empty for an operation that is not known here."""
    name, types = equation.primitive.name, [x.aval for x in (*equation.invars, *equation.outvars)]
    # With an rbg key for each neuron, the first key draws for all.
    if name not in _RULES or (name.startswith("random_") and "rbg" in str(types)):
        return ()
    shapes = [atom.aval.shape for atom in equation.invars]
    return _RULES[name](shapes, equation.outvars[0].aval.shape, **equation.params)


def resized(equation: Any, axis: Axis, size: int) -> dict[str, Any]:
    """The equation's parameters for another length of that axis."""
    params, name, dim = dict(equation.params), equation.primitive.name, axis.result
    if name == "gather":
        if axis.operands[1] is not None:
            return params
        dim = int(axis.operands[0] or 0)
    if name in _SIZES:
        sizes = params[_SIZES[name]]
        params[_SIZES[name]] = (*sizes[:dim], size, *sizes[dim + 1 :])
    return params
