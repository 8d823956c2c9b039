"""A matrix whose columns lie on several devices.

Each device holds compressed rows for all presynaptic neurons, with its own slots as columns. Shards
are padded to one number of entries by a last row, which never spikes. Leaves are the shards' flat
arrays end to end, so inside `shard_map` they are the device's own.

A step is traced with a *view*, whose leaves have the shapes of the unsharded matrix. _products.py
turns its products into those of the shards.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._matrices.base import same_kind_of_data
from ranvier._matrices.events.arrays import as_operand, matmul
from ranvier._matrices.stored.application import Synapses
from ranvier._matrices.stored.columns import NO_COLUMNS, Columns
from ranvier._matrices.stored.compressed import CSR
from ranvier._matrices.stored.plasticity_rules import TakesRules
from ranvier._product import checked, reorder
from ranvier._product.spec import Format, Operand, Reading, ShardConnectivity
from ranvier._product.wiring import Wiring
from ranvier._runtime import units
from ranvier._runtime.arguments import weight_type
from ranvier._runtime.errors import ShapeError, UnsupportedOperationError
from ranvier.sharding._neurons import Partition
from ranvier.sharding._places import Extent, Kind, Place, filled
from ranvier.sharding._shards import NOT_PASSED, ShardedSynapses, on_shards


class Index(NamedTuple):
    indices: Any
    indptr: Any
    permutation: Any = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedMatrix(ShardedSynapses, TakesRules):
    """A matrix cut by postsynaptic neuron. `partition`, `from_edges` and the builders make one.

    In a step or under `on_shards` it acts as the whole matrix. Elsewhere `x @ W` gives a
    `ShardedArray`.
    """

    _weights: Any  # Of a generated matrix, that matrix.
    _rows: Index | None
    _columns: Index | None
    partition: Partition
    shape: tuple[int, int]
    _counts: tuple[int, ...]  # Each device's synapses.
    backend: str | None
    _is_view: bool = False
    _named: Columns = dataclasses.field(default_factory=lambda: NO_COLUMNS)

    __array_ufunc__ = None

    def __repr__(self) -> str:
        return f"ShardedMatrix(shape={self.shape}, bounds={self.partition.bounds})"

    @property
    def data(self) -> Any:
        """A shared weight, a generated matrix's parameters, or a weight for each synapse.

        Outside a step and `on_shards`, zeros pad each device's weights to one length.
        """
        return self._weights if self._rows else self._weights.data

    @property
    def columns(self) -> Columns:
        """Named values for each synapse, in the order of `data` and padded as that is."""
        return self._named

    @property
    def dtype(self) -> np.dtype:
        return self._weights.dtype

    @property
    def nse(self) -> int:
        """The number of synapses on all devices together."""
        self._stored("nse")
        return sum(self._counts)

    def with_data(self, data: Any) -> Self:
        """The same structure with other `data`, of the same shape, type and unit."""
        if self._rows is None:
            return dataclasses.replace(self, _weights=self._weights.with_data(data))
        data = same_kind_of_data("ShardedMatrix.with_data", self._weights, data)
        if self._has_own_weights and self._synapses.is_padded and not self._is_view:
            self._check_outside()
            data = units.linear(functools.partial(_tidy, self.partition, self._synapses), data)
        return dataclasses.replace(self, _weights=data)

    def astype(self, dtype: Any) -> Self:
        """The matrix with its weights converted to a floating-point type, each on its device."""
        dtype = weight_type("ShardedMatrix.astype", dtype, floats_only=True)
        return dataclasses.replace(self, _weights=self._weights.astype(dtype))

    def with_columns(self, /, **columns: Any) -> Self:
        """The matrix with those columns set, or dropped if None. In a step or `on_shards` only."""
        where = "ShardedMatrix.with_columns"
        shape = checked.stored_shape(self._for_rules(where).wiring.conn)
        given = {name: column for name, column in columns.items() if column is not None}
        named = self._named._updated(Columns._of(where, given, shape), list(columns))
        return dataclasses.replace(self, _named=named)

    def __rmatmul__(self, x: Any) -> Any:
        """(..., m) values or events through the matrix, with any number of batch axes."""
        return self._on_shards(_product, x)

    def __matmul__(self, x: Any) -> Any:
        raise UnsupportedOperationError(
            "ShardedMatrix @ x would sum over devices. A sharded matrix takes x @ W only; for this "
            "product, partition the transpose and use x @ that."
        )

    def update_on_pre(
        self, pre_spike: Any, post_trace: Any, w_min: Any = None, w_max: Any = None
    ) -> Self:
        """Each synapse of a neuron that spiked gains its target's trace, within the bounds."""
        return self._on_shards(_ON_PRE, pre_spike, post_trace, w_min, w_max)

    def update_on_post(
        self, pre_trace: Any, post_spike: Any, w_min: Any = None, w_max: Any = None
    ) -> Self:
        """Each synapse onto a neuron that spiked gains its source's trace, within the bounds."""
        return self._on_shards(_ON_POST, post_spike, pre_trace, w_min, w_max)

    def build_weight_indices(self) -> Self:
        """An equal matrix with a reverse index, with which `update_on_post` is event-driven."""
        rows, neurons = self._stored("build_weight_indices"), self.partition
        if self._columns:
            return self
        each = []
        for indices, indptr in zip(*map(neurons._parts, rows[:2]), strict=True):
            keys = np.where(np.arange(indices.size) < indptr[-2], indices, neurons.width)
            starts, order = reorder.sort_by_key(keys, neurons.width + 1)
            each.append((rows_of(indptr).clip(max=max(self.shape[0] - 1, 0))[order], starts, order))
        return dataclasses.replace(
            self, _columns=Index(*map(neurons._place, zip(*each, strict=True)))
        )

    def gather(self) -> Any:
        """The whole matrix, as a `CSR` or the generated one. All processes must call it."""
        if self._rows is None:
            return self._weights
        neurons = self.partition

        def every(array: jax.Array) -> Iterator[np.ndarray]:
            return iter(np.asarray(neurons._gather(array)).reshape(neurons.mesh.size, -1))

        weights, unit = units.split(self._weights)
        pre = np.stack([rows_of(indptr) for indptr in every(self._rows.indptr)]).ravel()
        post = np.concatenate(list(map(np.add, every(self._rows.indices), neurons.bounds)))
        indptr, order = reorder.sort_by_key(pre, self.shape[0] + 1)
        order = order[: indptr[-2]]
        data = np.concatenate(list(every(weights)))[order] if weights.ndim else np.asarray(weights)
        arrays = units.restore(data, unit), post[order], indptr[:-1]
        columns = jax.tree.map(lambda x: np.concatenate(list(every(x)))[order], self._named)
        return CSR(arrays, shape=self.shape, backend=self.backend)._holding(columns)

    def _stored(self, what: str) -> Index:
        if self._rows is None:
            raise UnsupportedOperationError(
                f"{what}: a generated matrix stores no synapses. sharding.by_probability stores "
                "the same pattern."
            )
        return self._rows

    def _on_shards(self, function: Callable[..., Any], *args: Any) -> Any:
        if self._is_view:
            return function(self, *args)
        self._check_outside()
        return on_shards(function, self, *args)

    def _viewed(self, is_view: bool) -> Self:
        return dataclasses.replace(self, _is_view=is_view)

    def _check_outside(self) -> None:
        if self.partition._is_inside():
            raise ShapeError(NOT_PASSED)

    @property
    def _synapses(self) -> Extent:
        return Extent(Kind.SYNAPSES, sum(self._counts), padded_size(self._counts), self._counts)

    @property
    def _has_own_weights(self) -> bool:
        return self._rows is not None and self._weights.shape[-1:] == self._rows.indices.shape[-1:]

    def _places(self) -> list[Place | None]:
        rows, neurons, synapses = self.shape[0], self.partition, self._synapses
        weights = len(jax.tree.leaves(self._weights))
        extents = [synapses if self._has_own_weights else None] * weights
        if self._rows:
            extents += [synapses, Extent(Kind.ROW_OFFSETS, rows + 1, rows + 2)]
        if self._columns:
            offsets = Extent(Kind.COLUMN_OFFSETS, neurons.neurons + 1, neurons.width + 2)
            extents += [synapses, offsets, synapses]
        extents += [synapses] * len(self._named)
        pairs = zip(extents, jax.tree.leaves(self), strict=True)
        return [extent and Place(extent, leaf.ndim - 1) for extent, leaf in pairs]

    def _connectivity(self, index: Index, rows: int, cols: int) -> ShardConnectivity:
        if not self._is_view:
            raise ShapeError(NOT_PASSED)
        return ShardConnectivity(
            Format.COMPRESSED,
            rows,
            cols,
            index.indices,
            index.indptr,
            permutation=index.permutation,
            distinct=index.permutation is not None,
            whole=(self.shape[1], self.nse // max(self.shape[0], 1)),
        )

    @property
    def _conn(self) -> ShardConnectivity:
        return self._connectivity(self._stored("A delay"), *self.shape)

    def _for_rules(self, where: str) -> Synapses:
        self._stored(where)
        if not self._is_view:
            self._check_outside()
            raise UnsupportedOperationError(
                f"{where}: a synapse's state is cut as its matrix is. Call this in a step of "
                "sharding.scan, or under sharding.on_shards."
            )
        reverse = self._columns and self._connectivity(self._columns, *self.shape[::-1])
        return Synapses(Wiring(self._conn, None, reverse), backend=self.backend)

    def _multiply(self, where: str, x: Operand, *, from_rows: bool) -> Any:
        if self._rows is not None:
            options: Any = {"on_rows": from_rows, "batch_last": False, "backend": self.backend}
            return checked.product(where, Wiring(self._conn), self._weights, x, **options)
        drawn = self._weights._drawn(where)
        # Two more words will hold the shard's first row and column. In place of a fan-out, `whole`
        # tells whether the generator's rows are the sharded side.
        conn = ShardConnectivity(
            Format.GENERATED,
            drawn.rows,
            drawn.cols,
            generator=jnp.pad(drawn.generator, (0, 2)),
            whole=(max(drawn.cols, 1), int(not self._weights.corder)),
        )
        return self._weights._multiply(where, x, from_rows=from_rows, conn=conn)


def _flatten(matrix: ShardedMatrix) -> tuple[Any, Any]:
    """Optimisers' masks and other libraries' checkpoints go by these names."""
    children: dict[str, Any] = {
        "data": matrix._weights,
        "rows": matrix._rows,
        "columns": matrix._columns,
    }
    children |= {"named": matrix._named} if matrix._named else {}
    static = matrix.partition, matrix.shape, matrix._counts, matrix.backend, matrix._is_view
    return [(jax.tree_util.GetAttrKey(name), x) for name, x in children.items()], static


def _unflatten(static: Any, children: Any) -> ShardedMatrix:
    return ShardedMatrix(*children[:3], *static, *children[3:])


jax.tree_util.register_pytree_with_keys(ShardedMatrix, _flatten, _unflatten)


def padded_size(counts: Sequence[int]) -> int:
    """At least two, so that weights for each synapse are never taken for a shared one."""
    return max(*counts, 2)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _tidy(neurons: Partition, synapses: Extent, weights: jax.Array) -> jax.Array:
    """With zeros as padding."""

    def own(weights: jax.Array) -> jax.Array:
        return filled(Place(synapses, weights.ndim - 1), jax.lax.axis_index(neurons._axis), weights)

    spec = neurons._spec(weights.ndim)
    return jax.shard_map(own, mesh=neurons.mesh, in_specs=spec, out_specs=spec)(weights)


def rows_of(indptr: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def _product(matrix: ShardedMatrix, x: Any) -> Any:
    return matmul("x @ ShardedMatrix", matrix._multiply, matrix.shape, x, from_rows=True)


def _update(on_pre: bool, matrix: ShardedMatrix, spikes: Any, trace: Any, *limits: Any) -> Any:
    where = f"ShardedMatrix.update_on_{'pre' if on_pre else 'post'}"
    wiring = matrix._for_rules(where).wiring
    x = as_operand(spikes, Reading.EVENTS)
    options: Any = {"on_rows": on_pre, "backend": matrix.backend}
    data = checked.update(where, wiring, matrix._weights, x, trace, limits, **options)
    return dataclasses.replace(matrix, _weights=data)


_ON_PRE, _ON_POST = functools.partial(_update, True), functools.partial(_update, False)
