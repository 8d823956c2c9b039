"""Functions that run on every device's own neurons, and the parts of their arguments."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from ranvier import _units
from ranvier._errors import ShapeError
from ranvier._matrices.base import DataRepresentation
from ranvier.sharding._matrix import ShardedMatrix
from ranvier.sharding._neurons import Partition, ShardedArray, is_quantity
from ranvier.simulation import DelayedMatrix

_MOST_AXES = 12


def is_part(value: Any) -> bool:
    """Whether `value` is sharded, or left whole, as one thing."""
    kinds = DataRepresentation, DelayedMatrix, ShardedMatrix, ShardedArray
    return isinstance(value, kinds) or is_quantity(value)


def partition_of(part: Any) -> Partition | None:
    inner = part.matrix if isinstance(part, DelayedMatrix) else part
    return inner.partition if isinstance(inner, ShardedMatrix | ShardedArray) else None


def only_partition(where: str, tree: Any) -> Partition:
    found = set(map(partition_of, jax.tree.leaves(tree, is_leaf=is_part))) - {None}
    if len(found) != 1:
        raise ValueError(
            f"{where}: its arguments are sharded in {len(found)} ways; expected one Partition for "
            "all. Cut them in one call of sharding.partition, or pass W.partition to the others."
        )
    return found.pop()  # type: ignore[return-value]


def _specs(neurons: Partition, tree: Any) -> list[Any]:
    """A `PartitionSpec` for each leaf."""

    def of(part: Any) -> Any:
        if isinstance(part, ShardedMatrix):
            return part._specs()
        if isinstance(part, ShardedArray):
            return neurons._spec(part.slots.ndim if neurons._is_inside() else part._checked().ndim)
        if partition_of(part) is not None:
            return part.matrix._specs(), neurons._spec(part.delays.ndim)
        return [jax.P()] * len(jax.tree.leaves(part))

    return jax.tree.leaves(list(map(of, jax.tree.leaves(tree, is_leaf=is_part))))


def unwrap(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: x.slots if isinstance(x, ShardedArray) else x, tree, is_leaf=is_part
    )


def vary(neurons: Partition, tree: Any) -> Any:
    def one(x: Any) -> Any:
        return x if neurons._varies(x) else jax.lax.pcast(x, neurons._axis, to="varying")

    return jax.tree.map(one, tree)


def wrap(where: str, neurons: Partition, tree: Any) -> Any:
    """Marks the results that differ between devices."""

    def one(path: Any, part: Any) -> Any:
        if partition_of(part) is not None or not neurons._varies(part):
            return part
        plain = _units.split(part)[0]
        if not isinstance(plain, jax.Array) or plain.shape[-1:] != (neurons.width,):
            raise ShapeError(
                f"{where}: the output{jax.tree_util.keystr(path)} differs between devices, but its "
                f"last axis is not their {neurons.width} slots. Return a value for each neuron, or "
                "compute it from what all devices have, such as the spikes that have arrived."
            )
        return ShardedArray(part, neurons)

    return jax.tree.map_with_path(one, tree, is_leaf=is_part)


def mapped(neurons: Partition, function: Callable[..., Any], *args: Any) -> Any:
    """`shard_map`, with the specs that sharded classes imply. Inside, they hold local leaves."""
    leaves, in_tree = jax.tree.flatten(args)
    # Specs must be given before the results are known, so results are sorted into a list for each.
    out_specs = [jax.P(), *map(neurons._spec, range(1, _MOST_AXES + 1))]
    found: list[Any] = []

    def local(*leaves: Any) -> list[list[Any]]:
        results = function(*jax.tree.unflatten(in_tree, leaves))
        flat, tree = jax.tree.flatten(results)
        kinds = [len(spec) for spec in _specs(neurons, results)]
        found[:] = tree, kinds
        pairs = list(zip(flat, kinds, strict=True))
        return [[x for x, kind in pairs if kind == k] for k in range(len(out_specs))]

    in_specs = tuple(_specs(neurons, args))
    lists = jax.shard_map(local, mesh=neurons.mesh, in_specs=in_specs, out_specs=out_specs)(*leaves)
    each = list(map(iter, lists))
    return jax.tree.unflatten(found[0], [next(each[kind]) for kind in found[1]])


def on_shards(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, compiled, on each device's own neurons.

    A `ShardedArray` comes in as the device's slots, and a result with those slots on its last axis
    goes out as one. Sharded matrices act as their own shard; all else is whole.
    """
    return _on_shards(function, only_partition("sharding.on_shards", args), *args)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_shards(function: Callable[..., Any], neurons: Partition, *args: Any) -> Any:
    def local(*args: Any) -> Any:
        return wrap("sharding.on_shards", neurons, function(*unwrap(args)))

    return mapped(neurons, local, *args)
