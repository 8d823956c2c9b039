"""`lax.optimization_barrier`, which on the CPU jaxlib 0.10 drops before it fuses."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad, batching

from ranvier._runtime import backends, native
from ranvier._runtime.jax_private import Primitive


def barrier(*arrays: jax.Array) -> Sequence[jax.Array]:
    """The arrays, none of which is used before all are computed."""
    return _barrier_p.bind(*arrays)


def _trace(platform: str | None, *arrays: jax.Array) -> Sequence[jax.Array]:
    if platform != "cpu" or jax.__version_info__ >= (0, 12):
        return jax.lax.optimization_barrier(arrays)
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arrays]
    aliases = {k: k for k in range(len(arrays))}
    with jax.enable_x64():  # No type may be narrowed now.
        return native.ffi_call("cpu", "barrier", results, aliases)(*arrays)


def _batch(arrays: Sequence[Any], axes: Sequence[Any]) -> tuple[Any, Any]:
    return barrier(*arrays), axes


_barrier_p = Primitive("ranvier_barrier")
_barrier_p.multiple_results = True
_barrier_p.def_impl(lambda *arrays: arrays)
_barrier_p.def_abstract_eval(lambda *types: types)
backends.register(_barrier_p, _trace)
ad.deflinear2(_barrier_p, lambda cotangents, *_: cotangents)
batching.primitive_batchers[_barrier_p] = _batch
