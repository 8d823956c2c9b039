"""Named values for each synapse, which stay with it when a matrix is put in another order."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product.wiring import digest_of
from ranvier._runtime import units
from ranvier._runtime.arguments import as_array, check_real, is_traced
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier._runtime.pytree import public_pytree

Labels = dict[str, tuple[str, ...]]


def _narrowed(where: str, name: str, values: np.ndarray) -> np.ndarray:
    """In a type that JAX holds. It would wrap a large integer without a word."""
    check_real(where, f"the column {name!r}", values)  # type: ignore[arg-type]
    with np.errstate(over="ignore"):
        narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    is_lost = np.isinf(narrow) != np.isinf(values) if values.dtype.kind == "f" else narrow != values
    if narrow is not values and (lost := np.flatnonzero(is_lost)).size:
        raise ValueError(
            f"{where}: the column {name!r} holds {values.flat[lost[0]]}, which {narrow.dtype} "
            "cannot. Pass it as text, or start JAX's 64-bit mode."
        )
    return narrow


def _on_host(where: str, name: str, values: Any) -> np.ndarray:
    """Of numbers or of text. NumPy would turn a mixture into text."""
    array = np.asarray(values)
    if array.dtype.kind not in "OU" or getattr(values, "dtype", np.dtype("O")).kind == "U":
        return array
    items = np.asarray(values, object)
    others = [x for x in items.flat if not isinstance(x, str)]
    if not others:
        return items
    if len(others) == items.size and (numbers := np.array(items.tolist())).dtype.kind != "O":
        return numbers
    raise DTypeError(
        f"{where}: the column {name!r} holds {others[0]!r}; expected all numbers or all text."
    )


def _coded(texts: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    labels, codes = np.unique(texts, return_inverse=True)
    return codes.reshape(texts.shape).astype(np.int32), tuple(map(str, labels))


@public_pytree
class Columns(Mapping[str, Any]):
    """A matrix's `columns`: by name, a value for each synapse, in the order of `data`.

    Attributes:
        labels: for a column that was given as text, its distinct values in order. The column holds
            positions in that tuple.
    """

    def __init__(self, arrays: Mapping[str, Any], labels: Labels) -> None:
        self._arrays, self.labels = dict(sorted(arrays.items())), dict(sorted(labels.items()))

    @classmethod
    def _of(cls, where: str, given: Any, shape: tuple[int, ...]) -> Self:
        """Checks a user's mapping, in which a scalar stands for all. Host arrays stay there."""
        if not hasattr(given, "items") or not all(isinstance(name, str) for name in given):
            raise TypeError(
                f"{where}: columns must map names to arrays, as in {{'delay': delays}}."
            )
        arrays, labels = {}, dict(given.labels) if isinstance(given, Columns) else {}
        for name, column in given.items():
            values, unit = units.split(column)
            if is_traced(values):
                check_real(where, f"the column {name!r}", values)
            elif (values := _on_host(where, name, values)).dtype.kind in "OUT":
                values, labels[name] = _coded(values)
            else:
                values = _narrowed(where, name, values)
            if values.shape not in ((), shape):
                raise ShapeError(
                    f"{where}: the column {name!r} has shape {values.shape}; expected {shape}, one "
                    f"value for each of {math.prod(shape):,} synapses."
                )
            xp: Any = jnp if is_traced(values) else np
            arrays[name] = units.restore(xp.broadcast_to(values, shape), unit)
        return cls(arrays, labels)

    def __getitem__(self, name: str) -> Any:
        if name not in self._arrays:
            raise KeyError(f"The matrix has no column {name!r}; it has {list(self)}.")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"Columns({list(self)})"

    def __reduce__(self) -> Any:
        return type(self), (self._arrays, self.labels)

    def _taken(self, order: Any = None) -> Self:
        """Flat, with the synapses in that order."""
        return jax.tree.map(lambda x: x.ravel() if order is None else x.ravel()[order], self)

    def _updated(self, new: Self, dropped: Sequence[str]) -> Self:
        kept = [name for name in self if name not in new and name not in dropped]
        # New positions in a column of text still mean its labels.
        coded = [*kept, *(name for name, x in new.items() if x.dtype.kind in "iu")]
        labels = {name: self.labels[name] for name in coded if name in self.labels}
        arrays = {name: self[name] for name in kept} | jax.tree.map(as_array, new._arrays)
        return type(self)(arrays, labels | new.labels)

    def _relabelled(self, labels: Labels) -> Self:
        """Of host arrays. `labels` has all of its own, in order."""
        codes = {
            name: np.searchsorted(own, self.labels[name]).astype(np.int32)[self[name]]
            for name, own in labels.items()
            if self.labels.get(name, own) != own
        }
        return type(self)(self._arrays | codes, labels)

    @functools.cached_property
    def _digest(self) -> bytes:
        return digest_of(self)

    def _child_names(self) -> tuple[str, ...]:
        return tuple(self)

    def tree_flatten(self) -> tuple[Sequence[Any], Any]:
        return tuple(self._arrays.values()), (tuple(self), tuple(self.labels.items()))

    @classmethod
    def tree_unflatten(cls, static: Any, children: Sequence[Any]) -> Self:
        return cls(dict(zip(static[0], children, strict=True)), dict(static[1]))

    def _to_stored(self) -> dict[str, Any]:
        return {"arrays": self._arrays, "labels": self.labels}

    @classmethod
    def _from_stored(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["arrays"], fields["labels"])


NO_COLUMNS = Columns({}, {})
