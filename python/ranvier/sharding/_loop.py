"""The loop that steps a sharded network."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ranvier._product import packing
from ranvier._runtime.arguments import MAX_NEURONS, loop_length, whole
from ranvier._runtime.errors import DTypeError, ShapeError
from ranvier.sharding import _exchange
from ranvier.sharding._control import scan_to_fuse
from ranvier.sharding._neurons import Partition, ShardedArray
from ranvier.sharding._shards import mapped, only_partition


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
        step: `step(params, state, arrived, x)` gives `(state, spikes, y)`. It sees the whole
            network, as under `on_shards`. `arrived` holds the spikes of one delay before.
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
    inputs = jax.tree.leaves(xs, is_leaf=lambda x: isinstance(x, ShardedArray))
    length = loop_length(where, inputs, length, 2**31 - 1)
    run = _Run(step, neurons, length, bool(packed), bool(fuse), bool(fallback))
    with jax.disable_jit(False):
        return _scan(run, params, state, flying, xs)


class _Run(NamedTuple):
    step: Callable[..., Any]
    neurons: Partition
    length: int
    keeps_words: bool
    fuse: bool
    fallback: bool


@functools.partial(jax.jit, static_argnums=0)
def _scan(run: _Run, params: Any, state: Any, flying: Any, xs: Any) -> Any:
    epochs = functools.partial(_epochs, run)
    return mapped(
        "sharding.scan", run.neurons, epochs, (params, state, flying, xs), (state, flying)
    )


def _epochs(run: _Run, params: Any, state: Any, flying: Any, xs: Any) -> Any:
    """The unsharded loop. No spike of an epoch arrives before it ends, so its spikes are packed
    together; and packing sharded spikes is what exchanges them."""
    neurons, length = run.neurons.neurons, run.length
    read = _exchange.as_events if run.keeps_words else _exchange.unpack
    delay, is_packed = len(flying), flying.dtype == np.uint32
    dtype = np.dtype(bool) if is_packed else flying.dtype

    def one_step(state: Any, inputs: Any) -> Any:
        arrived, x = inputs
        results = run.step(params, state, read(arrived, neurons) if is_packed else arrived, x)
        if not isinstance(results, tuple | list) or len(results) != 3:
            raise TypeError("sharding.scan: the step must return (state, spikes, output).")
        state, spikes, y = results
        if (np.shape(spikes), getattr(spikes, "dtype", None)) != ((neurons,), dtype):
            raise ShapeError(
                f"sharding.scan: the step's spikes are {spikes!r}; expected {dtype} for the "
                f"{neurons} neurons. The type is the one given to sharding.silence."
            )
        return state, (spikes, y)

    def epoch(carry: Any, xs: Any, steps: int = delay) -> Any:
        state, flying = carry
        if run.fuse:
            state, (spikes, ys) = scan_to_fuse(one_step, state, (flying[:steps], xs), run.fallback)
        elif steps > 1:
            state, (spikes, ys) = jax.lax.scan(one_step, state, (flying[:steps], xs))
        else:  # XLA would copy the state into a loop of one step.
            state, outputs = one_step(state, jax.tree.map(lambda x: x[0], (flying, xs)))
            spikes, ys = jax.tree.map(lambda y: jnp.asarray(y)[None], outputs)
        sent = packing.pack(spikes, 1) if is_packed else _exchange.as_ones(spikes)
        return (state, jnp.concatenate([flying[steps:], sent])), ys

    count, rest = divmod(length, delay)
    most = jax.tree.map(lambda x: x[: length - rest].reshape(count, delay, *x.shape[1:]), xs)
    carry, ys = jax.lax.scan(epoch, (state, flying), most, count)
    ys = jax.tree.map(lambda y: y.reshape(count * delay, *y.shape[2:]), ys)
    if rest:
        carry, last = epoch(carry, jax.tree.map(lambda x: x[length - rest :], xs), rest)
        ys = jax.tree.map(lambda *y: jnp.concatenate(y), ys, last)
    return carry, ys
