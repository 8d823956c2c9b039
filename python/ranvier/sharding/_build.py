"""From each device's own synapses to a sharded matrix."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._matrices.stored.columns import Columns
from ranvier._product import reorder, structure
from ranvier._product.delays import check_delays
from ranvier._runtime import units
from ranvier._runtime.arguments import (
    MAX_NEURONS,
    as_array,
    check_floating,
    check_shape,
    is_traced,
    matrix_shape,
)
from ranvier._runtime.errors import ShapeError
from ranvier.sharding._matrix import Index, ShardedMatrix, padded_size
from ranvier.sharding._neurons import (
    Over,
    Partition,
    mesh_of,
)
from ranvier.simulation import DelayedMatrix


class Shard(NamedTuple):
    """One device's synapses on the host, by row, without padding. Its targets count from 0."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: Any  # A scalar if they are shared.
    delays: np.ndarray | None
    columns: Columns


def assemble(
    where: str, neurons: Partition, rows: int, shards: list[Shard], backend: str | None = None
) -> Any:
    """The matrix of this process's shards; a `DelayedMatrix` if they have delays."""

    def summary(shard: Shard) -> list[int]:
        weights = units.split(shard.weights)[0]
        # Equal for shards that can be joined. A shared weight must be the same everywhere.
        kind = f"{weights.dtype} {shard.delays is None} {weights.ndim or weights}"
        kind += repr((jax.tree.structure(shard.columns), [x.dtype for x in shard.columns.values()]))
        longest = 0 if shard.delays is None else shard.delays.max(initial=1)
        return [shard.indices.size, longest, zlib.crc32(kind.encode())]

    labels: dict[str, tuple[str, ...]] = {}
    for name, own in (pair for shard in shards for pair in shard.columns.labels.items()):
        labels[name] = tuple(sorted({*labels.get(name, ()), *own}))
    shards = [shard._replace(columns=shard.columns._relabelled(labels)) for shard in shards]
    counts, longest, kinds = neurons._share(map(summary, shards)).T
    unit = units.split(shards[0].weights)[1]
    if len(set(kinds)) > 1:
        raise ValueError(
            f"{where}: the devices' synapses differ in kind. All need the same shared weight, or "
            "arrays of weights of one type; the same columns, and on each process the same texts "
            "in them; and all or none have delays."
        )
    size = padded_size(counts.tolist())
    offsets = structure.offset_dtype(where, size)

    def place(arrays: Iterator[Any], dtype: Any, padding: int = 0) -> jax.Array:
        return neurons._place(
            np.pad(a.astype(dtype, copy=False), (0, size - a.size), constant_values=padding)
            for a in arrays
        )

    plain = [np.asarray(units.in_unit(shard.weights, unit)) for shard in shards]
    weights = place(iter(plain), plain[0].dtype) if plain[0].ndim else as_array(plain[0])
    index = Index(
        place((shard.indices for shard in shards), np.int32),
        neurons._place(np.append(shard.indptr, size).astype(offsets) for shard in shards),
    )
    sizes = neurons, (rows, neurons.neurons), tuple(counts.tolist())
    columns = jax.tree.map(
        lambda *own: place(iter(own), own[0].dtype), *(x.columns for x in shards)
    )
    matrix = ShardedMatrix(
        units.restore(weights, unit), index, None, *sizes, backend, False, columns
    )
    if shards[0].delays is None:
        return matrix
    most = int(longest.max())
    delays = place((shard.delays for shard in shards), np.min_scalar_type(most), padding=1)
    return DelayedMatrix(matrix, delays, most)


