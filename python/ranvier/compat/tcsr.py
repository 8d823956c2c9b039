"""brainevent's tiled CSR. Ranvier needs no tiles: this is a CSR matrix with its reverse index."""

import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ranvier._matrices.base import Binary, DataRepresentation
from ranvier._matrices.stored.compressed import CSC, CSR
from ranvier._product.spec import Operand, Reading
from ranvier._runtime import units
from ranvier._runtime.pytree import public_pytree

_ALGORITHMS = ("bptt", "pp_prop")


def _require(where: str, source: Any, cls: type) -> None:
    if not isinstance(source, cls):
        raise TypeError(
            f"{where}: source is a {type(source).__name__}; expected a {cls.__name__}. Convert it "
            f"with to{cls.__name__.lower()}(), or use TCSR.fromdense."
        )


def _graded_gradient(where: str, matrix: Any, events: Any, from_rows: bool) -> Any:
    """The event product, with a derivative by the weights that uses the events' values."""

    def times(matrix: Any, x: Operand) -> Any:
        return matrix._multiply(where, x, from_rows=from_rows)

    @jax.custom_jvp
    def product(matrix: Any, events: Any) -> Any:
        return times(matrix, Operand(events, Reading.EVENTS))

    def derivative(primals: Any, tangents: Any) -> Any:
        (matrix, events), (d_matrix, d_events) = primals, tangents
        result = product(matrix, events)
        # An operand that does not move adds no term: zero times an infinite weight is NaN.
        terms = []
        if not isinstance(units.split(d_events)[0], SymbolicZero):
            terms.append(times(matrix, Operand(d_events, Reading.VALUES)))
        if not isinstance(units.split(d_matrix.data)[0], SymbolicZero):
            moved = matrix._replace(data=d_matrix.data)
            terms.append(times(moved, Operand(events, Reading.NONZERO)))
        return result, sum(terms, jax.tree.map(jnp.zeros_like, result)).astype(result.dtype)

    product.defjvp(derivative, symbolic_zeros=True)
    return product(matrix, events)


def _forward(name: str, *, rewrap: bool = False) -> Callable[..., Any]:
    """The CSR method of this name, on the entries in the order of `data`."""

    def method(self: "TCSR", *args: Any, **kwargs: Any) -> Any:
        result = getattr(self.tocsr(), name)(*args, **kwargs)
        return self._holding(result) if rewrap else result

    method.__name__, method.__doc__ = name, getattr(CSR, name).__doc__
    method.__wrapped__ = getattr(CSR, name)  # type: ignore[attr-defined]
    return method


