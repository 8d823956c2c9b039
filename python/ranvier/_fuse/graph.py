"""Builds the loop compiler's program (src/fuse/ir/program.h) out of shaped values."""

import ctypes
import dataclasses
import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ranvier._runtime import native

Shape = tuple[int, ...]

INDEX = np.dtype(np.int32)
_MOST_NODES = 20_000
_MOST_ELEMENTS = 2**40
_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "is_event", "is_finite")


class Refusal(Exception):
    """Why an operation cannot be fused, as words that follow its name."""


class Op(enum.IntEnum):
    CONSTANT = 0
    CARRY = 1
    SLICED = 2
    BLANK = 3
    IOTA = 4
    MAP = 5
    VIEW = 6
    TAKE = 7
    UPDATE = 8
    SCATTER = 9
    REDUCE = 10
    PRODUCT = 11
    CHECK = 12


@dataclasses.dataclass(frozen=True)
class Value:
    node: int
    shape: Shape
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> list[int]:
        return strides_of(self.shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        return Value(self.node, tuple(shape), self.dtype)


def strides_of(shape: Sequence[int]) -> list[int]:
    """Row-major, in elements."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def spread(rank: int, axes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """`strides` at `axes`, and zeros elsewhere."""
    placed = dict(zip(axes, strides, strict=True))
    return [placed.get(axis, 0) for axis in range(rank)]


def kind_of(dtype: np.dtype) -> str:
    """As in `Function::kinds`."""
    return "h" if dtype.name.endswith("float16") else dtype.kind


@functools.cache
def functions() -> dict[str, tuple[int, str]]:
    """The engine's elementwise functions: the number of each, and the kinds that it takes."""
    fields = native.ask(native.function("ranvier_fuse_functions", ctypes.c_void_p))
    return {name: (k, fields[2 * k + 1]) for k, name in enumerate(fields[::2])}


def _function(name: str, dtype: np.dtype) -> int:
    number, kinds = functions()[name]
    if kind_of(dtype) not in kinds:
        raise Refusal(f"on {dtype} (convert its operands to float32)")
    return number


def _listed(items: Sequence[int]) -> list[int]:
    return [len(items), *items]


class Graph:
    """A program in the making. An empty result is a blank, whatever was asked for."""

    def __init__(self) -> None:
        # The values of the arguments that `constant` added.
        self.constants: list[Any] = []
        self.results: list[Value] = []
        # Each node's operation, words before the operands, operands, and words after them.
        self._nodes: list[tuple[Op, list[int], list[int], list[int]]] = []

    def add(
        self,
        op: Op,
        shape: Sequence[int],
        dtype: Any,
        operands: Sequence[Value | None] = (),
        *,
        function: int = 0,
        offset: int = 0,
        axes: Sequence[tuple[int, int]] = (),
        fold: tuple[int, int] = (0, 1),
        tail: Sequence[int] = (),
    ) -> Value:
        if getattr(dtype, "name", None) not in native.dtype_codes():
            raise Refusal(f"of type {dtype}")
        if not all(isinstance(extent, int | np.integer) for extent in shape):
            raise Refusal(f"of the symbolic shape {shape}")
        value = Value(len(self._nodes), tuple(map(int, shape)), dtype)
        if value.size > _MOST_ELEMENTS:
            raise Refusal(f"over {value.size:,} elements (the limit is 2**40)")
        if value.node >= _MOST_NODES:
            raise Refusal(f"in a step of more than {_MOST_NODES:,} operations and constants")
        if value.size == 0 and op > Op.BLANK:
            return self.add(Op.BLANK, shape, dtype)
        head = [op, native.dtype_codes()[dtype.name], value.size]
        rest = [function, offset, *fold, len(axes), *(n for axis in axes for n in axis), *tail]
        self._nodes.append((op, head, [x.node for x in operands if x is not None], rest))
        return value

    def words(self) -> np.ndarray:
        """As `Reader` of src/xla/fused_loop.cc takes them, with the arguments first."""
        order = sorted(range(len(self._nodes)), key=lambda k: self._nodes[k][0] > Op.SLICED)
        place = {node: k for k, node in enumerate(order)}
        words = [len(order)]
        for _, head, operands, rest in (self._nodes[node] for node in order):
            words += [*head, *_listed([place[x] for x in operands]), *rest]
        return np.array(words + _listed([place[x.node] for x in self.results]), np.int64)

    def constant(self, value: Any, shape: Sequence[int], dtype: Any) -> Value:
        """An argument, so that its value is no part of the program."""
        node = self.add(Op.CONSTANT, shape, dtype)
        self.constants.append(value)
        return node

    def scalar(self, number: Any, dtype: np.dtype) -> Value:
        return self.constant(np.asarray(number, dtype), (), dtype)

    def view(
        self,
        x: Value,
        shape: Sequence[int],
        strides: Sequence[int],
        offset: int = 0,
        shift: Value | None = None,
    ) -> Value:
        axes = list(zip(shape, strides, strict=True))
        return self.add(Op.VIEW, shape, x.dtype, [x, shift], offset=offset, axes=axes)

    def broadcast(self, x: Value, shape: Sequence[int], axes: Sequence[int] | None = None) -> Value:
        """`axes` says where those of `x` go; by default they keep their numbers."""
        if axes is None and x.shape == tuple(shape):
            return x
        strides = [0 if n == 1 else s for n, s in zip(x.shape, x.strides, strict=True)]
        return self.view(x, shape, spread(len(shape), axes or range(len(x.shape)), strides))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.view(x, [x.shape[k] for k in order], [x.strides[k] for k in order])

    def iota(self, shape: Sequence[int], strides: Sequence[int]) -> Value:
        axes = list(zip(shape, strides, strict=True))
        if sum((extent - 1) * stride for extent, stride in axes) >= 2**31:
            raise Refusal("with positions of 2**31 or more")
        return self.add(Op.IOTA, shape, INDEX, axes=axes)

    def map(self, name: str, *operands: Any, dtype: np.dtype | None = None) -> Value:
        """Operands broadcast. A number takes the type of the last operand that is a Value."""
        kind = [x.dtype for x in operands if isinstance(x, Value)][-1]
        values = [x if isinstance(x, Value) else self.scalar(x, kind) for x in operands]
        alike = values[1:] if name == "select" else values
        if any(x.dtype != kind for x in alike):
            raise Refusal(f"on a mixture of {' and '.join(x.dtype.name for x in alike)}")
        shape = np.broadcast_shapes(*(x.shape for x in values))
        if dtype is None:
            dtype = np.dtype(bool) if name in _PREDICATES else kind
        values = [self.broadcast(x, shape) for x in values]
        return self.add(Op.MAP, shape, dtype, values, function=_function(name, kind))

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        if x.dtype == dtype:
            return x
        return self.map("cast", x, dtype=dtype)

    def update(
        self,
        base: Value,
        x: Value,
        strides: Sequence[int],
        offset: int = 0,
        shift: Value | None = None,
    ) -> Value:
        if x.size == 0:
            return base
        axes = list(zip(x.shape, strides, strict=True))
        return self.add(Op.UPDATE, base.shape, x.dtype, [base, x, shift], offset=offset, axes=axes)

    def check(self, flags: Value, x: Value, name: str, rule: str, trial_size: int) -> None:
        tail = [*_listed(name.encode()), *_listed(rule.encode()), trial_size]
        self.add(Op.CHECK, (), flags.dtype, [flags, x], tail=tail)

    def scatter(self, name: str, base: Value, indices: Value, x: Value) -> Value:
        function = _function(name, x.dtype)
        return self.add(Op.SCATTER, base.shape, x.dtype, [base, indices, x], function=function)

    def reduce(self, name: str, x: Value, axes: Sequence[int], identity: Any) -> Value:
        axes = sorted(axes)
        kept = [k for k in range(len(x.shape)) if k not in axes]
        shape = [x.shape[k] for k in kept]
        length = math.prod(x.shape[k] for k in axes)
        inner = math.prod(x.shape[k] for k in kept if axes and k > axes[0])
        if axes and axes[-1] - axes[0] >= len(axes):
            x = self.transpose(
                x, sorted(range(len(x.shape)), key=lambda k: axes[0] if k in axes else k)
            )
        operands = [x, self.scalar(identity, x.dtype)]
        function = _function(name, x.dtype)
        return self.add(
            Op.REDUCE, shape, x.dtype, operands, function=function, fold=(length, inner)
        )
