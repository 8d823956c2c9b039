"""From the product primitive to a call of the engine (src/xla/product_call.h)."""

import ctypes
import math

import jax
import numpy as np

from ranvier._product import plain
from ranvier._product.spec import ENGINE_ARRAYS, Arrays, Format, Primitive, Reading, Spec
from ranvier._runtime import backends, cuda, native
from ranvier._runtime.arguments import Array

_cpu_scratch_bytes = native.function(
    "ranvier_cpu_scratch_bytes", ctypes.c_void_p, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64)
)


def signature(spec: Spec, arrays: Arrays) -> np.ndarray:
    """Field for field, `Signature` of src/xla/product_call.cc."""
    codes = native.dtype_codes()
    sizes = (spec.primitive, spec.format, spec.rows, spec.cols, spec.entries, spec.weight_kind)
    operands = (spec.groups, spec.batch, spec.batch_last, spec.row_reading, spec.col_reading)
    result = ("initial" in arrays, codes[spec.dtype.name])
    options = (spec.places, spec.slots, *spec.delay_range, *result)
    dtypes = (codes[arrays[n].dtype.name] if n in arrays else -1 for n in ENGINE_ARRAYS)
    return np.array([*sizes, *operands, *options, *dtypes, *spec.whole], np.int64)


def _scratch_bytes(platform: str, fields: np.ndarray) -> int:
    if platform == "cuda":
        return cuda.prepare(fields)
    size = ctypes.c_int64()
    _cpu_scratch_bytes(fields.ctypes.data, fields.size, size)
    return size.value


def _call_engine(platform: str, spec: Spec, arrays: Arrays) -> Array:
    fields = signature(spec, arrays)
    args = [arrays[name] for name in ENGINE_ARRAYS if name in arrays]
    shape = spec.result_shape
    if "initial" in arrays:
        # XLA copies a loop's state that is reshaped around an in-place call, so undo the reshapes.
        if math.prod(spec.held_as) == math.prod(shape[1:]):
            shape = spec.held_as if spec.groups == 1 else (spec.groups, *spec.held_as)
        args.append(arrays["initial"].reshape(shape))
    results = (
        jax.ShapeDtypeStruct(shape, spec.dtype),
        jax.ShapeDtypeStruct((_scratch_bytes(platform, fields),), np.uint8),
    )
    suffix = "_or_nan" if spec.in_shards and platform == "cpu" else ""
    aliases = {len(args) - 1: 0} if "initial" in arrays else None
    call = native.ffi_call(platform, f"product{suffix}", results, aliases)
    return call(*args, signature=fields)[0].reshape(spec.result_shape)


def is_matrix_product(spec: Spec) -> bool:
    """Whether nothing is sparse, so that XLA's own matrix product is the best there is."""
    by_row = spec.primitive != Primitive.PULL and spec.row_reading != Reading.VALUES
    by_col = spec.primitive != Primitive.PUSH and spec.col_reading != Reading.VALUES
    return spec.format == Format.DENSE and not by_row and not by_col


def trace(platform: str | None, *args: Array, spec: Spec) -> list[Array]:
    """What the primitive lowers to; see `backends.register`."""
    arrays = dict(zip(spec.names, args, strict=True))
    is_wide = 8 in (spec.dtype.itemsize, *(array.dtype.itemsize for array in args))
    if is_wide and not jax.enable_x64.value:  # Traced in a 64-bit context that has since ended.
        with jax.enable_x64():
            return trace(platform, *args, spec=spec)
    spec, arrays = spec.reshaped(arrays)
    if 0 in spec.result_shape:
        return [jax.numpy.zeros(spec.result_shape, spec.dtype)]
    if is_matrix_product(spec) or not backends.runs_natively(platform, spec.backend):
        return [plain.product(spec, arrays)]
    assert platform is not None
    return [_call_engine(platform, spec, arrays)]
