"""Functions and loops that run on every device's own neurons."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier import _units
from ranvier._errors import DTypeError, ShapeError
from ranvier._fuse.scan import fused_scan
from ranvier._ops.arguments import MAX_NEURONS
from ranvier.sharding import _exchange
from ranvier.sharding._build import is_part
from ranvier.sharding._matrix import ShardedMatrix
from ranvier.sharding._neurons import Partition, ShardedArray
from ranvier.simulation import DelayedMatrix
from ranvier.simulation._time import whole

_MOST_AXES = 12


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


def _unwrap(tree: Any) -> Any:
    return jax.tree.map(
        lambda x: x.slots if isinstance(x, ShardedArray) else x, tree, is_leaf=is_part
    )


def _varies(neurons: Partition, tree: Any) -> bool:
    types = map(jax.typeof, jax.tree.leaves(tree))
    return any(neurons._axis in aval.manual_axis_type.varying for aval in types)


def _vary(neurons: Partition, tree: Any) -> Any:
    def vary(x: Any) -> Any:
        return x if _varies(neurons, x) else jax.lax.pcast(x, neurons._axis, to="varying")

    return jax.tree.map(vary, tree)


def _wrap(where: str, neurons: Partition, tree: Any) -> Any:
    """Marks the results that differ between devices."""

    def wrap(path: Any, part: Any) -> Any:
        if partition_of(part) is not None or not _varies(neurons, part):
            return part
        plain = _units.split(part)[0]
        if not isinstance(plain, jax.Array) or plain.shape[-1:] != (neurons.width,):
            raise ShapeError(
                f"{where}: the output{jax.tree_util.keystr(path)} differs between devices, but its "
                f"last axis is not their {neurons.width} slots. Return a value for each neuron, or "
                "compute it from what all devices have, such as the spikes that have arrived."
            )
        return ShardedArray(part, neurons)

    return jax.tree.map_with_path(wrap, tree, is_leaf=is_part)


def _mapped(neurons: Partition, function: Callable[..., Any], *args: Any) -> Any:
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
        return _wrap("sharding.on_shards", neurons, function(*_unwrap(args)))

    return _mapped(neurons, local, *args)


def silence(neurons: int, delay: int = 1, dtype: Any = bool) -> jax.Array:
    """No spikes in flight: how `scan` starts. It is the same for any number of devices.

    Args:
        neurons: of the whole network.
        delay: the steps from a spike to its arrival, and so between exchanges.
        dtype: of the step's spikes. Floats carry gradients.

    Returns:
        For bool, uint32 (delay, ceil(neurons / 32)), as `bitpack` gives; else (delay, neurons). The
        oldest spikes come first.
    """
    neurons = whole("sharding.silence", "neurons", neurons, 1, MAX_NEURONS)
    delay = whole("sharding.silence", "delay", delay, 1, 2**20)
    if np.dtype(dtype) == bool:
        return jnp.zeros((delay, _exchange.words_for(neurons)), np.uint32)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise DTypeError(f"sharding.silence: dtype is {np.dtype(dtype)}; expected bool or a float.")
    return jnp.zeros((delay, neurons), dtype)


def scan(
    step: Callable[..., Any],
    params: Any,
    init: tuple[Any, jax.Array],
    xs: Any = None,
    length: int | None = None,
    *,
    packed: bool = False,
    fuse: bool = True,
    fallback: bool = False,
) -> tuple[tuple[Any, jax.Array], Any]:
    """Steps a sharded network, and exchanges its spikes once per delay.

    Args:
        step: `step(params, state, arrived, x)` gives `(state, spikes, y)`. It sees one device's
            shards, as under `on_shards`. `spikes` are those of its slots. `arrived` holds all
            neurons' spikes of one delay before.
        params: what no step changes.
        init: the state, and the spikes in flight: at first, `silence(neurons, delay)`.
        xs, length, fallback: as for `fused_scan`.
        packed: gives `arrived` as a `BitPackedBinary`, so that products need not unpack it.
        fuse: False runs `lax.scan` between exchanges.

    Returns:
        What takes the place of `init` to go on, and the stacked `y`.
    """
    where = "sharding.scan"
    if not isinstance(init, tuple | list) or len(init) != 2 or not hasattr(init[1], "dtype"):
        raise TypeError(f"{where}: init must be (state, sharding.silence(neurons, delay)).")
    neurons, (state, flying) = only_partition(where, (params, init, xs)), init
    size = _exchange.words_for(neurons.neurons) if flying.dtype == np.uint32 else neurons.neurons
    is_known = flying.dtype == np.uint32 or jnp.issubdtype(flying.dtype, jnp.floating)
    if flying.shape[1:] != (size,) or len(flying) == 0 or not is_known:
        raise ShapeError(
            f"{where}: the spikes in flight are {flying.dtype}{list(flying.shape)}; expected those "
            f"of sharding.silence({neurons.neurons}, delay)."
        )
    if packed and flying.dtype != np.uint32:
        raise DTypeError(
            f"{where}: packed=True takes bool spikes, but {flying.dtype} is in flight."
        )
    lengths: set[Any] = {x.shape[0] if np.ndim(x) else None for x in jax.tree.leaves(xs)}
    if length is not None:
        lengths.add(whole(where, "length", length, 0, 2**31 - 1))
    if len(lengths) != 1 or None in lengths:
        raise ShapeError(f"{where}: length and the first axes of xs are {lengths}; expected one.")
    loop = jax.lax.scan if not fuse else _FUSED_OR_NOT if fallback else fused_scan
    return _scan(_Run(step, neurons, loop, lengths.pop(), bool(packed)), params, state, flying, xs)


_FUSED_OR_NOT = functools.partial(fused_scan, fallback=True)


class _Run(NamedTuple):
    step: Callable[..., Any]
    neurons: Partition
    loop: Any
    length: int
    keeps_words: bool


@functools.partial(jax.jit, static_argnums=0)
def _scan(run: _Run, *args: Any) -> Any:
    return _mapped(run.neurons, functools.partial(_epochs, run), *args)


def _next_state(neurons: Partition, like: Any, state: Any) -> Any:
    """`state`, with the types of the first one, `like`."""

    def match(path: Any, before: Any, after: Any) -> Any:
        if isinstance(before, ShardedArray):
            return _vary(neurons, after)
        if partition_of(before) is None and _varies(neurons, after):
            raise ShapeError(
                f"sharding.scan: state{jax.tree_util.keystr(path)} is whole on every device, but "
                "the step makes it depend on one device's neurons. Shard it with "
                "sharding.partition."
            )
        return after

    return jax.tree.map_with_path(match, like, state, is_leaf=is_part)


def _epochs(run: _Run, params: Any, like: Any, flying: Any, xs: Any) -> Any:
    """On one device. No spike of an epoch arrives before it ends, so its steps need no exchange."""
    step, neurons, loop, length, keeps_words = run
    read = _exchange.as_events if keeps_words else _exchange.unpack
    params, state, xs = _unwrap((params, like, xs))
    delay, is_packed = len(flying), flying.dtype == np.uint32
    dtype = np.dtype(bool) if is_packed else flying.dtype

    def one_step(state: Any, inputs: Any) -> Any:
        arrived, x = inputs
        arrived = read(arrived, neurons.neurons) if is_packed else arrived
        results = step(params, state, arrived, x)
        if not isinstance(results, tuple | list) or len(results) != 3:
            raise TypeError("sharding.scan: the step must return (state, spikes, output).")
        state, spikes, y = results
        if (np.shape(spikes), getattr(spikes, "dtype", None)) != ((neurons.width,), dtype):
            raise ShapeError(
                f"sharding.scan: the step's spikes are {spikes!r}; expected {dtype} for the "
                f"device's {neurons.width} slots. The type is the one given to sharding.silence."
            )
        return _next_state(neurons, like, state), (_vary(neurons, spikes), y)

    def epoch(carry: Any, xs: Any, steps: int = delay) -> Any:
        state, flying = carry
        if steps == 1 and loop is jax.lax.scan:  # XLA would copy the state into a loop of one step.
            state, outputs = one_step(state, jax.tree.map(lambda x: x[0], (flying, xs)))
            spikes, ys = jax.tree.map(lambda y: jnp.asarray(y)[None], outputs)
        else:
            state, (spikes, ys) = loop(one_step, state, (flying[:steps], xs))
        sent = (_exchange.exchange_bits if is_packed else _exchange.exchange_floats)(
            neurons, spikes
        )
        return (state, jnp.concatenate([flying[steps:], sent])), ys

    count, rest = divmod(length, delay)
    most = jax.tree.map(lambda x: x[: length - rest].reshape(count, delay, *x.shape[1:]), xs)
    carry, ys = jax.lax.scan(epoch, (state, flying), most, count)
    ys = jax.tree.map(lambda y: y.reshape(count * delay, *y.shape[2:]), ys)
    if rest:
        carry, last = epoch(carry, jax.tree.map(lambda x: x[length - rest :], xs), rest)
        ys = jax.tree.map(lambda *y: jnp.concatenate(y), ys, last)
    state = jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(carry[0]))
    return (state, carry[1]), _wrap("sharding.scan", neurons, ys)
