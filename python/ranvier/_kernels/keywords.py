"""Tells apart static keywords that compare equal, such as `(1,)` and `(1.0,)`, or 0.0 and -0.0.

JAX finds compiled programs by the equality of a primitive's parameters, but a generator may make
other code for each of these.
"""

import struct
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import jax

from ranvier._runtime.primitive import KernelPrimitive


def exact_key(value: Any, enclosing: tuple[int, ...] = ()) -> Hashable:
    """Equal for two values only if their types, and those of all their parts, are the same too."""
    kind = type(value)
    if kind in (str, bytes, int, bool, jax.ShapeDtypeStruct, jax.core.ShapedArray):
        return kind, value
    if kind in (float, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if kind.__eq__ is object.__eq__ or isinstance(value, type):
        return value if isinstance(value, Hashable) else id(value)
    if id(value) in enclosing:
        return enclosing.index(id(value))
    parts = _parts(value)
    if parts is None:  # It does not show them, so its own equality must do.
        return kind, value if isinstance(value, Hashable) else id(value)
    return kind, *(exact_key(part, (*enclosing, id(value))) for part in parts)


def _parts(value: Any) -> list[Any] | None:
    if type(value) in (tuple, list, set, frozenset):
        return list(value)
    if type(value) is dict:
        return [*value.keys(), *value.values()]
    # What pickle would store: the constructor's arguments, the state and the items.
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:
        return None
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]


class _KeyedOuts(tuple[Any, ...]):
    """A call's `outs`, equal to another call's only if their other keywords are exactly alike.

    A parameter of its own for this would reach users' rules, which do not expect one.
    """

    key: Hashable

    def __new__(cls, outs: Any = (), params: Mapping[str, Any] | None = None) -> Self:
        self = super().__new__(cls, outs)
        others = sorted((params or {}).items())
        self.key = tuple(exact_key(value) for name, value in others if name != "outs")
        return self

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.key == getattr(other, "key", self.key)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


jax.tree_util.register_pytree_node(
    _KeyedOuts, lambda outs: (outs, None), lambda _, outs: _KeyedOuts(outs)
)


class ExactPrimitive(KernelPrimitive):
    """A primitive that has a program for each exact value of its keywords."""

    def bind(self, *args: Any, **params: Any) -> Any:
        if "outs" in params:
            params["outs"] = _KeyedOuts(params["outs"], params)
        return super().bind(*args, **params)
