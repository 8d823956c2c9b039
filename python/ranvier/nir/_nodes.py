"""NIR's nodes other than neurons. Classes and fields have the names that NIR gives them.

A node's arrays have the axes of the trials, if any, before its own.
"""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import simulation
from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.events.unpacked import BinaryArray, WeightedArray
from ranvier._runtime import units
from ranvier.models._part import Part, filled, fits

Dims = tuple[int, ...]


def integers(name: str, value: Any, least: int, count: int | None = None) -> Dims:
    """With `count`, one number stands for that many."""
    array = np.atleast_1d(value)
    is_whole = array.dtype.kind in "iuf" and array.ndim == 1 and 0 < array.size <= 32
    if not is_whole or not ((array >= least) & (array < 2**31) & (array == array.round())).all():
        raise ValueError(f"{name} is {value}; expected whole numbers from {least}.")
    if count and array.size not in (1, count):
        raise ValueError(f"{name} is {value}; expected {count} of them.")
    return tuple(map(int, np.broadcast_to(array, count or array.size)))


def elementwise(part: Part, shape: Dims) -> Dims:
    """The shape that comes from a part with a parameter for each element, or one for all."""
    for name in part._parameters():
        if not fits(own := np.shape(getattr(part, name)), shape):
            raise ValueError(f"{name} has the shape {own}, but the node's input has {shape}.")
    return shape


