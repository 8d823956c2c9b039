"""The matrices that store their entries. A format supplies its wiring; all else is here."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices import slicing
from ranvier._matrices.base import (
    Binary,
    DataRepresentation,
    check_broadcast,
    is_array_like,
    same_kind_of_data,
)
from ranvier._matrices.events.arrays import as_operand, unwrap
from ranvier._matrices.stored.application import Synapses
from ranvier._matrices.stored.columns import NO_COLUMNS, Columns
from ranvier._matrices.stored.plasticity_rules import TakesRules
from ranvier._product import checked, reorder
from ranvier._product.spec import Connectivity, Format, Operand, Reading
from ranvier._product.wiring import Static, Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import as_array, check_weights, is_traced, split_array
from ranvier._runtime.errors import ShapeError

# CSR, CSC and COO by name. Every format converts to them, and they derive from the class below.
CONVERSIONS: dict[str, Any] = {}

# Each format's index arrays by their public names, and their fields in a Connectivity.
_INDEX_ARRAYS = {
    Format.COMPRESSED: {"indices": "indices", "indptr": "indptr"},
    Format.FIXED: {"indices": "indices"},
    Format.COORDINATE: {"col": "indices", "row": "row_indices"},
}


def unpack(where: str, names: Sequence[str], first: Any, *rest: Any) -> Sequence[Any]:
    """A constructor's arrays, which may come as one tuple."""
    arrays = first if all(array is None for array in rest) else (first, *rest)
    is_whole = isinstance(arrays, tuple | list) and len(arrays) == len(names)
    if not is_whole or any(array is None for array in arrays):
        raise ShapeError(f"{where} takes {', '.join(names)}: as arguments, or as one tuple.")
    return arrays