@public_pytree
class TCSR(DataRepresentation):
    """A CSR matrix whose products with spikes are event-driven from either side.

    `data`, `indices` and `indptr` are in row order, also after `T`.

    Args:
        source: a `CSR`, whose entries keep their order.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        binary_backend: the same for event products, where "jax" also means plain JAX.
        backward_algorithm: in the gradient by the weights, float events count as 0 or 1 with
            "bptt", and by their values with "pp_prop".
    """

    _matrix: Any  # A CSR; a CSC after a transpose, which so moves no weights.

    def __init__(
        self,
        source: CSR,
        *,
        backend: str | None = None,
        binary_backend: str | None = None,
        backward_algorithm: str = "bptt",
    ) -> None:
        _require("TCSR", source, CSR)
        if backward_algorithm not in _ALGORITHMS:
            raise ValueError(
                f"TCSR: backward_algorithm is {backward_algorithm!r}; expected 'bptt' or 'pp_prop'."
            )
        super().__init__(shape=source.shape)
        self._matrix = source.build_weight_indices()
        self.backend, self.binary_backend = backend, binary_backend
        self.backward_algorithm = backward_algorithm

    @classmethod
    def from_sorted_csr(cls, source: CSR, **kwargs: Any) -> Self:
        """The constructor, by another name."""
        return cls(source, **kwargs)

    @classmethod
    def fromcsr(cls, source: CSR, **kwargs: Any) -> Self:
        """The matrix of a `CSR`, with each row sorted by column."""
        _require("TCSR.fromcsr", source, CSR)
        return cls(source.tocsc().tocsr(), **kwargs)

    @classmethod
    def fromcsc(cls, source: CSC, **kwargs: Any) -> Self:
        """The matrix of a `CSC`, with each row sorted by column."""
        _require("TCSR.fromcsc", source, CSC)
        return cls(source.tocsr(), **kwargs)

    @classmethod
    def fromdense(
        cls, source: Any, *, nse: int | None = None, index_dtype: Any = jnp.int32, **kwargs: Any
    ) -> Self:
        """The non-zero elements of an array; see `CSR.fromdense`."""
        return cls.fromcsr(CSR.fromdense(source, nse=nse, index_dtype=index_dtype), **kwargs)

    def _holding(self, matrix: Any) -> Self:
        return self._replace(_matrix=matrix.build_weight_indices(), shape=matrix.shape)

    data = property(lambda self: self.tocsr().data)
    indices = property(lambda self: self.tocsr().indices)
    indptr = property(lambda self: self.tocsr().indptr)

    @property
    def dtype(self) -> np.dtype:
        return self._matrix.dtype

    @property
    def nse(self) -> int:
        """The number of stored entries."""
        return self._matrix.nse

    @property
    def has_tcsc_mirror(self) -> bool:
        """True: the reverse index is built with the matrix."""
        return True

    def materialize_tcsc_mirror(self) -> Self:
        """The matrix itself: the reverse index is built with it."""
        return self

    def __repr__(self) -> str:
        return f"TCSR({self._matrix!r})"

    def _take_apart(self) -> tuple[dict[str, Any], Any]:
        children, static = self._matrix.tree_flatten()
        options = self.binary_backend, self.backward_algorithm
        # The inner matrix's buffers stay apart from this one's.
        names = [*static[0], *(f"source_{name}" for name in static[1])]
        return dict(zip(names, children, strict=True)), (type(self._matrix), static, options)

    def _put_together(self, children: dict[str, Any], static: Any) -> None:
        inner, inner_static, (self.binary_backend, self.backward_algorithm) = static
        self._matrix = inner.tree_unflatten(inner_static, children.values())

    def __getstate__(self) -> dict[str, Any]:
        """Public names only, so that a pickle outlives any change inside."""
        names = ("backend", "binary_backend", "backward_algorithm", "buffers")
        return {"source": self.tocsr()} | {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        buffers = arguments.pop("buffers")
        TCSR.__init__(self, **arguments)
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def _multiply(self, where: str, x: Operand, *, from_rows: bool) -> Any:
        backend = self.backend
        if x.reading != Reading.VALUES and self.binary_backend is not None:
            backend = "jax_raw" if self.binary_backend == "jax" else self.binary_backend
        matrix = self._matrix._replace(backend=backend)
        is_graded = x.reading == Reading.EVENTS and jnp.issubdtype(x.value.dtype, jnp.floating)
        if is_graded and self.backward_algorithm == "pp_prop":
            return _graded_gradient(where, matrix, x.value, from_rows)
        return matrix._multiply(where, x, from_rows=from_rows)

    def _transposed(self) -> Self:
        return self._holding(self._matrix.T)

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        return self._holding(self.tocsr().apply(fn))

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Self:
        other = other.tocsr() if isinstance(other, TCSR) else other
        return self._holding(self.tocsr().apply2(other, fn, reverse=reverse))

    def _arithmetic(self, other: Any, fn: Binary, reverse: bool) -> Any:
        if fn in (operator.add, operator.sub) and not isinstance(other, TCSR):
            return self._matrix._arithmetic(other, fn, reverse)
        return self.apply2(other, fn, reverse=reverse)

    def _update(self, spikes: Any, trace: Any, limits: tuple[Any, Any], *, on_pre: bool) -> Self:
        return self._holding(self._matrix._update(spikes, trace, limits, on_pre=on_pre))

    def tocsr(self) -> CSR:
        return self._matrix.tocsr()

    def todense(self) -> Any:
        return self._matrix.todense()

    __getitem__ = _forward("__getitem__")
    dt2t, dt2t_transposed = _forward("dt2t"), _forward("dt2t_transposed")
    slice_rows, with_data = _forward("slice_rows", rewrap=True), _forward("with_data", rewrap=True)
    solve, sum, tocoo = _forward("solve"), _forward("sum"), _forward("tocoo")
