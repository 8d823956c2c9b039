"""The loop that steps a sharded network."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._errors import DTypeError, ShapeError
from ranvier._fuse.scan import fused_scan
from ranvier._ops.arguments import MAX_NEURONS
from ranvier.sharding import _exchange
from ranvier.sharding._neurons import Partition, ShardedArray
from ranvier.sharding._shards import (
    is_part,
    mapped,
    only_partition,
    partition_of,
    unwrap,
    vary,
    wrap,
)
from ranvier.simulation._time import whole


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
    if isinstance(flying, ShardedArray):
        raise ShapeError(
            f"{where}: the spikes in flight are sharded, but every device needs all of them. Keep "
            "sharding.silence out of sharding.partition."
        )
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
    return mapped(run.neurons, functools.partial(_epochs, run), *args)


def _next_state(neurons: Partition, like: Any, state: Any) -> Any:
    """`state`, with the types of the first one, `like`."""

    def match(path: Any, before: Any, after: Any) -> Any:
        if isinstance(before, ShardedArray):
            return vary(neurons, after)
        if partition_of(before) is None and neurons._varies(after):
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
    params, state, xs = unwrap((params, like, xs))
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
        return _next_state(neurons, like, state), (vary(neurons, spikes), y)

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
    return (state, carry[1]), wrap("sharding.scan", neurons, ys)
