"""The layout primitive and its rules.

Every operation is linear, but for a pad's constant. So a derivative is the same operation with
that constant zero, a transpose is the plan of the other direction, and a batch is one more axis
that the operation leaves alone.
"""

import ctypes
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import ad, batching

from ranvier._runtime import backends, cuda, native, trials
from ranvier._runtime.primitive import KernelPrimitive
from ranvier.layout import _plain
from ranvier.layout._errors import Unsupported
from ranvier.layout._problem import Op, Problem

_MOST_AXES = 16  # With those that vmap adds.

_prepare = native.function("ranvier_layout_prepare", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

layout_p = KernelPrimitive("ranvier_layout")


def apply(caller: str, problem: Problem, *arrays: jax.Array) -> jax.Array:
    """Runs a forward problem. The axes that it leaves alone stay sharded, if they are."""
    rank = arrays[0].ndim
    labels = {axis: f"axis{axis}" for axis in range(rank) if problem.leaves_alone(axis, rank)}
    moved = (
        dict(enumerate(map(labels.__getitem__, problem.first)))
        if problem.op == Op.PERMUTE
        else labels
    )
    return trials.split(
        lambda *args: layout_p.bind(*args, problem=problem),
        arrays,
        [labels] * len(arrays),
        [moved],
        name=f"ranvier.layout.{caller}",
    )[0]


def _results(*avals: Any, problem: Problem) -> list[jax.ShapeDtypeStruct]:
    shapes = problem.result_shapes([aval.shape for aval in avals])
    return [jax.ShapeDtypeStruct(shape, avals[0].dtype) for shape in shapes]


def _carrier(problem: Problem, dtype: np.dtype) -> np.dtype:
    """The type in which the engine gets the arrays. It holds every value of `dtype`."""
    if dtype.name in native.dtype_codes(with_complex=True):
        return dtype
    if jnp.issubdtype(dtype, jnp.integer):
        return np.dtype(np.int8)  # How XLA lays out narrower ones is not part of its interface.
    return dtype if jnp.finfo(dtype).bits == 8 and not problem.adds else np.dtype(np.float32)


def _trace(platform: str | None, *arrays: jax.Array, problem: Problem) -> Sequence[jax.Array]:
    dtype = np.dtype(arrays[0].dtype)
    if dtype.itemsize >= 8 and not jax.enable_x64.value:  # Its 64-bit context may have ended.
        with jax.enable_x64():
            return _trace(platform, *arrays, problem=problem)
    results = _results(*arrays, problem=problem)
    if all(0 in result.shape for result in results):
        return [jnp.zeros(result.shape, dtype) for result in results]
    if (carrier := _carrier(problem, dtype)) != dtype:
        value = np.frombuffer(problem.value, dtype).astype(carrier).tobytes()
        wider = (x.astype(carrier) for x in arrays)
        moved = _trace(platform, *wider, problem=dataclasses.replace(problem, value=value))
        return [y.astype(dtype) for y in moved]
    if not backends.runs_natively(platform, None):
        return _plain.run(problem, arrays)
    assert platform is not None
    fields = problem.fields([x.shape for x in arrays], dtype)
    if platform == "cuda":
        _prepare(fields.ctypes.data, fields.size, cuda.unavailable_reason() is None)
    aliases = {0: 0} if problem.op == Op.WRITE_SLICE and not problem.backward else None
    return native.ffi_call(platform, "layout", results, aliases)(*arrays, problem=fields)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, problem: Problem) -> tuple[Any, Any]:
    results = layout_p.bind(*primals, problem=problem)
    if not jnp.issubdtype(results[0].dtype, jnp.inexact):
        return results, [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    linear = dataclasses.replace(problem, value=b"")
    return results, layout_p.bind(*map(ad.instantiate_zeros, tangents), problem=linear)


def _transpose(cotangents: Sequence[Any], *args: Any, problem: Problem) -> list[Any]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(args)
    other = dataclasses.replace(problem, backward=not problem.backward, value=b"")
    pulled = layout_p.bind(*map(ad.instantiate_zeros, cotangents), problem=other)
    return [dx if ad.is_undefined_primal(x) else None for x, dx in zip(args, pulled, strict=True)]


def _batch(args: Sequence[Any], axes: Sequence[Any], *, problem: Problem) -> tuple[Any, Any]:
    sizes = [x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None]
    if not sizes:
        results = layout_p.bind(*args, problem=problem)
        return results, [None] * len(results)
    batches = [
        jnp.broadcast_to(x, (sizes[0], *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in zip(args, axes, strict=True)
    ]
    if batches[0].ndim > _MOST_AXES:
        raise Unsupported(
            f"ranvier.layout takes at most {_MOST_AXES} axes, with those of vmap. Merge some."
        )
    results = layout_p.bind(*batches, problem=problem.batched())
    return results, [0] * len(results)


layout_p.def_outputs(_results)
backends.register(layout_p, _trace)
ad.primitive_jvps[layout_p] = _jvp
ad.primitive_transposes[layout_p] = _transpose
batching.primitive_batchers[layout_p] = _batch
