"""One layout operation, apart from the shapes of its arrays."""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np

from ranvier._runtime import native

Shape = tuple[int, ...]

# In the order of the engine's PadMode.
PAD_MODES = ("constant", "reflect", "edge", "wrap", "symmetric")


class Op(enum.IntEnum):
    """With the values of the engine's."""

    CONCAT = 0
    FLIP = 3
    PAD = 4
    PERMUTE = 5
    REPEAT = 6
    ROLL = 7
    TRIL = 8
    TRIU = 9
    WRITE_SLICE = 10


def _with(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


@dataclasses.dataclass(frozen=True)
class Problem:
    """It holds for any extent of the axes that it leaves alone, so those can be sharded.

    Attributes:
        first: for each axis, a flag, the padding before, a permutation's entry, the repeats, a
            shift, or the margin before a slice.
        second: the padding or the margin after.
        number: Concat's axis, or a diagonal.
        sizes: of Concat's inputs along its axis.
        value: the bytes of a constant pad's value; none for zero.
        backward: whether this is the transpose of the operation.
    """

    op: Op
    first: Shape = ()
    second: Shape = ()
    number: int = 0
    sizes: Shape = ()
    mode: str = "constant"
    value: bytes = b""
    backward: bool = False

    @property
    def adds(self) -> bool:
        return self.backward and (self.op == Op.REPEAT or self.mode != "constant")

    def result_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        shape, first = shapes[0], self.first
        if self.op == Op.CONCAT:
            sizes = self.sizes if self.backward else [sum(self.sizes)]
            return [_with(shape, self.number, size) for size in sizes]
        if self.op == Op.PERMUTE:
            return [tuple(shape[a] for a in (np.argsort(first) if self.backward else first))]
        if self.op == Op.REPEAT:
            repeats = zip(shape, first, strict=True)
            return [tuple(n // k if self.backward else n * k for n, k in repeats)]
        if self.op == Op.PAD or (self.op == Op.WRITE_SLICE and self.backward):
            sign = -1 if self.backward else 1
            margins = zip(shape, first, self.second, strict=True)
            changed = tuple(n + sign * (low + high) for n, low, high in margins)
            return [changed] if self.op == Op.PAD else [shape, changed]
        return [shape]

    def leaves_alone(self, axis: int, rank: int) -> bool:
        """Whether each index along that axis of the input is a problem of its own."""
        if self.op == Op.CONCAT:
            return axis != self.number
        if self.op in (Op.TRIL, Op.TRIU):
            return axis < rank - 2
        plain = self.first[axis] == (self.op == Op.REPEAT) and not any(self.second[axis : axis + 1])
        return plain or self.op == Op.PERMUTE

    def batched(self) -> "Problem":
        """The same under a new first axis."""
        if self.op == Op.CONCAT:
            return dataclasses.replace(self, number=self.number + 1)
        if self.op == Op.PERMUTE:
            return dataclasses.replace(self, first=(0, *(axis + 1 for axis in self.first)))
        if self.op in (Op.TRIL, Op.TRIU):
            return self
        second = (0, *self.second) if self.op in (Op.PAD, Op.WRITE_SLICE) else ()
        first = (int(self.op == Op.REPEAT), *self.first)
        return dataclasses.replace(self, first=first, second=second)

    def fields(self, shapes: Sequence[Shape], dtype: np.dtype) -> np.ndarray:
        """For `read_problem` of src/layout/xla/handlers.cc. Other types go as bytes."""
        inputs = self.result_shapes(shapes) if self.backward else shapes
        shape, second, parts = inputs[0], self.second, inputs[1:]
        if self.op == Op.CONCAT:
            shape, parts = (), inputs
        if self.op == Op.WRITE_SLICE:
            second = tuple(n - margin for n, margin in zip(shape, second, strict=True))
        codes = native.dtype_codes(with_complex=True)
        element = codes.get(dtype.name, codes["uint8"])
        value = np.frombuffer(self.value.ljust(16, b"\0"), np.int64)
        head = [self.op, self.backward, element, self.number, PAD_MODES.index(self.mode), *value]
        lists = (n for dims in (shape, self.first, second, *parts) for n in (len(dims), *dims))
        return np.array([*head, *lists], np.int64)