class StoredMatrix(DataRepresentation, TakesRules):
    """`data` holds one weight per stored entry, or a single weight that all of them share.

    Repeated entries add up, and their order is free. The index arrays are integer leaves of the
    pytree; see `with_static_structure`.
    """

    _flipped: ClassVar[bool] = False  # Whether the wiring's rows are the matrix's columns.
    _adds_densely: ClassVar[bool] = True  # Whether + and - give a plain array.

    _internal = (*DataRepresentation._internal, "_wiring", "_flags", "_is_static", "_columns")

    data: Any
    _wiring: Wiring
    _is_static = False
    _columns = NO_COLUMNS
    _flags: tuple[Any, ...] = ()  # A format's own static fields.

    def _store(self, data: Any, wiring: Wiring, backend: str | None) -> None:
        self.data, self._wiring, self.backend = unwrap(data), wiring, backend
        check_weights(type(self).__name__, "data", self.data, checked.stored_shape(wiring.conn))

    def _sides(self) -> tuple[int, int]:
        """The wiring's rows and columns."""
        return self.shape[::-1] if self._flipped else self.shape

    def _as(self, cls: Any, data: Any, conn: Connectivity, columns: Columns) -> Any:
        """A matrix of any stored class with this one's settings."""
        shape = (conn.cols, conn.rows) if cls._flipped else (conn.rows, conn.cols)
        is_static = self._is_static and not is_traced(*jax.tree.leaves((conn, columns)))
        fields = {"_flags": cls._flags, "_is_static": is_static, "_columns": columns}
        return self._replace(cls, data=data, shape=shape, _wiring=Wiring(conn), **fields)

    def _columns_in(self, order: Any = None) -> Columns:
        """As `_values` gives the weights. Concrete ones stay so, for a static structure."""
        with jax.ensure_compile_time_eval():
            return self._columns._taken(order)

    @property
    def _conn(self) -> Connectivity:
        return self._wiring.conn

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nse(self) -> int:
        """The number of stored entries."""
        return self._conn.entries

    @property
    def _is_indexed(self) -> bool:
        """Whether events can be followed from both sides."""
        has_forward = self._wiring.forward is not None or self._conn.format != Format.COORDINATE
        return has_forward and self._wiring.reverse is not None

    def __repr__(self) -> str:
        weight = units.split(self.data)[0]
        if not is_array_like(weight) or not is_array_like(self._conn.indices):
            return f"{type(self).__name__}({weight!r}, shape={self.shape})"
        is_shared = weight.size == 1 and self.nse != 1
        is_known = isinstance(weight, jax.Array) and not (is_traced(weight) or weight.is_deleted())
        return self._described(
            self.data,
            self.nse,
            is_shared and (f"weight={np.asarray(weight).flat[0]!s}" if is_known else "one weight"),
            bool(self._columns) and f"columns={list(self._columns)}",
            self._is_indexed and "indexed",
            self._is_static and "static structure",
        )

    # As a pytree and a pickle

    def _take_apart(self) -> tuple[dict[str, Any], Any]:
        wiring, children = self._wiring, {"data": self.data}
        if self._is_static:
            return children, (self._flags, Static(wiring, self._columns))
        fields = _INDEX_ARRAYS[wiring.conn.format]
        children |= {name: getattr(wiring.conn, field) for name, field in fields.items()}
        indexes = {"forward_index": wiring.forward, "reverse_index": wiring.reverse}
        children |= {name: index for name, index in indexes.items() if index is not None}
        children |= {"columns": self._columns} if self._columns else {}
        return children, (self._flags, wiring.conn.format)

    def _put_together(self, children: dict[str, Any], static: Any) -> None:
        self.data = children["data"]
        self._flags, structure = static
        self._is_static = isinstance(structure, Static)
        if self._is_static:
            self._wiring, self._columns = structure.wiring, structure.columns
            return
        self._columns = children.get("columns", NO_COLUMNS)
        arrays = {field: children[name] for name, field in _INDEX_ARRAYS[structure].items()}
        conn = Connectivity(structure, *self._sides(), **arrays)
        self._wiring = Wiring(conn, children.get("forward_index"), children.get("reverse_index"))

    def __getstate__(self) -> dict[str, Any]:
        own = {"layout": self._wiring.to_plain(), "flags": self._flags, "static": self._is_static}
        return super().__getstate__() | own | ({"columns": self._columns} if self._columns else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._wiring = Wiring.from_plain(state["layout"])
        self._flags, self._is_static = state["flags"], state["static"]
        self._columns = state.get("columns", NO_COLUMNS)

    def with_static_structure(self) -> Self:
        """An equal matrix whose only leaf is `data`, for plain `jax.grad` and optimisers.

        Its indices and columns are compiled into each program, so another structure compiles again.
        """
        if self._wiring.is_traced or is_traced(*jax.tree.leaves(self._columns)):
            raise ValueError(
                "with_static_structure: the indices are traced. Call it outside jit, scan or vmap."
            )
        return self._replace(_is_static=True)

    def build_weight_indices(self) -> Self:
        """An equal matrix with a reverse index, at 8 bytes a synapse.

        Products and plasticity are then event-driven from either side.
        """
        return self._replace(_wiring=self._wiring.indexed())

    # Products and plasticity

    def _multiply(self, where: str, x: Operand, *, from_rows: bool) -> Any:
        data = self.data
        if x.reading == Reading.VALUES and not jnp.issubdtype(data.dtype, jnp.inexact):
            data = data.astype(jnp.result_type(data.dtype, split_array(x.value)[0]))
        return checked.product(
            where,
            self._wiring,
            data,
            x,
            on_rows=from_rows != self._flipped,
            batch_last=not from_rows,
            backend=self.backend,
        )

    def _update(self, spikes: Any, trace: Any, limits: tuple[Any, Any], *, on_pre: bool) -> Self:
        where = f"{type(self).__name__}.update_on_{'pre' if on_pre else 'post'}"
        x = as_operand(spikes, Reading.EVENTS)
        data = checked.update(
            where,
            self._wiring,
            self.data,
            x,
            trace,
            limits,
            on_rows=on_pre != self._flipped,
            backend=self.backend,
        )
        return self._replace(data=data)

    def _for_rules(self, where: str) -> Synapses:
        return Synapses(self._wiring, self._flipped, self.backend)

    def dt2t(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        where = f"{type(self).__name__}.dt2t"
        return checked.scale_entries(
            where, self._conn, y_dim_arr, w_dim_arr, not self._flipped, self.backend
        )

    def dt2t_transposed(self, y_dim_arr: Any, w_dim_arr: Any) -> Any:
        where = f"{type(self).__name__}.dt2t_transposed"
        return checked.scale_entries(
            where, self._conn, y_dim_arr, w_dim_arr, self._flipped, self.backend
        )

    # Stored values

    def _stored_shape(self) -> tuple[int, ...]:
        return checked.stored_shape(self._conn)

    def _coordinates(self) -> tuple[Any, Any]:
        """Each entry's row and column in the matrix."""
        rows, cols = reorder.coordinates(self._conn)
        return (cols, rows) if self._flipped else (rows, cols)

    def _values(self, order: Any = None, *, expand: bool = False) -> Any:
        """The weights, flat, in `order`. A shared one stays as it is, unless `expand`."""

        def arrange(data: jax.Array) -> jax.Array:
            data = reorder.guard(self._conn, data, self.backend)
            if data.size == 1 and not expand:
                return data.reshape(data.shape[:1])
            flat = jnp.broadcast_to(data.ravel(), self.nse)
            return flat if order is None else flat[order]

        return units.linear(arrange, self.data)

    def with_data(self, data: Any) -> Self:
        """The same structure with other weights, of the same shape, type and unit."""
        where = f"{type(self).__name__}.with_data"
        return self._replace(data=same_kind_of_data(where, self.data, data))

    @property
    def columns(self) -> Columns:
        """Named values for each synapse, which every conversion keeps in the order of `data`."""
        return vars(self).get("columns", self._columns)

    def with_columns(self, /, **columns: Any) -> Self:
        """The matrix with those columns added or replaced; None removes one.

        Each has the shape and the order of the matrix's indices, or is one value for all.
        """
        where = f"{type(self).__name__}.with_columns"
        given = {name: column for name, column in columns.items() if column is not None}
        return self._holding(Columns._of(where, given, self._stored_shape()), list(columns))

    def _holding(self, columns: Columns, dropped: Sequence[str] = ()) -> Self:
        columns = self._columns._updated(columns, dropped)
        is_static = self._is_static and not is_traced(*jax.tree.leaves(columns))
        return self._replace(_columns=columns, _is_static=is_static)

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        data = unwrap(fn(self.data))
        check_weights(f"{type(self).__name__}.apply", "the result", data, self._stored_shape())
        return self._replace(data=data)

    def _at_entries(self, other: Any) -> Any:
        """A scalar, a dense array or a matrix of this structure, as values for the entries."""
        where = f"{type(self).__name__} arithmetic"
        if hasattr(other, "todense"):
            if not self._has_structure_of(other):
                raise NotImplementedError(
                    f"{where}: the other matrix must have the same class and indices, which for "
                    "traced ones means the same arrays. Pass other.todense()."
                )
            return other.data
        values, unit = split_array(other)
        if values.size == 1:
            values = values.reshape(())
        elif values.shape == self.shape:
            values = reorder.guard(self._conn, values[self._coordinates()], self.backend)
            values = values.reshape(self._stored_shape())
        else:
            raise NotImplementedError(
                f"{where}: the operand has shape {values.shape}; expected () or {self.shape}."
            )
        return units.restore(values, unit)

    def _has_structure_of(self, other: Any) -> bool:
        if type(other) is not type(self) or other.shape != self.shape:
            return False
        pairs = zip(self._conn.arrays().values(), other._conn.arrays().values(), strict=True)
        return all(a is b or (not is_traced(a, b) and np.array_equal(a, b)) for a, b in pairs)

    def apply2(self, other: Any, fn: Binary, *, reverse: bool = False) -> Self:
        """Stores `fn(data, other)`, or `fn(other, data)` if `reverse`.

        `other` is one value, a dense array that is read at the stored positions, or a matrix of
        the same structure.
        """
        values = self._at_entries(other)
        return self.apply(lambda data: fn(values, data) if reverse else fn(data, values))

    def _arithmetic(self, other: Any, fn: Binary, reverse: bool) -> Any:
        if fn is operator.mod and self._conn.format == Format.COMPRESSED:
            raise self._lacks("%; use apply2")
        if fn not in (operator.add, operator.sub) or not self._adds_densely:
            return self.apply2(other, fn, reverse=reverse)
        dense = other.todense() if hasattr(other, "todense") else unwrap(other)
        check_broadcast(self, dense)
        return fn(dense, self.todense()) if reverse else fn(self.todense(), dense)

    def sum(self, axis: Any = None) -> Any:
        """The total of all entries."""
        if axis is not None:
            raise self._lacks("sums along an axis; multiply by a vector of ones")
        return units.linear(jnp.sum, self._values(expand=True))

    # Other forms

    def todense(self) -> Any:
        def scatter(values: jax.Array) -> jax.Array:
            is_half = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize < 4
            sums = jnp.zeros(self.shape, np.float32 if is_half else values.dtype)
            if self.size == 0:
                return sums.astype(values.dtype)
            return sums.at[self._coordinates()].add(values.astype(sums.dtype)).astype(values.dtype)

        return units.linear(scatter, self._values(expand=True))

    def tocoo(self) -> Any:
        """A `COO` of the entries in their stored order, each with its own weight."""
        rows, cols = map(as_array, self._coordinates())
        conn = Connectivity(Format.COORDINATE, *self.shape, indices=cols, row_indices=rows)
        return self._as(CONVERSIONS["COO"], self._values(expand=True), conn, self._columns_in())

    def _compressed(self, cls: Any) -> Any:
        if type(self) is cls:
            return self
        step = -1 if cls._flipped else 1
        conn = reorder.compress(*self._coordinates()[::step], *self.shape[::step])
        order = conn.permutation
        return self._as(
            cls, self._values(order), reorder.in_own_order(conn), self._columns_in(order)
        )

    def tocsr(self) -> Any:
        """The entries by row. Those of one row keep their order, and repeats stay apart."""
        return self._compressed(CONVERSIONS["CSR"])

    def tocsc(self) -> Any:
        """The entries by column."""
        return self._compressed(CONVERSIONS["CSC"])

    def __getitem__(self, index: Any) -> Any:
        """Dense rows, or with a pair of indices, elements; both as for a NumPy array."""
        return slicing.get_item(self, index)

    def slice_rows(self, index: Any) -> Any:
        """The matrix of some rows, chosen by an int, a list, an array or a slice."""
        return self.tocsr().slice_rows(index)
