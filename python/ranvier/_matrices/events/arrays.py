"""What all arrays of events have in common."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from ranvier._product import checked
from ranvier._product.plain import is_event
from ranvier._product.spec import Operand, Reading
from ranvier._runtime import units
from ranvier._runtime.arguments import split_array
from ranvier._runtime.errors import MathError, ShapeError


@jax.custom_jvp
def _indicator(value: jax.Array) -> jax.Array:
    """1 for an event and 0 otherwise, with the derivative that events have in products."""
    return is_event(value).astype(value.dtype)


_indicator.defjvps(lambda tangent, *_: tangent)


class Events:
    """An array whose products skip its silent elements."""

    # NumPy then leaves `array @ events` to __rmatmul__.
    __array_ufunc__ = None
    _value: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def ndim(self) -> int:
        return self._value.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def size(self) -> int:
        return self._value.size

    def _operand(self, batch_last: bool) -> Operand:
        """How the engine reads these events, as the right operand of `@` if `batch_last`."""
        return Operand(self._value, Reading.EVENTS)

    def _counted(self) -> Any:
        """What each element counts as in a product, in the type of the value."""
        if self.dtype == bool:
            return self._value
        with jax.ensure_compile_time_eval():
            return units.linear(_indicator, self._value)

    def _times_array(self, matrix: Any, *, events_first: bool) -> Any:
        if hasattr(matrix, "_multiply"):  # One of Ranvier's matrices.
            return NotImplemented
        if hasattr(matrix, "todense"):
            raise TypeError(
                f"A {type(matrix).__module__} matrix would read events as plain values. Convert it "
                "with ranvier.CSR.from_scipy, or pass its arrays to ranvier.CSR."
            )
        name = type(self).__name__
        where = f"{name} @ array" if events_first else f"array @ {name}"
        if self.ndim == 0:
            raise MathError(f"{where}: the events have shape (); expected an axis of neurons.")
        wiring, weights = checked.dense(where, counted(matrix))

        def multiply(where: str, x: Operand, *, from_rows: bool) -> Any:
            options: Any = {"on_rows": from_rows, "batch_last": not from_rows}
            return checked.product(where, wiring, weights, x, **options)

        return matmul(where, multiply, weights.shape, self, from_rows=events_first)

    def __matmul__(self, matrix: Any) -> Any:
        """(..., m) events through an (m, n) matrix."""
        return self._times_array(matrix, events_first=True)

    def __rmatmul__(self, matrix: Any) -> Any:
        """An (m, n) matrix times (n,) or (..., n, batch) events."""
        return self._times_array(matrix, events_first=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """What the elements count as. SciPy, pandas and others multiply by this."""
        return np.array(self._counted(), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(value={self._value}, dtype={getattr(self, 'dtype', None)})"


def unwrap(value: Any) -> Any:
    """The JAX array or quantity that a wrapper or an array-like holds."""
    return value._value if isinstance(value, Events) else units.restore(*split_array(value))


def counted(value: Any) -> Any:
    """As `unwrap`, but spikes give 0 and 1 whatever their size."""
    return value._counted() if isinstance(value, Events) else unwrap(value)


def as_operand(x: Any, reading: Reading, batch_last: bool = False) -> Operand:
    """A wrapper is read by its type, and a plain array by `reading`."""
    return x._operand(batch_last) if isinstance(x, Events) else Operand(x, reading)


def matmul(
    where: str, multiply: Callable[..., Any], shape: tuple[int, ...], x: Any, *, from_rows: bool
) -> Any:
    """x W if `from_rows`, else W x. As in NumPy, an `x` of over two axes is a stack of matrices.

    Args:
        multiply: a matrix's `_multiply`, which takes one or two axes.
        shape: that of W.
    """
    x = x if hasattr(x, "shape") else unwrap(x)
    product = functools.partial(multiply, where, from_rows=from_rows)
    if len(x.shape) > 2:
        neurons, axis = (shape[0], -1) if from_rows else (shape[1], -2)
        if x.shape[axis] != neurons:
            expected = f"(..., {neurons})" if from_rows else f"(..., {neurons}, batch)"
            raise ShapeError(f"{where}: the operand has shape {x.shape}; expected {expected}.")
        for _ in x.shape[:-2]:  # Unlike a reshape, vmap keeps the sharding of any of these axes.
            product = jax.vmap(product)
    return product(as_operand(x, Reading.VALUES, batch_last=not from_rows))


class EventRepresentation(Events, abc.ABC):
    """Base of the event arrays. They are pytrees, and have no arithmetic besides `@`."""

    def __init__(self, value: Any) -> None:
        if type(self) is EventRepresentation:
            raise TypeError("EventRepresentation is abstract; use BinaryArray or WeightedArray.")
        self.value = value

    @property
    def value(self) -> Any:
        """The array as it was given; it is never thresholded."""
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._hold(unwrap(value))

    def _hold(self, value: Any) -> None:
        self._value = value

    def with_value(self, value: Any) -> Self:
        """Events of this class with another value."""
        return type(self)(value)

    @property
    def T(self) -> Any:
        return self.transpose()

    def transpose(self, *axes: Any) -> Any:
        """The value, transposed: a plain array."""
        return self._value.transpose(*axes)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._value)

    def __getitem__(self, index: Any) -> Any:
        return self._value[index]

    def __getstate__(self) -> dict[str, Any]:
        return {"value": self._value}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.value = state["value"]

    def _child_names(self) -> tuple[str, ...]:
        return ("value",)

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        return (self._value,), None

    @classmethod
    def tree_unflatten(cls, aux_data: Any, flat_contents: Sequence[Any]) -> Self:
        events = object.__new__(cls)
        (events._value,) = flat_contents
        return events
