"""Matrices given by the row and column of each entry."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from ranvier._matrices.events.arrays import Events
from ranvier._matrices.stored import from_dense
from ranvier._matrices.stored.matrix import CONVERSIONS, StoredMatrix, unpack
from ranvier._product import reorder, structure
from ranvier._product.spec import Connectivity, Format
from ranvier._product.wiring import Wiring
from ranvier._runtime.arguments import Array, as_array, is_traced
from ranvier._runtime.pytree import public_pytree


class COOInfo(NamedTuple):
    shape: tuple[int, int]
    rows_sorted: bool = False
    cols_sorted: bool = False


def _sorted_index(name: str, keys: Array, ptr: Any, *sizes: int) -> Connectivity:
    """The offsets of entries that are said to be sorted by `keys`."""
    if is_traced(keys):
        # Offsets of -1 make the kernels refuse entries that are not sorted after all.
        found = jnp.searchsorted(keys.astype(int), jnp.arange(sizes[0] + 1))
        offsets = jnp.where(jnp.all(keys[1:] >= keys[:-1]), found, -1)
        offsets = offsets.astype(structure.offset_dtype("COO", keys.size))
        return Connectivity(Format.COMPRESSED, sizes[0], sizes[1], indptr=offsets)
    values = np.asarray(keys)
    if (falls := np.flatnonzero(values[1:] < values[:-1])).size:
        raise ValueError(
            f"COO: {name}s_sorted is set, but {name}[{falls[0] + 1}] is {values[falls[0] + 1]}, "
            f"after {values[falls[0]]}. Leave the flag out, and call sort_indices."
        )
    offsets, _ = reorder.sort_by_key(values, sizes[0])
    if ptr is not None and not is_traced(ptr) and not np.array_equal(ptr, offsets):
        raise ValueError(f"COO: ptr does not hold the offsets of the sorted {name}s. Leave it out.")
    return Connectivity(Format.COMPRESSED, sizes[0], sizes[1], indptr=as_array(offsets))


@public_pytree
class COO(StoredMatrix):
    """Entry p joins neuron `row[p]` to neuron `col[p]`.

    An event product reads every entry, unless the entries are sorted by the events' side or
    `build_weight_indices` has been called.

    Args:
        data: one weight per entry, or one for all. A tuple `(data, row, col)` also works.
        ptr: the offsets along the sorted axis. They are derived if absent.
        shape: (presynaptic, postsynaptic) neurons.
        rows_sorted, cols_sorted: at most one may be set.
        backend: "jax_raw" for plain JAX; the native kernels otherwise.
        buffers: extra attributes; see `register_buffer`.
    """

    _flags = (False, False)

    def __init__(
        self,
        data: Any,
        row: Any = None,
        col: Any = None,
        ptr: Any = None,
        *,
        shape: tuple[int, int],
        rows_sorted: bool = False,
        cols_sorted: bool = False,
        backend: str | None = None,
        buffers: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(shape=shape, buffers=buffers)
        if rows_sorted and cols_sorted:
            raise ValueError("COO: set at most one of rows_sorted and cols_sorted.")
        data, row, col = unpack("COO", ("data", "row", "col"), data, row, col)
        conn = structure.coordinate("COO", row, col, *self.shape)
        self._flags = (bool(rows_sorted), bool(cols_sorted))
        forward = _sorted_index("row", conn.row_indices, ptr, *self.shape) if rows_sorted else None
        reverse = (
            _sorted_index("col", conn.indices, ptr, *self.shape[::-1]) if cols_sorted else None
        )
        self._store(data, Wiring(conn, forward, reverse), backend)

    @property
    def row(self) -> Array:
        return self._conn.row_indices

    @property
    def col(self) -> Array:
        return self._conn.indices

    @property
    def rows_sorted(self) -> bool:
        return self._flags[0]

    @property
    def cols_sorted(self) -> bool:
        return self._flags[1]

    @property
    def ptr(self) -> Array | None:
        """The offsets along the sorted axis, or None if there is none."""
        return self._wiring.build(self.rows_sorted).indptr if any(self._flags) else None

    @property
    def info(self) -> COOInfo:
        return COOInfo(self.shape, *self._flags)

    @classmethod
    def fromdense(
        cls,
        mat: Any,
        *,
        nse: int | None = None,
        index_dtype: Any = jnp.int32,
        backend: str | None = None,
    ) -> Self:
        """The non-zero elements of `mat`, by row, padded to `nse` entries with explicit zeros."""
        if np.dtype(index_dtype).kind not in "iu":
            raise TypeError(f"COO.fromdense: index_dtype is {index_dtype}; expected an integer.")
        data, row, col, shape = from_dense.nonzero_entries("COO.fromdense", mat, nse)
        return cls(data, row, col, shape=shape, rows_sorted=True, backend=backend)

    def sort_indices(self) -> "COO":
        """An equal matrix whose entries are sorted by row, then by column."""
        row, col = self._coordinates()
        order = (jnp if is_traced(row) else np).lexsort((col, row))
        matrix = COO(
            self._values(order), row[order], col[order], shape=self.shape, rows_sorted=True
        )
        fields = {"_wiring": matrix._wiring, "_flags": matrix._flags}
        return self._replace(data=matrix.data, _columns=self._columns_in(order), **fields)

    def tocoo(self) -> "COO":
        return self

    def _transposed(self) -> "COO":
        shape = self.shape[::-1]
        conn = Connectivity(Format.COORDINATE, *shape, indices=self.row, row_indices=self.col)
        wiring = Wiring(conn, forward=self._wiring.reverse, reverse=self._wiring.forward)
        return self._replace(shape=shape, _wiring=wiring, _flags=self._flags[::-1])

    def _updated_data(
        self, events: Any, trace: Any, limits: Any, inplace: bool, backend: str | None, on_pre: bool
    ) -> Any:
        if not isinstance(events, Events):
            raise TypeError(
                "COO's updates take the events first, as a BinaryArray, and then the trace; got "
                f"{type(events).__name__}."
            )
        matrix = self._replace(backend=backend or self.backend)
        data = matrix._update(events, trace, limits, on_pre=on_pre).data
        if not inplace:
            return data
        self.data = data
        return None

    def update_on_pre(
        self,
        pre_events: Any,
        post_trace: Any,
        w_min: Any = None,
        w_max: Any = None,
        inplace: bool = False,
        backend: str | None = None,
    ) -> Any:
        """As for other matrices, but returns the new `data`; or assigns it, if `inplace`."""
        return self._updated_data(pre_events, post_trace, (w_min, w_max), inplace, backend, True)

    def update_on_post(  # type: ignore[override]
        self,
        post_events: Any,
        pre_trace: Any,
        w_min: Any = None,
        w_max: Any = None,
        inplace: bool = False,
        backend: str | None = None,
    ) -> Any:
        """As `update_on_pre`. Unlike on other matrices, the events come first."""
        return self._updated_data(post_events, pre_trace, (w_min, w_max), inplace, backend, False)


CONVERSIONS.update(COO=COO)
