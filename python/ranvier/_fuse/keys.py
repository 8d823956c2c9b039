"""The primitives of JAX's typed keys, as operations on their words."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ranvier._fuse.graph import Graph, Value
from ranvier._runtime.jax_private import random_definition
from ranvier._runtime.typed_keys import is_key, type_of_words

# Those that change only the type.
WRAPPERS = ("random_wrap", "random_unwrap", "random_clone")


def definition(equation: Any) -> Callable[..., Any] | None:
    """For a primitive that makes keys or draws from them: JAX's own function of their words."""
    key = next((x.aval for x in (*equation.invars, *equation.outvars) if is_key(x.aval)), None)
    return random_definition(equation, key)


def word_by_word(
    graph: Graph, equation: Any, operands: Sequence[Value], apply: Callable[..., list[Value]]
) -> list[Value]:
    """For a primitive that only moves or compares keys. `apply` takes result types and operands."""
    are_keys = [is_key(x.aval) for x in equation.invars]
    outs = [x.aval for x in equation.outvars]
    count = operands[are_keys.index(True)].shape[-1] if any(are_keys) else 0
    count = count or type_of_words(outs[0]).shape[-1]

    def split(x: Value) -> list[Value]:
        parts = graph.call("split", x, [1] * count, len(x.shape) - 1)
        return [graph.reshape(part, x.shape[:-1]) for part in parts]

    each = [split(x) if own else [x] * count for x, own in zip(operands, are_keys, strict=True)]
    plain = [jax.ShapeDtypeStruct(x.shape, np.uint32) if is_key(x) else x for x in outs]
    results = zip(*(apply(plain, list(own)) for own in zip(*each, strict=True)), strict=True)
    join = functools.partial(graph.map, "bit_and" if equation.primitive.name == "eq" else "bit_or")
    return [
        graph.stack(parts, out.ndim) if is_key(out) else functools.reduce(join, parts)
        for parts, out in zip(results, outs, strict=True)
    ]
