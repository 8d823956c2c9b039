"""The refusal of a bad value that is traced, and so known only when the program runs."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from ranvier._runtime import backends, native, placement
from ranvier._runtime.arguments import Array
from ranvier._runtime.primitive import KernelPrimitive


def require(name: str, values: Any, is_good: Any, rule: str) -> Array:
    """`is_good`, which judges each of `values`. Where it is False, the caller must give NaN.

    On a CPU, a program that uses the result raises "<name>[3] is -1; <rule>" first. A GPU could
    not without waiting, and one shard of a `shard_map` would leave the others waiting.
    """
    values = jax.lax.stop_gradient(jnp.asarray(values))
    return _bind(jnp.asarray(is_good), values, name=name, rule=rule, trial_size=values.size)


def or_nan(is_good: Any, values: Any) -> Array:
    """`values`, with NaN where `is_good` is False. Integers have no NaN, and get 0."""
    filling = np.nan if jnp.issubdtype(values.dtype, jnp.inexact) else 0
    return jnp.where(is_good, values, np.asarray(filling, values.dtype))


def void_unless(verdicts: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """A loop's results, which wait for the checks that follow it, and are NaN if one fails."""
    is_good = functools.reduce(jnp.logical_and, verdicts)
    return [
        x if jnp.issubdtype(x.dtype, jax.dtypes.extended) else or_nan(is_good, x) for x in results
    ]


def reported_type(dtype: Any) -> np.dtype:
    """The type of `worst`."""
    kind = np.dtype(dtype).kind
    return np.dtype(f"{kind if kind in 'iu' else 'f'}{max(np.dtype(dtype).itemsize, 4)}")


def worst(is_good: Any, values: Any) -> Array:
    """One of the bad values, if there is one. It stands for all where no position is kept."""
    dtype = reported_type(jnp.result_type(values))
    lowest = -np.inf if dtype.kind == "f" else np.iinfo(dtype).min
    return jnp.where(is_good, np.asarray(lowest, dtype), jnp.asarray(values, dtype)).max()


def _bind(is_good: Array, values: Array, **params: Any) -> Array:
    is_shard = placement.is_one_shard() and not placement.whole_network.value
    if is_shard or values.size == 0:
        return is_good
    return check_p.bind(is_good, values, **params)[0]


def _trace(
    platform: str | None, is_good: Array, values: Array, *, trial_size: int, **text: Any
) -> list[Array]:
    if platform != "cpu":
        return [is_good]
    call = native.ffi_call("cpu", "check", jax.ShapeDtypeStruct(is_good.shape, bool))
    with jax.enable_x64():  # No type may be narrowed now.
        return [call(is_good, values, trial_size=np.array([trial_size], np.int64), **text)]


def _trace_spread(platform: str | None, is_good: Array, values: Array, **params: Any) -> Any:
    """In a program that XLA partitions, the devices agree first, so that all of them raise."""
    if platform != "cpu":
        return [is_good]
    (passed,) = _trace(
        platform, is_good.all(), worst(is_good, values), **params | {"trial_size": 1}
    )
    return [is_good & passed]


def _batch(args: Sequence[Array], axes: Sequence[Any], **params: Any) -> tuple[Any, list[int]]:
    pairs = zip(args, axes, strict=True)
    leading = (x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs)
    return [_bind(*jnp.broadcast_arrays(*leading), **params)], [0]


check_p = KernelPrimitive("ranvier_check")
check_p.def_abstract_eval(lambda is_good, values, **_: [is_good])
batching.primitive_batchers[check_p] = _batch
backends.register(check_p, _trace, _trace_spread)
