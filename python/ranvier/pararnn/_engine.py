"""From the package's primitives to calls of the engine (src/pararnn/xla/handlers.cc)."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import batching

from ranvier._runtime import backends, cuda, native, trials
from ranvier._runtime.primitive import KernelPrimitive

Array = jax.Array

_prepare = native.function(
    "ranvier_cuda_prepare_recurrence",
    *(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_void_p),
)


def for_each_sequence(array: Array, rank: int, sequences: Array) -> Array:
    """Broadcasts an array of that rank along the first axis of `sequences`, sharded alike."""
    zeros = jnp.zeros_like(sequences[:, :0].sum(range(1, sequences.ndim)), array.dtype)
    return array + zeros.reshape(-1, *[1] * rank)


def prepare_cuda(kernel: str, fields: Sequence[int], architecture: int | None = None) -> int:
    """Returns a call's elements of scratch, after loading its kernel on the GPUs in use, if any.

    With an `architecture`, the kernel is compiled for that into the disk cache instead.
    """
    if architecture is None:
        architecture = 0 if cuda.unavailable_reason() else -1
    cuda.locate_nvrtc()
    signature, scratch = np.array(fields, np.int64), ctypes.c_int64()
    is_scan = kernel == "linear_scan"
    _prepare(signature.ctypes.data, signature.size, is_scan, architecture, ctypes.byref(scratch))
    return scratch.value


def call(
    platform: str,
    kernel: str,
    fields: Sequence[int],
    args: Sequence[Array],
    outs: Sequence[Any],
    aliases: dict[int, int] | None = None,
) -> list[Array]:
    """`fields` describe the work, after a first one that is added here for the type."""
    dtype = args[0].dtype
    fields = [dtype == np.float64, *fields]
    results = [jax.ShapeDtypeStruct(out.shape, dtype) for out in outs]
    if platform == "cuda":
        scratch = prepare_cuda(kernel, fields)
        if kernel == "linear_scan":  # Its handler takes this result even if it needs none of it.
            results.append(jax.ShapeDtypeStruct((max(scratch, 1),), dtype))
    run = native.ffi_call(platform, kernel, results, aliases)
    values = run(*args, signature=np.array(fields, np.int64))
    return list(values[: len(outs)])


def _fold(primitive: KernelPrimitive, args: Sequence[Array], axes: Any, **params: Any) -> Any:
    """The rule of `vmap`: more sequences, in one call."""
    size = next(arg.shape[axis] for arg, axis in zip(args, axes, strict=True) if axis is not None)
    batch = 0

    def merge(arg: Array, axis: int | None) -> Array:
        nonlocal batch
        if axis is None:
            arg, axis = jnp.broadcast_to(arg, (size, *arg.shape)), 0
        at = _batch_axis(primitive, arg.ndim - 1)
        arg = jnp.moveaxis(arg, axis, at)
        batch = arg.shape[at + 1]
        return jax.lax.collapse(arg, at, at + 2)

    outs = primitive.bind(*map(merge, args, axes), **params)
    places = [_batch_axis(primitive, out.ndim) for out in outs]
    return [
        out.reshape(*out.shape[:at], size, batch, *out.shape[at + 1 :])
        for out, at in zip(outs, places, strict=True)
    ], places


def _batch_axis(primitive: KernelPrimitive, ndim: int) -> int:
    """Sequences come first, except in a cell's projected inputs, where heads do."""
    return int("cell" in primitive.name and ndim == 5)


def bind(primitive: KernelPrimitive, *args: Array, **params: Any) -> list[Array]:
    """Applies the primitive, and leaves each sequence on the device that has it."""
    apply = functools.partial(primitive.bind, **params)
    if jax.device_count() == 1:
        return list(apply(*args))
    outs = primitive.abstract_eval(*map(jax.typeof, args), **params)[0]
    dims = ([{_batch_axis(primitive, a.ndim): "batch"} for a in side] for side in (args, outs))
    return list(trials.split(apply, args, *dims, name="A recurrence"))


def primitive(
    name: str, outputs: Callable[..., Any], trace: Callable[..., list[Array]]
) -> KernelPrimitive:
    """An operation on independent sequences, which lowers to `trace(platform, *args, **params)`."""

    def lower(platform: str | None, *args: Array, **params: Any) -> list[Array]:
        # It may have been traced in a 64-bit context that has since ended.
        with jax.enable_x64(jax.enable_x64.value or args[0].dtype == np.float64):
            if any(arg.size == 0 for arg in args):
                return [jnp.zeros(out.shape, out.dtype) for out in outputs(*args, **params)]
            return trace(platform, *args, **params)

    result = KernelPrimitive(name)
    result.def_outputs(outputs)
    backends.register(result, lower)
    batching.primitive_batchers[result] = functools.partial(_fold, result)
    return result
