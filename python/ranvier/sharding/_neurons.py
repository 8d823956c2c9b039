"""Which device holds which neurons, and arrays that are laid out so."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from ranvier._runtime import units
from ranvier._runtime.arguments import MAX_NEURONS, is_traced, whole
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.sharding._places import Extent, Kind, Place, gathered, guarded, taken

Over = Any  # A Partition, a mesh of one axis, or a number of devices.


def mesh_of(where: str, over: Over) -> jax.sharding.Mesh:
    if isinstance(over, jax.sharding.Mesh):
        mesh = over
    elif hasattr(over, "__index__"):
        if not 1 <= operator.index(over) <= jax.device_count():
            raise ValueError(
                f"{where}: {over} devices were asked for, and JAX has {jax.device_count()}. For "
                "more on a CPU, start with jax.config.update('jax_num_cpu_devices', n)."
            )
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:over]), ("neurons",))
    else:
        raise TypeError(f"{where}: got {over!r}; expected a jax.sharding.Mesh or a device count.")
    if len(mesh.axis_names) != 1:
        raise ValueError(
            f"{where}: the mesh has the axes {mesh.axis_names}; a network is cut along one. Pass "
            "jax.make_mesh((devices,), ('neurons',)), and use vmap for trials."
        )
    processes = {device.process_index for device in mesh.devices}
    if len(processes) != jax.process_count():
        raise ValueError(
            f"{where}: the mesh has devices of {len(processes)} of the {jax.process_count()} "
            "processes; it needs some of each."
        )
    return mesh


@dataclasses.dataclass(frozen=True)
class Partition:
    """Device k of `mesh` holds the neurons from `bounds[k]` up to `bounds[k + 1]`.

    Each device has `width` slots. Those past its own neurons are padding: they start as copies of
    its last neuron, and no result depends on them.

    Attributes:
        bounds: one more than there are devices, rising from 0 to the number of neurons.
        mesh: has one axis. A number stands for that many of JAX's devices.
    """

    bounds: tuple[int, ...]
    mesh: jax.sharding.Mesh

    def __post_init__(self) -> None:
        mesh = mesh_of("Partition", self.mesh)
        bounds = tuple(whole("Partition", "a bound", b, 0, MAX_NEURONS - 64) for b in self.bounds)
        is_rising = list(bounds) == sorted(bounds)
        if len(bounds) != mesh.size + 1 or bounds[0] != 0 or bounds[-1] == 0 or not is_rising:
            raise ValueError(
                f"Partition: bounds is {bounds}; expected {mesh.size + 1} numbers that rise from 0 "
                "to the number of neurons, which is at least 1."
            )
        object.__setattr__(self, "mesh", mesh)
        object.__setattr__(self, "bounds", bounds)

    @classmethod
    def even(cls, neurons: int, mesh: Over) -> Self:
        """As many neurons on each device as on any other, to within one."""
        mesh = mesh_of("Partition.even", mesh)
        neurons = whole("Partition.even", "neurons", neurons, 1, MAX_NEURONS)
        return cls(tuple(neurons * k // mesh.size for k in range(mesh.size + 1)), mesh)

    @property
    def neurons(self) -> int:
        return self.bounds[-1]

    @functools.cached_property
    def width(self) -> int:
        """The slots of each device: the most neurons that one has, in whole words of 32."""
        return 32 * -(-max(self._counts) // 32)

    def build(self, values: Callable[[np.ndarray], Any]) -> Any:
        """Makes each device's part of an array where it lives.

        Args:
            values: from an int32 vector of neurons' numbers to an array with one element for each
                along its last axis, or to a pytree of such arrays.
        """

        def checked(k: int) -> Any:
            parts = values(self._ids(k))
            for part in jax.tree.leaves(parts):
                if np.shape(part)[-1:] != (self.width,) or is_traced(part):
                    raise ShapeError(
                        f"Partition.build: got an array of shape {np.shape(part)} for {self.width} "
                        "neurons; expected them along the last axis, and nothing traced."
                    )
            return jax.device_put(parts, self.mesh.devices[k])

        def joined(*parts: Any) -> ShardedArray:
            plain = [units.split(part)[0] for part in parts]
            return ShardedArray(units.restore(self._join(plain), units.split(parts[0])[1]), self)

        with jax.ensure_compile_time_eval():
            parts = list(map(checked, self._local()))
        return jax.tree.map(joined, *parts, is_leaf=is_quantity)

    def owned(self) -> "ShardedArray":
        """Its `slots` tell which hold a neuron, and not padding."""
        counts = self._counts
        return ShardedArray(
            self._place(np.arange(self.width) < counts[k] for k in self._local()), self
        )

    @property
    def _axis(self) -> Any:
        return self.mesh.axis_names[0]

    @property
    def _counts(self) -> tuple[int, ...]:
        return tuple(end - first for first, end in itertools.pairwise(self.bounds))

    @property
    def _extent(self) -> Extent:
        return Extent(Kind.NEURONS, self.neurons, self.width, self._counts)

    def _local(self) -> list[int]:
        """The positions of this process's devices."""
        here = jax.process_index()
        return [k for k, device in enumerate(self.mesh.devices) if device.process_index == here]

    def _ids(self, k: int) -> np.ndarray:
        ids = np.arange(self.width) + self.bounds[k]
        return ids.clip(max=max(self.bounds[k + 1] - 1, 0)).astype(np.int32)

    def _spec(self, ndim: int) -> Any:
        return jax.P(*[None] * (ndim - 1), self._axis)

    def _is_inside(self) -> bool:
        return self._axis in jax.sharding.get_abstract_mesh().manual_axes

    def _join(self, parts: Sequence[jax.Array]) -> jax.Array:
        *lead, last = parts[0].shape
        sharding = jax.NamedSharding(self.mesh, self._spec(parts[0].ndim))
        shape = (*lead, last * self.mesh.size)
        return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))

    def _place(self, parts: Iterable[np.ndarray]) -> jax.Array:
        """One array, from the parts of this process's devices, joined along the last axis."""
        with jax.ensure_compile_time_eval():
            devices = self.mesh.devices[self._local()]
            return self._join(list(map(jax.device_put, parts, devices)))

    def _parts(self, array: Any) -> Iterator[np.ndarray]:
        """The inverse of `_place`."""
        with jax.ensure_compile_time_eval():
            array = jax.device_put(array, jax.NamedSharding(self.mesh, self._spec(array.ndim)))
        by_device = {shard.device: shard.data for shard in array.addressable_shards}
        return (np.asarray(by_device[self.mesh.devices[k]]) for k in self._local())

    def _gather(self, array: jax.Array) -> jax.Array:
        """All of an array that is sharded along its last axis, on every device."""
        size = array.shape[-1] // self.mesh.size
        return _gather(
            self, array, Extent(Kind.NEURONS, array.shape[-1], size, (size,) * self.mesh.size)
        )

    def _share(self, rows: Iterable[Any]) -> np.ndarray:
        """Each local device gives a vector of int64; every process gets all, as rows."""
        words = [np.ascontiguousarray(row, np.int64).view(np.uint32) for row in rows]
        if jax.process_count() > 1:
            with jax.ensure_compile_time_eval():
                words = [np.asarray(self._gather(self._place(words)))]
        return np.concatenate(words).view(np.int64).reshape(self.mesh.size, -1)

    def _cut(self, array: Any) -> "ShardedArray":
        plain, unit = units.split(array)
        if jax.dtypes.issubdtype(plain.dtype, jax.dtypes.prng_key):
            raise DTypeError(
                "sharding.partition: an array holds a random key for each neuron. Pass its "
                "jax.random.key_data(keys).T, or draw simulation.normal by the neurons' numbers."
            )
        if is_traced(plain):
            return ShardedArray(units.restore(_cut(self, plain), unit), self)
        plain = np.asarray(plain)
        slots = self._place(plain[..., self._ids(k)] for k in self._local())
        return ShardedArray(units.restore(slots, unit), self)