@dataclasses.dataclass(frozen=True, eq=False)
class Node(Part):
    """`init` takes the shape of the input. A node without a state has None."""

    def output_shape(self, shape: Dims) -> Dims:
        return elementwise(self, shape)

    def extra_values(self, shape: Dims) -> int:
        """How many numbers a trial needs here, besides a few for each of the output's."""
        return 0

    def init(self, shape: Dims) -> Any:
        return None

    def step(self, state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        return state, self(x)

    def __call__(self, x: jax.Array) -> jax.Array:
        return x


@dataclasses.dataclass(frozen=True, eq=False)
class Input(Node):
    shape: Any

    _STATIC: ClassVar[tuple[str, ...]] = ("dt", "shape")

    def output_shape(self, shape: Dims) -> Dims:
        return self.shape


@dataclasses.dataclass(frozen=True, eq=False)
class Output(Input):
    """Without a shape, it takes any."""

    def output_shape(self, shape: Dims) -> Dims:
        if self.shape and [n for n in shape if n > 1] != [n for n in self.shape if n > 1]:
            raise ValueError(f"it has the shape {self.shape}, but its input has {shape}.")
        return shape


@dataclasses.dataclass(frozen=True, eq=False)
class Scale(Node):
    scale: Any

    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.scale


@dataclasses.dataclass(frozen=True, eq=False)
class Linear(Node):
    """`weight` is `(pre, post)`, as everywhere in Ranvier. NIR's is the transpose."""

    weight: Any

    def _converted(self, name: str, value: Any) -> Any:
        if name != "weight" or not isinstance(value, DataRepresentation):
            return super()._converted(name, value)
        matrix: Any = value
        data = matrix.data[0] if isinstance(matrix.data, tuple) else matrix.data
        if units.split(data)[1] is not None:
            raise TypeError("the matrix has a unit; expected plain weights. Divide it by its unit.")
        is_real = jnp.issubdtype(matrix.dtype, jnp.floating)
        return matrix if is_real else matrix.astype(jnp.result_type(float))

    def output_shape(self, shape: Dims) -> Dims:
        own = np.shape(self.weight)
        if len(own) < 2 or own[-2] != shape[-1] or not fits(own[:-2], shape[:-1]):
            raise ValueError(f"its weights are {own} (pre, post), but its input is {shape}.")
        return (*shape[:-1], own[-1])

    def __call__(self, x: jax.Array) -> jax.Array:
        if len(self.weight.shape) > 2:
            return jnp.einsum("...i,...ij->...j", x, self.weight, precision="highest")
        rows = x.reshape(-1, x.shape[-1]) if x.ndim > 2 else x
        events = BinaryArray(rows) if x.dtype == bool else WeightedArray(rows)
        return (events @ self.weight).reshape(*x.shape[:-1], self.weight.shape[1])


@dataclasses.dataclass(frozen=True, eq=False)
class Affine(Linear):
    bias: Any

    def output_shape(self, shape: Dims) -> Dims:
        if not fits(np.shape(self.bias), shape := super().output_shape(shape)):
            raise ValueError(f"bias has the shape {np.shape(self.bias)}; expected {shape}.")
        return shape

    def __call__(self, x: jax.Array) -> jax.Array:
        return super().__call__(x) + self.bias


@dataclasses.dataclass(frozen=True, eq=False)
class Flatten(Node):
    """The network reshapes each output to its `output_shape`, so a step has nothing left to do."""

    input_type: Any
    start_dim: Any
    end_dim: Any

    _STATIC: ClassVar[tuple[str, ...]] = ("dt", "input_type", "start_dim", "end_dim")

    def output_shape(self, shape: Dims) -> Dims:
        if self.input_type not in (None, shape):
            raise ValueError(f"input_type is {self.input_type}, but its input is {shape}.")
        (start,), (end,), rank = self.start_dim, self.end_dim, len(shape)
        if not (-rank <= min(start, end) <= max(start, end) < rank and start % rank <= end % rank):
            raise ValueError(f"an input of the shape {shape} has no axes from {start} to {end}.")
        start, stop = start % rank, end % rank + 1
        return (*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@dataclasses.dataclass(frozen=True, eq=False)
class _Window(Node):
    """A window that slides over the last axes, which are padded with zeros."""

    stride: Any
    padding: Any

    _STATIC: ClassVar[tuple[str, ...]] = ("dt", "stride", "padding")
    _RANK: ClassVar[int] = 2

    def _extents(self) -> Dims:
        raise NotImplementedError

    def _margins(self) -> list[tuple[int, int]]:
        if self.padding == "same":  # The odd one goes at the end, as in PyTorch.
            if max(self.stride) > 1:
                raise ValueError(f"padding 'same' needs a stride of 1, not {self.stride}.")
            return [((n - 1) // 2, n // 2) for n in self._extents()]
        return [(0, 0)] * self._RANK if self.padding == "valid" else [(n, n) for n in self.padding]

    def _padded(self, shape: Dims) -> Dims:
        if len(shape) < self._RANK:
            raise ValueError(
                f"its input has the shape {shape}; expected {self._RANK} axes or more."
            )
        pairs = zip(shape[-self._RANK :], self._margins(), strict=True)
        return tuple(n + sum(margins) for n, margins in pairs)

    def output_shape(self, shape: Dims) -> Dims:
        each = zip(self._padded(shape), self._extents(), self.stride, strict=True)
        sizes = [(n - extent) // stride + 1 for n, extent, stride in each]
        if min(sizes) < 1:
            raise ValueError(f"its window of {self._extents()} is larger than its input, {shape}.")
        return (*shape[: -self._RANK], *sizes)

    def extra_values(self, shape: Dims) -> int:
        return math.prod((*shape[: -self._RANK], *self._padded(shape)))


@dataclasses.dataclass(frozen=True, eq=False)
class SumPool2d(_Window):
    kernel_size: Any

    _STATIC: ClassVar[tuple[str, ...]] = (*_Window._STATIC, "kernel_size")

    def _extents(self) -> Dims:
        return self.kernel_size

    def __call__(self, x: jax.Array) -> jax.Array:
        ones, margins = (1,) * (x.ndim - 2), [(0, 0)] * (x.ndim - 2) + self._margins()
        window, stride = ones + self.kernel_size, ones + self.stride
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, window, stride, margins)


@dataclasses.dataclass(frozen=True, eq=False)
class AvgPool2d(SumPool2d):
    """The padding counts, as it does by default in PyTorch."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return super().__call__(x) / math.prod(self.kernel_size)


@dataclasses.dataclass(frozen=True, eq=False)
class Conv2d(_Window):
    """`weight` is `(channels out, channels in / groups, *window)`."""

    weight: Any
    bias: Any
    dilation: Any
    groups: Any
    input_shape: Any

    _STATIC: ClassVar[tuple[str, ...]] = (*_Window._STATIC, "dilation", "groups", "input_shape")

    def _extents(self) -> Dims:
        pairs = zip(self.weight.shape[2:], self.dilation, strict=True)
        return tuple((n - 1) * dilation + 1 for n, dilation in pairs)

    def output_shape(self, shape: Dims) -> Dims:
        own, rank, (groups,) = np.shape(self.weight), self._RANK, self.groups
        has_axes = len(own) == rank + 2 and len(shape) > rank
        if not has_axes or own[0] % groups or shape[-rank - 1] != own[1] * groups:
            raise ValueError(f"weight is {own} with groups={groups}, but its input is {shape}.")
        if not fits(np.shape(self.bias), own[:1]):
            raise ValueError(f"bias has the shape {np.shape(self.bias)}; expected {own[:1]}.")
        if self.input_shape not in (None, shape[-rank:]):
            raise ValueError(f"input_shape is {self.input_shape}, but its input is {shape}.")
        return (*shape[: -rank - 1], own[0], *super().output_shape(shape)[-rank:])

    def __call__(self, x: jax.Array) -> jax.Array:
        first = -self._RANK - 1
        y = jax.lax.conv_general_dilated(
            x.reshape(-1, *x.shape[first:]),
            self.weight.astype(x.dtype),
            self.stride,
            self._margins(),
            rhs_dilation=self.dilation,
            feature_group_count=self.groups[0],
            precision="highest",
        )
        y += jnp.reshape(self.bias, (-1,) + (1,) * self._RANK)
        return y.reshape(*x.shape[:first], *y.shape[1:])


@dataclasses.dataclass(frozen=True, eq=False)
class Conv1d(Conv2d):
    _RANK: ClassVar[int] = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Delay(Node):
    """The state is a ring of the last inputs, and the place in it for the next.

    The times are no parameter. They are kept as `(shape, bytes of float64)`, which can be hashed.
    """

    delay: Any

    _STATIC: ClassVar[tuple[str, ...]] = ("dt", "delay")

    def times(self) -> np.ndarray:
        return np.frombuffer(self.delay[1]).reshape(self.delay[0])

    def _steps(self) -> np.ndarray:
        return np.asarray(simulation.to_steps(self.times(), self.dt))

    def output_shape(self, shape: Dims) -> Dims:
        if not fits(own := self._steps().shape, shape):
            raise ValueError(f"delay has the shape {own}, but the node's input has {shape}.")
        return shape

    def extra_values(self, shape: Dims) -> int:
        return int(self._steps().max()) * math.prod(shape)

    def init(self, shape: Dims) -> tuple[jax.Array, jax.Array]:
        length = int(self._steps().max()) + 1
        return filled((*shape[:-1], length, shape[-1]), 0, float), filled((), 0, np.int32)

    def step(self, state: Any, x: jax.Array) -> tuple[Any, jax.Array]:
        (ring, now), steps = state, self._steps().astype(np.int32)
        ring, length = jax.lax.dynamic_update_index_in_dim(ring, x, now, -2), ring.shape[-2]
        if steps.min() == steps.max():
            y = jax.lax.dynamic_index_in_dim(ring, (now + 1) % length, -2, keepdims=False)
        else:
            then = jnp.broadcast_to((now - steps) % length, x.shape)[..., None, :]
            y = jnp.take_along_axis(ring, then, -2, mode="clip")[..., 0, :]
        return (ring, (now + 1) % length), y
