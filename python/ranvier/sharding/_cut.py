"""From whole matrices and arrays to sharded ones."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ranvier._matrices.base import DataRepresentation
from ranvier._matrices.generated.matrix import JITCMatrix
from ranvier._matrices.stored.dense import Dense
from ranvier._matrices.stored.matrix import StoredMatrix
from ranvier._runtime import units
from ranvier._runtime.arguments import is_traced
from ranvier._runtime.errors import UnsupportedOperationError
from ranvier.sharding._build import build, check_columns, generated, indexed
from ranvier.sharding._neurons import (
    Over,
    Partition,
    balanced,
    cumulative_costs,
    is_quantity,
    mesh_of,
)
from ranvier.sharding._shards import is_part, partition_of
from ranvier.simulation import DelayedMatrix


def _stored(where: str, matrix: Any, delays: Any, neurons: Partition) -> Any:
    pre, post = matrix._coordinates()
    weights, unit = units.split(matrix.data)
    is_shared = weights.size == 1 and (matrix.nse != 1 or weights.ndim == 0)
    weights = np.asarray(weights).reshape(() if is_shared else -1)
    columns = jax.tree.map(np.asarray, matrix.columns)

    def edges(first: int, end: int) -> Any:
        own = np.flatnonzero((post >= first) & (post < end))
        chosen = units.restore(weights[own] if weights.ndim else weights, unit)
        timed = () if delays is None else [np.asarray(delays)[own]]
        return pre[own], post[own], chosen, *timed, columns._taken(own)

    sharded = build(where, edges, matrix.shape, neurons, matrix.backend)
    return indexed(sharded) if matrix._wiring.reverse else sharded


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
        check_columns(where, matrix.shape[1], count)
        if isinstance(matrix, StoredMatrix):
            inputs += np.bincount(matrix._coordinates()[1], minlength=count)
        else:
            inputs += round(matrix.shape[0] * float(getattr(matrix, "prob", 1)))
    return balanced(np.arange(count + 1), cumulative_costs(inputs), mesh)


def _ranges(where: str, parts: Sequence[Any], matrices: Sequence[Any], over: Over) -> Partition:
    built = {neurons for neurons in map(partition_of, parts) if neurons is not None}
    if not isinstance(over, Partition):
        mesh = mesh_of(where, over)
        if not built:
            return _balanced(where, matrices, mesh)
        over = next((neurons for neurons in built if neurons.mesh == mesh), None)
    if built - {over}:
        raise ValueError(
            f"{where}: a part of the tree is sharded already, in another way. Pass its partition, "
            "or gather() it first. sharding.save and sharding.load move it without gathering."
        )
    return over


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
            each device the same number of synapses, or those of a part that is sharded already.
    """
    where = "sharding.partition"
    parts, structure_ = jax.tree.flatten(tree, is_leaf=is_part)
    matrices = [_matrix_of(where, part) for part in parts]
    neurons = _ranges(where, parts, [matrix for matrix in matrices if matrix is not None], over)

    def cut(part: Any, matrix: Any) -> Any:
        if matrix is None:
            is_array = not is_part(part) or is_quantity(part)
            has_neurons = is_array and getattr(part, "shape", ())[-1:] == (neurons.neurons,)
            return neurons._cut(part) if has_neurons else part
        check_columns(where, matrix.shape[1], neurons.neurons)
        if isinstance(matrix, Dense):
            return neurons._cut(matrix.data)
        if isinstance(matrix, JITCMatrix):
            return generated(matrix, neurons)
        return _stored(where, matrix, None if part is matrix else part.delays, neurons)

    return jax.tree.unflatten(structure_, map(cut, parts, matrices))
