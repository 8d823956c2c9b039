"""A matrix whose columns lie on several devices.

Each device holds compressed rows for all presynaptic neurons, with its own slots as columns. Shards
are padded to one number of entries by a last row, which never spikes. Leaves are the shards' flat
arrays end to end, so inside `shard_map` they are the device's own.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import _units
from ranvier._errors import ShapeError, UnsupportedOperationError
from ranvier._events.arrays import as_operand
from ranvier._matrices.base import same_kind_of_data
from ranvier._matrices.compressed import CSR
from ranvier._ops import checked, reorder
from ranvier._ops.layout import Layout
from ranvier._ops.spec import Format, Operand, Reading, ShardConnectivity
from ranvier.sharding._neurons import Partition


class Index(NamedTuple):
    indices: Any
    indptr: Any
    permutation: Any = None


_STATIC = {"static": True}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ShardedMatrix:
    """A matrix cut by postsynaptic neuron. `partition`, `from_edges` and the builders make one.

    In a step or under `on_shards`, `x @ W` gives the device's own slots. Elsewhere it gives a
    `ShardedArray`. The presynaptic side is always whole.
    """

    __module__ = "ranvier.sharding"

    _weights: Any  # Of a generated matrix, that matrix.
    _rows: Index | None
    _columns: Index | None
    _origin: Any  # Of a generated matrix, each device's first neuron.
    partition: Partition = dataclasses.field(metadata=_STATIC)
    shape: tuple[int, int] = dataclasses.field(metadata=_STATIC)
    _entries: int = dataclasses.field(metadata=_STATIC)
    backend: str | None = dataclasses.field(metadata=_STATIC)

    __array_ufunc__ = None

    def __repr__(self) -> str:
        return f"ShardedMatrix(shape={self.shape}, bounds={self.partition.bounds})"

    @property
    def data(self) -> Any:
        """A shared weight, a generated matrix's parameters, or all shards' weights with padding."""
        return self._weights if self._rows else self._weights.data

    @property
    def dtype(self) -> np.dtype:
        return self._weights.dtype

    @property
    def nse(self) -> int:
        """The number of synapses on all devices together."""
        self._stored("nse")
        return self._entries

    def with_data(self, data: Any) -> Self:
        """The same structure with other `data`, of the same shape, type and unit."""
        if self._rows is None:
            return dataclasses.replace(self, _weights=self._weights.with_data(data))
        data = same_kind_of_data("ShardedMatrix.with_data", self._weights, data)
        return dataclasses.replace(self, _weights=data)

    def __rmatmul__(self, x: Any) -> Any:
        """(m,) or (batch, m) values or events through the matrix."""
        return self._on_shards(_product, x)

    def __matmul__(self, x: Any) -> Any:
        raise UnsupportedOperationError(
            "ShardedMatrix @ x would sum over devices. A sharded matrix takes x @ W only; for this "
            "product, partition the transpose and use x @ that."
        )

    def update_on_pre(
        self, pre_spike: Any, post_trace: Any, w_min: Any = None, w_max: Any = None
    ) -> Self:
        """As for other matrices. `pre_spike` is whole, and `post_trace` sharded."""
        return self._on_shards(_ON_PRE, pre_spike, post_trace, w_min, w_max)

    def update_on_post(
        self, pre_trace: Any, post_spike: Any, w_min: Any = None, w_max: Any = None
    ) -> Self:
        """As for other matrices. `pre_trace` is whole, and `post_spike` sharded."""
        return self._on_shards(_ON_POST, post_spike, pre_trace, w_min, w_max)

    def build_weight_indices(self) -> Self:
        """An equal matrix with a reverse index, with which `update_on_post` follows the spikes."""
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

        weights, unit = _units.split(self._weights)
        pre = np.stack([rows_of(indptr) for indptr in every(self._rows.indptr)]).ravel()
        post = np.concatenate(list(map(np.add, every(self._rows.indices), neurons.bounds)))
        indptr, order = reorder.sort_by_key(pre, self.shape[0] + 1)
        order = order[: indptr[-2]]
        data = np.concatenate(list(every(weights)))[order] if weights.ndim else np.asarray(weights)
        arrays = _units.restore(data, unit), post[order], indptr[:-1]
        return CSR(arrays, shape=self.shape, backend=self.backend)

    def _stored(self, what: str) -> Index:
        if self._rows is None:
            raise UnsupportedOperationError(
                f"{what}: a generated matrix stores no synapses. sharding.by_probability stores "
                "the same pattern."
            )
        return self._rows

    def _on_shards(self, function: Callable[..., Any], *args: Any) -> Any:
        from ranvier.sharding._shards import on_shards

        if self.partition._is_inside():
            return function(self, *args)
        return on_shards(function, self, *args)

    def _specs(self) -> Self:
        """This pytree, with the `PartitionSpec` of each leaf."""
        specs = jax.tree.map(lambda x: self.partition._spec(x.ndim), self)
        if self._rows is None or self._weights.ndim == 0:
            shared = jax.tree.map(lambda _: jax.P(), self._weights)
            return dataclasses.replace(specs, _weights=shared)
        return specs

    def _check_inside(self, array: jax.Array, size: int) -> None:
        if array.shape != (size,) or not self.partition._is_inside():
            raise ShapeError(
                "This ShardedMatrix is not one device's shard. Pass it among the params or the "
                "state of sharding.scan, or as an argument of sharding.on_shards, not in a closure."
            )

    def _connectivity(self, index: Index, rows: int, cols: int) -> ShardConnectivity:
        self._check_inside(index.indptr, rows + 2)
        return ShardConnectivity(
            Format.COMPRESSED,
            rows,
            cols,
            index.indices,
            index.indptr,
            permutation=index.permutation,
            distinct=index.permutation is not None,
            whole=(self.shape[1], self._entries // max(self.shape[0], 1)),
        )

    @property
    def _conn(self) -> ShardConnectivity:
        return self._connectivity(self._stored("A delay"), self.shape[0], self.partition.width)

    def _multiply(self, where: str, x: Operand) -> Any:
        if self._rows is not None:
            options: Any = {"on_rows": True, "batch_last": False, "backend": self.backend}
            return checked.product(where, Layout(self._conn), self._weights, x, **options)
        self._check_inside(self._origin, 1)
        drawn, width = self._weights._drawn(where), self.partition.width
        origin = [jnp.zeros(1, np.uint32), self._origin]
        sides = drawn.rows, width
        if not self._weights.corder:
            origin, sides = origin[::-1], (width, drawn.cols)
        generator = jnp.concatenate([drawn.generator, *origin])
        conn = ShardConnectivity(
            Format.GENERATED, *sides, generator=generator, whole=(max(drawn.cols, 1), 0)
        )
        return self._weights._multiply(where, x, from_rows=True, conn=conn)


jax.tree_util.register_dataclass(ShardedMatrix)


def rows_of(indptr: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))


def _check_whole(where: str, name: str, matrix: ShardedMatrix, value: Any) -> None:
    """Its shape alone would not tell, if the matrix has as many rows as a device has slots."""
    neurons = matrix.partition
    if getattr(value, "shape", ())[-1:] == (neurons.width,) and neurons._varies(value):
        raise ShapeError(
            f"{where}: {name} has one device's {neurons.width} slots; expected all "
            f"{matrix.shape[0]} presynaptic neurons. Use the spikes that have arrived, or gather()."
        )


def _product(matrix: ShardedMatrix, x: Any) -> Any:
    _check_whole("x @ ShardedMatrix", "x", matrix, x)
    return matrix._multiply("x @ ShardedMatrix", as_operand(x, Reading.VALUES))


def _update(on_pre: bool, matrix: ShardedMatrix, spikes: Any, trace: Any, *limits: Any) -> Any:
    where = f"ShardedMatrix.update_on_{'pre' if on_pre else 'post'}"
    matrix._stored(where)
    _check_whole(where, "pre_spike" if on_pre else "pre_trace", matrix, spikes if on_pre else trace)
    sides = matrix.partition.width, matrix.shape[0]
    layout = Layout(
        matrix._conn, None, matrix._columns and matrix._connectivity(matrix._columns, *sides)
    )
    x = as_operand(spikes, Reading.EVENTS)
    options: Any = {"on_rows": on_pre, "backend": matrix.backend}
    data = checked.update(where, layout, matrix._weights, x, trace, limits, **options)
    return dataclasses.replace(matrix, _weights=data)


_ON_PRE, _ON_POST = functools.partial(_update, True), functools.partial(_update, False)