def balanced(ends: np.ndarray, costs: np.ndarray, mesh: jax.sharding.Mesh) -> Partition:
    """Equal costs, given the cost of all the neurons before each of `ends`, which rise from 0."""
    cuts = np.interp(np.linspace(0, costs[-1], mesh.size + 1), costs, ends)
    return Partition((0, *np.rint(cuts[1:-1]).astype(int), ends[-1]), mesh)


def cumulative_costs(inputs: np.ndarray) -> np.ndarray:
    """From each neuron's synapses. The small cost of a neuron spreads those that have none."""
    return np.concatenate([[0], np.cumsum(64 * inputs.astype(np.int64) + 1)])


def is_quantity(value: Any) -> bool:
    return units.split(value)[1] is not None


@functools.partial(jax.jit, static_argnums=(0, 2))
def _gather(neurons: Partition, slots: jax.Array, extent: Extent) -> jax.Array:
    gather = functools.partial(gathered, Place(extent, slots.ndim - 1), neurons._axis)
    spec = neurons._spec(slots.ndim)
    return jax.shard_map(gather, mesh=neurons.mesh, in_specs=spec, out_specs=jax.P())(slots)


@functools.partial(jax.jit, static_argnums=0)
def _cut(neurons: Partition, array: jax.Array) -> jax.Array:
    def cut(array: jax.Array) -> jax.Array:
        place, device = Place(neurons._extent, array.ndim - 1), jax.lax.axis_index(neurons._axis)
        return guarded(place, device, taken(place, device, array))

    spec = neurons._spec(array.ndim)
    return jax.shard_map(cut, mesh=neurons.mesh, in_specs=jax.P(), out_specs=spec)(array)


@dataclasses.dataclass(frozen=True, eq=False)
class ShardedArray:
    """An array whose last axis is the neurons of a partition. A step sees it as a plain array.

    Attributes:
        slots: (..., devices x width), sharded along the last axis. It is the pytree's one leaf.
    """

    slots: Any
    partition: Partition = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.slots.shape[:-1], self.partition.neurons)

    @property
    def dtype(self) -> np.dtype:
        return self.slots.dtype

    def gather(self) -> Any:
        """The whole array, without padding, on every device. All processes must call it."""
        extent = self.partition._extent
        return units.linear(lambda slots: _gather(self.partition, slots, extent), self._checked())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.gather(), dtype, copy=copy)

    def _checked(self) -> Any:
        slots = self.partition.width * self.partition.mesh.size
        if self.slots.shape[-1:] != (slots,):
            raise ShapeError(
                f"A ShardedArray's slots have shape {self.slots.shape}; expected {slots} along the "
                "last axis. Make one with sharding.partition or Partition.build."
            )
        return self.slots


jax.tree_util.register_dataclass(ShardedArray)
