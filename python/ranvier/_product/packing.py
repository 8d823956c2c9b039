"""Events to packed words and to lists of active rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from ranvier._product.plain import is_event
from ranvier._runtime import backends, cuda, native, trials
from ranvier._runtime.arguments import Array
from ranvier._runtime.primitive import KernelPrimitive

Struct = jax.ShapeDtypeStruct


def _words(x: Any) -> list[Struct]:
    return [Struct((x.shape[0], -(-x.shape[1] // 32), x.shape[2]), np.uint32)]


def _lists(x: Any) -> list[Struct]:
    return [Struct(x.shape[:2], np.int32), Struct(x.shape[:1], np.int32)]


def _call(name: str, platform: Any, results: list[Struct], x: Array) -> Sequence[Array]:
    codes = native.dtype_codes()
    if platform == "cuda" and x.dtype.name in codes:  # The handler refuses any other.
        cuda.prepare_packing(name == "compact", codes[x.dtype.name], x.shape)
    return native.ffi_call(platform, name, results)(x)


def _trace_bitpack(platform: str | None, x: Array) -> Sequence[Array]:
    if x.size > 0 and backends.runs_natively(platform, None):
        return _call("bitpack", platform, _words(x), x)
    outer, words, inner = _words(x)[0].shape
    bits = jnp.pad(is_event(x), [(0, 0), (0, words * 32 - x.shape[1]), (0, 0)])
    shifted = bits.reshape(outer, words, 32, inner) << jnp.arange(32, dtype=np.uint32)[:, None]
    return [shifted.sum(2, dtype=np.uint32)]


def _trace_compact(platform: str | None, x: Array) -> Sequence[Array]:
    groups, length, _ = x.shape
    if x.size > 0 and backends.runs_natively(platform, None):
        scratch = Struct((8 * groups * (length // 256 + 2),), np.uint8)
        return _call("compact", platform, [*_lists(x), scratch], x)[:2]
    active = is_event(x).any(2)
    ids = jax.vmap(lambda row: jnp.flatnonzero(row, size=length))(active)
    return [ids.astype(np.int32), active.sum(1, dtype=np.int32)]


def _define(name: str, results: Any, trace: Any) -> KernelPrimitive:
    """A primitive of one (groups, length, batch) array, whose results lead with the groups."""
    primitive = KernelPrimitive(name)

    def batch(args: Sequence[Array], axes: Sequence[int]) -> tuple[list[Array], list[int]]:
        x = jnp.moveaxis(args[0], axes[0], 0)
        outs = primitive.bind(jax.lax.collapse(x, 0, 2))
        return [out.reshape(*x.shape[:2], *out.shape[1:]) for out in outs], [0] * len(outs)

    primitive.def_outputs(results)
    batching.primitive_batchers[primitive] = batch
    backends.register(primitive, trace)
    return primitive


_bitpack_p = _define("ranvier_bitpack", _words, _trace_bitpack)
_compact_p = _define("ranvier_compact", _lists, _trace_compact)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def pack(x: Array, axis: int) -> Array:
    """`axis` must not be negative."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    x = jax.lax.stop_gradient(x).reshape(math.prod(before), x.shape[axis], math.prod(after))
    dims = [{0: "outer", 2: "inner"}]
    # No warning: BitPackedBinary packs across trials too, and XLA drops what is not read.
    (words,) = trials.split(_bitpack_p.bind, [x], dims, dims, name="")
    return words.reshape(*before, words.shape[1], *after)


@functools.partial(jax.jit, inline=True)
def compact(x: Array) -> tuple[Array, Array]:
    """The rows of a vector or matrix that hold an event, padded with zeros, and their count."""
    x = jax.lax.stop_gradient(x).reshape(1, len(x), math.prod(x.shape[1:]))
    ids, count = trials.split(_compact_p.bind, [x], name="CompactBinary")
    return ids[0], count
