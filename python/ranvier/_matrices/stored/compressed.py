"""Compressed rows and compressed columns, in SciPy's form."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from ranvier._matrices import slicing
from ranvier._matrices.events.arrays import unwrap
from ranvier._matrices.stored import from_dense, linear_algebra
from ranvier._matrices.stored.columns import Columns
from ranvier._matrices.stored.coordinate import COO
from ranvier._matrices.stored.delays import CSRDelayLayout, csr_delay_deliver
from ranvier._matrices.stored.matrix import CONVERSIONS, StoredMatrix, unpack
from ranvier._product import reorder, structure
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import Array, check_shape, check_weights, is_traced, matrix_shape
from ranvier._runtime.errors import DTypeError
from ranvier._runtime.pytree import public_pytree


class CompressedSparseData(StoredMatrix):
    """Base of CSR and CSC."""

    def __init__(
        self,
        data: Any,
        indices: Any = None,
        indptr: Any = None,
        *,
        shape: tuple[int, int],
        backend: str | None = None,
        buffers: dict[str, Any] | None = None,
        indptr_dtype: Any = "auto",
        check_structure: bool = True,
        precompute_weight_indices: bool = False,
    ) -> None:
        super().__init__(shape=shape, buffers=buffers)
        where = type(self).__name__
        data, indices, indptr = unpack(where, ("data", "indices", "indptr"), data, indices, indptr)
        conn = structure.compressed(
            where, indices, indptr, *self._sides(), indptr_dtype=indptr_dtype, check=check_structure
        )
        wiring = Wiring(conn)
        self._store(data, wiring.indexed() if precompute_weight_indices else wiring, backend)

    @property
    def indices(self) -> Array:
        return self._conn.indices

    @property
    def indptr(self) -> Array:
        return self._conn.indptr

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = jnp.int32,
        indptr_dtype: Any = "auto",
        backend: str | None = None,
        precompute_weight_indices: bool = False,
    ) -> Self:
        """The non-zero elements of `mat`, padded to `nse` entries with explicit zeros."""
        where = f"{cls.__name__}.fromdense"
        from_dense.check_index_dtype(where, index_dtype)
        data, rows, cols, shape = from_dense.nonzero_entries(where, mat, nse, cls._flipped)
        indptr, _ = reorder.sort_by_key(rows, shape[cls._flipped])
        return cls(
            (data, cols, indptr),
            shape=shape,
            backend=backend,
            indptr_dtype=indptr_dtype,
            precompute_weight_indices=precompute_weight_indices,
        )

    @classmethod
    def from_edges(
        cls,
        pre: Any,
        post: Any,
        weights: Any = 1.0,
        *,
        shape: tuple[int, int] | None = None,
        columns: Mapping[str, Any] | None = None,
        backend: str | None = None,
    ) -> Self:
        """The matrix with a synapse from each `pre[k]` to `post[k]`. It sorts them.

        Args:
            pre, post: neuron numbers, in any order. Repeated pairs stay apart, and add up.
            weights: one per edge, or one for all. Integers, such as synapse counts, become floats.
            shape: by default, the smallest square that holds the edges.
            columns: other values for each edge, by name, which are sorted with them.
        """
        where = f"{cls.__name__}.from_edges"
        ends = [structure.integers(where, "pre", pre), structure.integers(where, "post", post)]
        if shape is None:
            if is_traced(*ends):
                raise ValueError(f"{where}: the edges are traced, so shape must be given.")
            shape = (
                max(int(np.asarray(end).max(initial=0)) + min(end.size, 1) for end in ends),
            ) * 2
        sides = zip(("pre", "post"), ends, matrix_shape(where, shape), strict=True)
        ends = [structure.index_array(where, *side) for side in sides]
        check_shape(where, "post", ends[1], ends[0].shape)
        weights = _as_floats(weights)
        check_weights(where, "weights", weights, ends[0].shape)
        named = Columns._of(where, {} if columns is None else columns, ends[0].shape)
        return COO(weights, *ends, shape=shape, backend=backend)._holding(named)._compressed(cls)

    @classmethod
    def from_scipy(cls, matrix: Any, *, backend: str | None = None) -> Self:
        """A copy of a SciPy sparse matrix or array of any format. Integers become floats."""
        import scipy.sparse

        if not scipy.sparse.issparse(matrix):
            raise TypeError(
                f"{cls.__name__}.from_scipy: expected a SciPy sparse matrix, got "
                f"{type(matrix).__name__}. For a dense array, use fromdense."
            )
        matrix = matrix.tocsc() if cls._flipped else matrix.tocsr()
        arrays = (_as_floats(matrix.data), matrix.indices, matrix.indptr)
        return cls(arrays, shape=matrix.shape, backend=backend)

    def to_scipy(self) -> Any:
        """A copy as a `csr_array` or `csc_array`. 16-bit weights become float32."""
        import scipy.sparse

        data, unit = units.split(self._values(expand=True))
        if unit is not None:
            raise DTypeError(
                f"to_scipy: the weights are in {unit}, and SciPy has no units. Divide by it first."
            )
        if jnp.issubdtype(data.dtype, jnp.floating) and data.dtype.itemsize < 4:
            data = data.astype(np.float32)
        form = scipy.sparse.csc_array if self._flipped else scipy.sparse.csr_array
        return form(tuple(map(np.array, (data, self.indices, self.indptr))), shape=self.shape)

    def _transposed(self) -> Any:
        return self._replace(CSR if self._flipped else CSC, shape=self.shape[::-1])

    def diag_add(self, other: Any) -> Self:
        """The matrix plus a diagonal of min(m, n) values. Missing entries are created.

        If the indices are traced, every diagonal entry is created anew, beside any that exists.
        """
        return linear_algebra.diag_add(self, other)

    def prepare_diag_add(self) -> Self:
        """The matrix itself: `diag_add` needs no preparation, even under `jit`."""
        return self

    def solve(self, b: Any, tol: float = 1e-6, reorder: int = 1) -> Any:
        """x such that `self @ x` is `b`: (n,) or (n, batch).

        It is a direct solve on the host, which has no use for `tol` and `reorder`.
        """
        return linear_algebra.solve(self, b)


def _as_floats(weights: Any) -> Any:
    plain, unit = units.split(weights)
    if not is_traced(plain):
        # On the host, before JAX could narrow an int64.
        plain = np.asarray(plain)
    return unwrap(units.restore(plain.astype(float) if plain.dtype.kind in "biu" else plain, unit))


@public_pytree
class CSR(CompressedSparseData):
    """Compressed sparse rows. `spikes @ W` is event-driven: it reads only the rows that spike.

    Args:
        data: one weight per entry, or one for all. A tuple `(data, indices, indptr)` also works.
        indices: each entry's column (CSR) or row (CSC). They become int32.
        indptr: where each row (CSR) or column (CSC) starts, and where the last ends.
        shape: (presynaptic, postsynaptic) neurons.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        buffers: extra attributes; see `register_buffer`.
        indptr_dtype: int32 or int64; "auto" takes int32 if the entries allow.
        check_structure: False leaves the check of concrete indices to the kernels that read them.
        precompute_weight_indices: as `build_weight_indices`.
    """

    def slice_rows(self, index: Any) -> "CSR":
        rows = slicing.positions(index, self.shape[0]).ravel()
        indptr, entries = slicing.entries_of_rows(self.indptr, rows)
        indices = (self.indices if is_traced(self.indices) else np.asarray(self.indices))[entries]
        conn = structure.compressed("slice_rows", indices, indptr, len(rows), self.shape[1])
        return self._as(CSR, self._values(entries), conn, self._columns_in(entries))

    def delay_deliver(
        self,
        ring: Any,
        events: Any,
        delays: Any,
        t: Any,
        *,
        weighted: bool | None = None,
        backend: str | None = None,
    ) -> Any:
        """`csr_delay_deliver` through this matrix."""
        arrays = (self.data, self.indices, self.indptr, delays)
        return csr_delay_deliver(
            ring,
            events,
            *arrays,
            t,
            shape=self.shape,
            weighted=weighted,
            backend=backend or self.backend,
        )

    def delay_layout(self, delays: Any, n_slots: int) -> CSRDelayLayout:
        """This matrix with its rows sorted by delay, for a ring of `n_slots` slots."""
        arrays = (self.data, self.indices, self.indptr, delays)
        return CSRDelayLayout.build(*arrays, n_slots=n_slots, shape=self.shape)


@public_pytree
class CSC(CompressedSparseData):
    """Compressed sparse columns. `W @ spikes` is event-driven. The arguments are those of `CSR`."""

    _flipped = True

    def slice_rows(self, index: Any) -> "CSC":
        return super().slice_rows(index).tocsc()


CONVERSIONS.update(CSR=CSR, CSC=CSC)
