"""From whole matrices, or from each device's own synapses, to sharded ones."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ranvier import _units
from ranvier._errors import ShapeError, UnsupportedOperationError
from ranvier._generated.matrix import JITCMatrix
from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.dense import Dense
from ranvier._matrices.stored import StoredMatrix
from ranvier._ops import reorder, structure
from ranvier._ops.arguments import (
    MAX_NEURONS,
    as_array,
    check_floating,
    check_shape,
    is_traced,
    matrix_shape,
)
from ranvier.sharding._matrix import Index, ShardedMatrix
from ranvier.sharding._neurons import (
    Over,
    Partition,
    ShardedArray,
    balanced,
    cumulative_costs,
    is_quantity,
    mesh_of,
)
from ranvier.simulation import DelayedMatrix


class Shard(NamedTuple):
    """One device's synapses on the host, by row, without padding. Its targets count from 0."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: Any  # A scalar if they are shared.
    delays: np.ndarray | None = None


def assemble(
    where: str, neurons: Partition, rows: int, shards: list[Shard], backend: str | None = None
) -> Any:
    """The matrix of this process's shards; a `DelayedMatrix` if they have delays."""

    def summary(shard: Shard) -> list[int]:
        weights = _units.split(shard.weights)[0]
        # Equal for shards that can be joined. A shared weight must be the same everywhere.
        kind = f"{weights.dtype} {shard.delays is None} {weights.ndim or weights}"
        longest = 0 if shard.delays is None else shard.delays.max(initial=1)
        return [shard.indices.size, longest, zlib.crc32(kind.encode())]

    counts, longest, kinds = neurons._share(map(summary, shards)).T
    unit = _units.split(shards[0].weights)[1]
    if len(set(kinds)) > 1:
        raise ValueError(
            f"{where}: the devices' synapses differ in kind. All need the same shared weight, or "
            "arrays of weights of one type; and all or none have delays."
        )
    # Two, so that weights for each synapse are never taken for a shared one.
    size = max(int(counts.max()), 2)
    offsets = structure.offset_dtype(where, size)

    def place(arrays: Iterator[Any], dtype: Any) -> jax.Array:
        padded = (
            np.pad(
                a.astype(dtype, copy=False), (0, size - a.size), "edge" if a.size else "constant"
            )
            for a in arrays
        )
        return neurons._place(padded)

    plain = [np.asarray(_units.in_unit(shard.weights, unit)) for shard in shards]
    weights = place(iter(plain), plain[0].dtype) if plain[0].ndim else as_array(plain[0])
    index = Index(
        place((shard.indices for shard in shards), np.int32),
        neurons._place(np.append(shard.indptr, size).astype(offsets) for shard in shards),
    )
    sizes = neurons, (rows, neurons.neurons), int(counts.sum())
    matrix = ShardedMatrix(_units.restore(weights, unit), index, None, None, *sizes, backend)
    if shards[0].delays is None:
        return matrix
    most = int(longest.max())
    return DelayedMatrix(matrix, place((s.delays for s in shards), np.min_scalar_type(most)), most)


