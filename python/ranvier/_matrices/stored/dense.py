"""A plain matrix with the interface of the sparse ones."""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ranvier._matrices import slicing
from ranvier._matrices.base import Binary, DataRepresentation, check_broadcast, same_kind_of_data
from ranvier._matrices.events.arrays import as_operand, unwrap
from ranvier._matrices.stored import linear_algebra
from ranvier._matrices.stored.application import Synapses
from ranvier._matrices.stored.compressed import CSC, CSR
from ranvier._matrices.stored.coordinate import COO
from ranvier._matrices.stored.plasticity_rules import TakesRules
from ranvier._product import checked
from ranvier._product.spec import Connectivity, Format, Operand, Reading
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import check_shape, split_array
from ranvier._runtime.errors import ShapeError
from ranvier._runtime.pytree import public_pytree


@public_pytree
class Dense(DataRepresentation, TakesRules):
    """A 2-D array whose event products skip silent rows.

    Args:
        data: the (presynaptic, postsynaptic) weights.
        shape: if given, must be that of `data`.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        buffers: extra attributes; see `register_buffer`.
    """

    def __init__(
        self,
        data: Any,
        *,
        shape: tuple[int, int] | None = None,
        backend: str | None = None,
        buffers: dict[str, Any] | None = None,
    ) -> None:
        self.data, self.backend = unwrap(data), backend
        if self.data.ndim != 2 or (shape is not None and tuple(shape) != self.data.shape):
            raise ShapeError(
                f"Dense: data has shape {self.data.shape}; expected {shape or '2 axes'}."
            )
        super().__init__(shape=self.data.shape, buffers=buffers)

    @classmethod
    def fromdense(
        cls, mat: Any, *, backend: str | None = None, buffers: dict[str, Any] | None = None
    ) -> Self:
        return cls(mat, backend=backend, buffers=buffers)

    def _holding(self, data: Any) -> Self:
        return type(self)(data, backend=self.backend, buffers=self.buffers)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nse(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return self._described(self.data, self.nse)

    def _take_apart(self) -> tuple[dict[str, Any], Any]:
        return {"data": self.data}, None

    def _put_together(self, children: dict[str, Any], static: Any) -> None:
        self.data = children["data"]

    def _multiply(self, where: str, x: Operand, *, from_rows: bool) -> Any:
        data, unit = units.split(self.data)
        if x.reading == Reading.VALUES and not jnp.issubdtype(data.dtype, jnp.floating):
            values, other_unit = split_array(x.value)
            size = self.shape[not from_rows]
            check_shape(where, "x", values, (size,), (None, size) if from_rows else (size, None))
            return units.attach(values @ data if from_rows else data @ values, unit, other_unit)
        wiring, data = checked.dense(where, self.data)
        return checked.product(
            where,
            wiring,
            data,
            x,
            on_rows=from_rows,
            batch_last=not from_rows,
            backend=self.backend,
        )

    def _update(self, spikes: Any, trace: Any, limits: tuple[Any, Any], *, on_pre: bool) -> Self:
        where = f"Dense.update_on_{'pre' if on_pre else 'post'}"
        wiring, data = checked.dense(where, self.data)
        x = as_operand(spikes, Reading.EVENTS)
        data = checked.update(
            where, wiring, data, x, trace, limits, on_rows=on_pre, backend=self.backend
        )
        return self._replace(data=data)

    def _for_rules(self, where: str) -> Synapses:
        return Synapses(Wiring(Connectivity(Format.DENSE, *self.shape)), backend=self.backend)

    def with_data(self, data: Any) -> Self:
        """The matrix with other weights, of the same shape, type and unit."""
        return self._replace(data=same_kind_of_data("Dense.with_data", self.data, data))

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        return self._holding(fn(self.data))

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Self:
        """Stores `fn(data, other)`, or `fn(other, data)` if `reverse`. `other` is broadcast."""
        values = other.todense() if hasattr(other, "todense") else unwrap(other)
        check_broadcast(self, values)
        return self._holding(fn(values, self.data) if reverse else fn(self.data, values))

    def sum(self, axis: Any = None) -> Any:
        """The total of all entries."""
        if axis is not None:
            raise self._lacks("sums along an axis; use data.sum")
        return self.data.sum()

    def _transposed(self) -> Self:
        return self._holding(self.data.T)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        key = tuple(np.asarray(part) if isinstance(part, list) else part for part in parts)
        return units.linear(lambda data: slicing.take(data, key), self.data)

    def slice_rows(self, index: Any) -> Self:
        """The matrix of some rows, chosen by an int, a list, an array or a slice."""
        rows = slicing.positions(index, self.shape[0]).ravel()
        return self._holding(units.linear(lambda data: jnp.take(data, rows, axis=0), self.data))

    def todense(self) -> Any:
        return self.data

    def tocoo(self) -> COO:
        return COO.fromdense(self.data, backend=self.backend)

    def tocsr(
        self,
        *,
        nse: int | None = None,
        index_dtype: Any = jnp.int32,
        precompute_weight_indices: bool = False,
    ) -> CSR:
        """The non-zero elements; see `CSR.fromdense`."""
        matrix = CSR.fromdense(self.data, nse=nse, index_dtype=index_dtype, backend=self.backend)
        return matrix.build_weight_indices() if precompute_weight_indices else matrix

    def tocsc(
        self,
        *,
        nse: int | None = None,
        index_dtype: Any = jnp.int32,
        precompute_weight_indices: bool = False,
    ) -> CSC:
        """The non-zero elements; see `CSC.fromdense`."""
        return self.T.tocsr(
            nse=nse, index_dtype=index_dtype, precompute_weight_indices=precompute_weight_indices
        ).T

    def diag_add(self, other: Any) -> Self:
        """The matrix plus a diagonal of min(m, n) values."""
        data, unit = units.split(self.data)
        diagonal = linear_algebra.diagonal_of("Dense.diag_add", other, self.shape, unit)
        places = np.arange(len(diagonal))
        data = data.astype(jnp.result_type(data, diagonal)).at[places, places].add(diagonal)
        return self._holding(units.restore(data, unit))

    def solve(self, b: Any, tol: float = 1e-6, reorder: int = 1) -> Any:
        """x such that `self @ x` is `b`. A dense solver has no use for `tol` and `reorder`."""
        rhs, rhs_unit = linear_algebra.check_system("Dense.solve", self.shape, b)
        data, unit = units.split(self.data)
        return units.attach(
            jnp.linalg.solve(data, rhs), rhs_unit, None if unit is None else unit**-1
        )