def shard_of(where: str, rows: int, own: range, edges: Sequence[Any]) -> Shard:
    """Checks one device's edges, and sorts them by row."""
    named: Any = {}
    if isinstance(edges, tuple | list) and edges and isinstance(edges[-1], Mapping):
        *edges, named = edges
    if not isinstance(edges, tuple | list) or len(edges) not in (3, 4):
        raise TypeError(f"{where}: expected (pre, post, weights) or (pre, post, weights, delays).")
    if is_traced(*jax.tree.leaves((edges, named))):
        raise ValueError(f"{where}: an array is traced. Build the matrix outside jit and grad.")
    pre, post = (
        np.asarray(structure.integers(where, *x)) for x in zip(("pre", "post"), edges, strict=False)
    )
    check_shape(where, "pre", pre, (pre.size,))
    check_shape(where, "post", post, pre.shape)
    structure.check_range(where, "pre", pre, rows)
    if (strays := np.flatnonzero((post < own.start) | (post >= own.stop))).size:
        raise ValueError(
            f"{where}: post[{strays[0]}] is {post[strays[0]]}, but this device has the neurons "
            f"from {own.start} up to {own.stop}. Give it only the synapses onto those."
        )
    weights, unit = units.split(edges[2])
    weights = np.asarray(weights)
    weights = weights.astype(float) if weights.dtype.kind in "biu" else weights
    weights = weights.astype(jax.dtypes.canonicalize_dtype(weights.dtype), copy=False)
    check_floating(where, "weights", weights)  # type: ignore[arg-type]
    check_shape(where, "weights", weights, (), pre.shape)
    indptr, order = reorder.sort_by_key(pre, rows)
    delays = None
    if len(edges) == 4:
        rule = f"expected 1 to {MAX_NEURONS} steps."
        delays = np.asarray(check_delays(where, edges[3], pre.shape, MAX_NEURONS, rule))[order]
    weights = units.restore(weights[order] if weights.ndim else weights, unit)
    columns = Columns._of(where, named, pre.shape)._taken(order)
    return Shard(
        indptr, post[order].astype(np.int32, copy=False) - own.start, weights, delays, columns
    )


def build(
    where: str,
    edges: Callable[[int, int], Sequence[Any]],
    shape: Any,
    over: Over,
    backend: str | None = None,
) -> Any:
    rows, cols = matrix_shape(where, shape)
    matrix_shape(f"{where}: with a row of padding", (rows + 1, cols))
    neurons = over if isinstance(over, Partition) else Partition.even(cols, mesh_of(where, over))
    check_columns(where, cols, neurons.neurons)
    with jax.ensure_compile_time_eval():
        owns = (range(*neurons.bounds[k : k + 2]) for k in neurons._local())
        shards = [shard_of(where, rows, own, edges(own.start, own.stop)) for own in owns]
        return assemble(where, neurons, rows, shards, backend)


def from_edges(
    edges: Callable[[int, int], Sequence[Any]], shape: tuple[int, int], over: Over
) -> ShardedMatrix | DelayedMatrix:
    """Makes each shard where it lives, so that no device or process needs the whole matrix.

    Args:
        edges: `edges(first, end)` gives the synapses onto the neurons from `first` up to `end`, as
            `(pre, post, weights)` or `(pre, post, weights, delays)`. Neurons have their numbers in
            the whole network. Weights and delays are one for each synapse, or a scalar. A dict of
            named columns may come last.
        shape: of the whole matrix.
        over: a `Partition`; or a mesh or a number of devices, for an even one.

    Returns:
        With delays, a `DelayedMatrix` that holds the sharded matrix.
    """
    return build("sharding.from_edges", edges, shape, over)


def check_columns(where: str, cols: int, neurons: int) -> None:
    if cols != neurons:
        raise ShapeError(
            f"{where}: a matrix has {cols} columns, and the network {neurons} neurons. Every "
            "matrix needs a column for each neuron; to project onto some, leave the others empty."
        )


def indexed(sharded: Any) -> Any:
    if isinstance(sharded, DelayedMatrix):
        return DelayedMatrix(indexed(sharded.matrix), sharded.delays, sharded.max_delay)
    return sharded.build_weight_indices()


def generated(matrix: JITCMatrix, neurons: Partition) -> ShardedMatrix:
    bare = matrix._replace(_structure=None)
    return ShardedMatrix(bare, None, None, neurons, matrix.shape, (0,), matrix.backend)
