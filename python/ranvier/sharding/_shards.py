"""Runs a function of the whole network on the shards of its arguments."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax

from ranvier._matrices.base import DataRepresentation
from ranvier._runtime import placement
from ranvier._runtime.errors import ShapeError
from ranvier.sharding import _faults
from ranvier.sharding._device import Device, Value, is_float, report_gathers
from ranvier.sharding._neurons import Partition, ShardedArray, is_quantity
from ranvier.sharding._places import Kind, Place
from ranvier.sharding._program import Program
from ranvier.sharding._rules import RULES
from ranvier.simulation import DelayedMatrix

_MOST_AXES = 12
NOT_PASSED = (
    "A sharded matrix or array is not an argument of the function that uses it. Pass it among the "
    "params or the state of sharding.scan, or to sharding.on_shards, not in a closure."
)


class ShardedSynapses(abc.ABC):
    """What this module needs of a `ShardedMatrix`, whose own methods run through `on_shards`."""

    partition: Partition

    @abc.abstractmethod
    def _places(self) -> list[Place | None]:
        """For each leaf."""

    @abc.abstractmethod
    def _viewed(self, is_view: bool) -> Self:
        """The matrix as a function of the whole network sees it, or back from that."""


def is_part(value: Any) -> bool:
    """Whether `value` is sharded, or left whole, as one thing."""
    kinds = DataRepresentation, DelayedMatrix, ShardedSynapses, ShardedArray
    return isinstance(value, kinds) or is_quantity(value)


def partition_of(part: Any) -> Partition | None:
    inner = part.matrix if isinstance(part, DelayedMatrix) else part
    return inner.partition if isinstance(inner, ShardedSynapses | ShardedArray) else None


def only_partition(where: str, tree: Any) -> Partition:
    found = set(map(partition_of, jax.tree.leaves(tree, is_leaf=is_part))) - {None}
    if len(found) != 1:
        raise ValueError(
            f"{where}: its arguments are sharded in {len(found)} ways; expected one Partition for "
            "all. Cut them in one call of sharding.partition, or pass W.partition to the others."
        )
    return found.pop()  # type: ignore[return-value]


def _places(part: Any) -> list[Place | None]:
    """For each leaf."""
    if isinstance(part, ShardedSynapses):
        return part._places()
    if isinstance(part, ShardedArray):
        return [Place(part.partition._extent, jax.tree.leaves(part)[0].ndim - 1)]
    if partition_of(part) is not None:
        return [*part.matrix._places(), Place(part.matrix._synapses, part.delays.ndim - 1)]
    return [None] * len(jax.tree.leaves(part))


def _viewed(part: Any, is_view: bool) -> Any:
    """The part as a function sees it, or back from that. Its leaves stay as they are."""
    if isinstance(part, ShardedArray):
        return part._checked() if is_view else part
    if isinstance(part, ShardedSynapses):
        return part._viewed(is_view)
    if partition_of(part) is not None:
        return dataclasses.replace(part, matrix=_viewed(part.matrix, is_view))
    return part


def _whole_type(array: Any, place: Place | None) -> Any:
    if place is None:
        return array
    shape, is_weak = place.whole_shape(array.shape), jax.typeof(array).weak_type
    return jax.ShapeDtypeStruct(shape, array.dtype, weak_type=is_weak)


def _outputs(device: Device, parts: list[Any], values: list[Value], like: Any) -> Iterator[Any]:
    """Each part as the caller gets it, and its values. The first ones are sharded as in `like`."""
    models, remaining = jax.tree.leaves(like, is_leaf=is_part), iter(values)
    for k, part in enumerate(parts):
        own = [next(remaining) for _ in jax.tree.leaves(part)]
        matrix = part.matrix if isinstance(part, DelayedMatrix) else part
        if partition_of(part) is not None and not getattr(matrix, "_is_view", False):
            raise ShapeError(NOT_PASSED)
        if k < len(models):
            is_sharded = isinstance(models[k], ShardedArray)
        elif is_part(part) and not is_quantity(part):
            is_sharded = False
        else:
            place = device.as_output(own[0]).place
            is_sharded = place == Place(device.neurons._extent, jax.numpy.ndim(own[0].array) - 1)
        yield ShardedArray(part, device.neurons) if is_sharded else _viewed(part, False), own


def _leaving(device: Device, value: Value, place: Place | None) -> Any:
    if place is None:
        return device.whole(value, is_expected=True)
    own = device.moved(value, place)
    return device.fill(place, own) if place.extent.kind == Kind.SYNAPSES and is_float(own) else own


def mapped(
    where: str, neurons: Partition, function: Callable[..., Any], args: Any, like: Any = ()
) -> Any:
    """`function(*args)`, as _device.py describes. Its first results are sharded as `like` is."""
    views = jax.tree.map(lambda part: _viewed(part, True), args, is_leaf=is_part)
    leaves, in_tree = jax.tree.flatten(views)
    places = [place for part in jax.tree.leaves(args, is_leaf=is_part) for place in _places(part)]
    # Specs must be given before the results are known, so results are sorted into a list for each.
    specs = [jax.P(), *map(neurons._spec, range(1, _MOST_AXES + 1))]
    checks: list[_faults.Check] = []
    out_places: list[Place | None] = []
    out_trees: list[Any] = []

    def spec_number(place: Place | None) -> int:
        return 0 if place is None else place.dim + 1

    def on_device(*arrays: Any) -> list[Any]:
        with placement.whole_network(True):
            closed, shapes = jax.make_jaxpr(
                lambda *whole: function(*jax.tree.unflatten(in_tree, whole)),
                # JAX multiplies out a psum of a constant, such as v.size, while it traces.
                axis_env=[(neurons._axis, 1)],
                return_shape=True,
            )(*map(_whole_type, arrays, places))
        device = Device(neurons, jax.lax.axis_index(neurons._axis), RULES, checks, _faults.none())
        pairs = zip(arrays, places, strict=True)
        given = [Value(device.guard(p, x) if p else x, p, is_argument=True) for x, p in pairs]
        values = device.run(closed, given)
        parts, structure = jax.tree.flatten(shapes, is_leaf=is_part)
        outputs = list(_outputs(device, parts, values, like))
        out_trees.append(jax.tree.structure(jax.tree.unflatten(structure, [x for x, _ in outputs])))
        out_places.extend(place for part, _ in outputs for place in _places(part))
        results = [_leaving(device, x, place) for x, place in zip(values, out_places, strict=True)]
        return [*results, _faults.agreed(device)]

    def local(*arrays: Any) -> tuple[list[list[Any]], jax.Array]:
        program = Program.of(on_device, *arrays)
        report_gathers(where, program)
        *results, fault = map(jax.numpy.asarray, program(*arrays))
        pairs = list(zip(results, map(spec_number, out_places), strict=True))
        return [[x for x, number in pairs if number == k] for k in range(len(specs))], fault

    in_specs = tuple(specs[spec_number(place)] for place in places)
    run = jax.shard_map(local, mesh=neurons.mesh, in_specs=in_specs, out_specs=(specs, jax.P()))
    lists, fault = run(*leaves)
    each = list(map(iter, lists))
    results = [next(each[spec_number(place)]) for place in out_places]
    if checks:
        results = _faults.raise_before(results, checks, fault)
    return jax.tree.unflatten(out_trees[0], results)


def on_shards(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` of the unsharded arguments, compiled, with each device doing its share.

    The function sees a `ShardedArray` as a plain array of all neurons. A result that has the
    neurons on its last axis, and depends on a sharded argument, goes out as a `ShardedArray`.
    """
    with jax.disable_jit(False):
        return _on_shards(function, only_partition("sharding.on_shards", args), *args)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_shards(function: Callable[..., Any], neurons: Partition, *args: Any) -> Any:
    return mapped("sharding.on_shards", neurons, function, args)