def shard_of(where: str, rows: int, own: range, edges: Sequence[Any]) -> Shard:
    """Checks one device's edges, and sorts them by row."""
    if not isinstance(edges, tuple | list) or len(edges) not in (3, 4):
        raise TypeError(f"{where}: expected (pre, post, weights) or (pre, post, weights, delays).")
    if is_traced(*jax.tree.leaves(edges)):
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
    weights, unit = _units.split(edges[2])
    weights = np.asarray(weights)
    weights = weights.astype(float) if weights.dtype.kind in "biu" else weights
    weights = weights.astype(jax.dtypes.canonicalize_dtype(weights.dtype), copy=False)
    check_floating(where, "weights", weights)  # type: ignore[arg-type]
    check_shape(where, "weights", weights, (), pre.shape)
    indptr, order = reorder.sort_by_key(pre, rows)
    delays = None
    if len(edges) == 4:
        delays = np.asarray(structure.integers(where, "delays", edges[3]))
        check_shape(where, "delays", delays, (), pre.shape)
        if (bad := np.flatnonzero((delays < 1) | (delays > np.int64(MAX_NEURONS)))).size:
            raise ValueError(
                f"{where}: delays[{bad[0]}] is {delays.flat[bad[0]]}; expected 1 to {MAX_NEURONS}."
            )
        delays = np.broadcast_to(delays, pre.shape)[order]
    weights = _units.restore(weights[order] if weights.ndim else weights, unit)
    return Shard(indptr, post[order].astype(np.int32, copy=False) - own.start, weights, delays)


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
    _check_columns(where, cols, neurons.neurons)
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
            the whole network. Weights and delays are one for each synapse, or a scalar.
        shape: of the whole matrix.
        over: a `Partition`; or a mesh or a number of devices, for an even one.

    Returns:
        With delays, a `DelayedMatrix` that holds the sharded matrix.
    """
    return build("sharding.from_edges", edges, shape, over)


def _check_columns(where: str, cols: int, neurons: int) -> None:
    if cols != neurons:
        raise ShapeError(
            f"{where}: a matrix has {cols} columns, and the network {neurons} neurons. Every "
            "matrix needs a column for each neuron; to project onto some, leave the others empty."
        )


def is_part(value: Any) -> bool:
    """Whether `value` is sharded, or left whole, as one thing."""
    kinds = DataRepresentation, DelayedMatrix, ShardedMatrix, ShardedArray
    return isinstance(value, kinds) or is_quantity(value)


def _stored(where: str, matrix: Any, delays: Any, neurons: Partition) -> Any:
    pre, post = matrix._coordinates()
    weights, unit = _units.split(matrix.data)
    weights = np.asarray(weights).reshape(() if weights.size == 1 else -1)

    def edges(first: int, end: int) -> Any:
        own = np.flatnonzero((post >= first) & (post < end))
        chosen = _units.restore(weights[own] if weights.ndim else weights, unit)
        return pre[own], post[own], chosen, *(() if delays is None else [np.asarray(delays)[own]])

    sharded = build(where, edges, matrix.shape, neurons, matrix.backend)
    return indexed(sharded) if matrix._layout.reverse else sharded


def indexed(sharded: Any) -> Any:
    if isinstance(sharded, DelayedMatrix):
        return DelayedMatrix(indexed(sharded.matrix), sharded.delays, sharded.max_delay)
    return sharded.build_weight_indices()


def generated(matrix: JITCMatrix, neurons: Partition) -> ShardedMatrix:
    origin = neurons._place(
        np.array(neurons.bounds[k : k + 1], np.uint32) for k in neurons._local()
    )
    bare = matrix._replace(_structure=None)
    return ShardedMatrix(bare, None, None, origin, neurons, matrix.shape, 0, matrix.backend)


def _balanced(where: str, matrices: Sequence[Any], mesh: jax.sharding.Mesh) -> Partition:
    if not matrices:
        raise ValueError(
            f"{where}: there is no matrix to balance. Pass a Partition, such as W.partition or "
            "Partition.even(neurons, mesh)."
        )
    count = matrices[0].shape[1]
    if count == 0 or not any(isinstance(matrix, StoredMatrix) for matrix in matrices):
        return Partition.even(count, mesh)
    inputs = np.zeros(count, np.int64)
    for matrix in matrices:
        _check_columns(where, matrix.shape[1], count)
        if isinstance(matrix, StoredMatrix):
            inputs += np.bincount(matrix._coordinates()[1], minlength=count)
        else:
            inputs += round(matrix.shape[0] * float(getattr(matrix, "prob", 1)))
    return balanced(np.arange(count + 1), cumulative_costs(inputs), mesh)


def _matrix_of(where: str, part: Any) -> Any:
    matrix = part.matrix if isinstance(part, DelayedMatrix) else part
    if not isinstance(matrix, DataRepresentation):
        return None
    if not isinstance(matrix, StoredMatrix | JITCMatrix | Dense) or matrix.buffers:
        raise UnsupportedOperationError(
            f"{where}: cannot shard {matrix!r}. CSR, CSC, COO, fixed-number, dense and generated "
            "matrices can be, without buffers."
        )
    if isinstance(matrix, StoredMatrix) and is_traced(*jax.tree.leaves(part)):
        raise ValueError(
            f"{where}: a matrix is traced. Partition it outside jit and grad, and differentiate by "
            "the sharded matrix's data."
        )
    return matrix


def partition(tree: Any, over: Over) -> Any:
    """Cuts a matrix, or a pytree of matrices and arrays, by postsynaptic neuron.

    Matrices become `ShardedMatrix`. An array whose last axis has an element for each neuron becomes
    a `ShardedArray`, and so does a `Dense` matrix. All else stays as it is, whole on every device.

    Args:
        over: a `Partition`; or a mesh or a number of devices, for the ranges of neurons that give
            each device the same number of synapses.
    """
    where = "sharding.partition"
    parts, structure_ = jax.tree.flatten(tree, is_leaf=is_part)
    matrices = [_matrix_of(where, part) for part in parts]
    present = [matrix for matrix in matrices if matrix is not None]
    neurons = (
        over if isinstance(over, Partition) else _balanced(where, present, mesh_of(where, over))
    )

    def cut(part: Any, matrix: Any) -> Any:
        if matrix is None:
            is_array = not is_part(part) or is_quantity(part)
            has_neurons = is_array and getattr(part, "shape", ())[-1:] == (neurons.neurons,)
            return neurons._cut(part) if has_neurons else part
        _check_columns(where, matrix.shape[1], neurons.neurons)
        if isinstance(matrix, Dense):
            return neurons._cut(matrix.data)
        if isinstance(matrix, JITCMatrix):
            return generated(matrix, neurons)
        return _stored(where, matrix, None if part is matrix else part.delays, neurons)

    return jax.tree.unflatten(structure_, map(cut, parts, matrices))
