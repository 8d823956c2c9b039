"""Compiles a Numba kernel for one call's arrays and hands it to the engine."""

import ctypes
import functools
import hashlib
import threading
import warnings
from collections.abc import Collection, Sequence
from typing import Any

from ranvier._kernels.languages import numba_entry
from ranvier._kernels.languages.copies import warn_of_copies
from ranvier._kernels.languages.numba_code import KernelCode
from ranvier._kernels.languages.numba_reads import infer_on_cpu, unproven_inputs
from ranvier._runtime import native, settings
from ranvier._runtime.errors import KernelCompilationError
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import describe

numba = require("numba")

_add_kernel = native.function("ranvier_add_native_kernel", ctypes.c_int64, ctypes.c_void_p)

_lock = threading.RLock()
_calls: dict[tuple[Any, ...], tuple[int, set[int]]] = {}
# By key, what must stay alive for the programs that call a kernel.
_registered: dict[int, Any] = {}


def _array_types(arrays: Sequence[Any], name: str) -> tuple[Any, ...]:
    for index, array in enumerate(arrays):
        if array.dtype.kind not in "biufc" or array.dtype.name.startswith(("float16", "float8")):
            raise TypeError(
                f"{name}: array {index} is {array.dtype}, which Numba lacks on the CPU. Convert "
                "it with astype, or pass its bits with jax.lax.bitcast_convert_type."
            )
    return tuple(numba.types.Array(numba.from_dtype(a.dtype), a.ndim, "C") for a in arrays)


def _compile(dispatcher: Any, name: str, arrays: Sequence[Any]) -> Any:
    types = _array_types(arrays, name)
    try:
        signature = numba.typeof(dispatcher).get_call_type(dispatcher.typingctx, types, {})
        if signature is None:
            raise TypeError(f"its signatures are {dispatcher.signatures}, or it needs object mode.")
    except Exception as error:
        raise KernelCompilationError(
            f"{name} cannot be compiled for its inputs and outputs {describe(arrays)}: {error}"
        ) from error
    if signature.return_type != numba.types.none:
        warnings.warn(
            f"{name} returns a value, which is ignored. Its results are what it writes to its "
            "last parameters.",
            stacklevel=2,
        )
    return dispatcher.overloads[signature.args]


@functools.cache
def _thread_setter() -> Any:
    """Numba's thread count belongs to the calling thread, so XLA's threads must set their own."""
    set_num_threads = numba.set_num_threads
    return numba.cfunc("void(int64)")(lambda count: set_num_threads(count))


def _thread_count() -> int:
    """The count to set before each call, or 0 while none was ever chosen."""
    restored = numba.config.NUMBA_NUM_THREADS if _thread_setter.cache_info().currsize else 0
    return settings.get_numba_num_threads() or restored


def _pool_is_exclusive() -> bool:
    """Numba's "workqueue" pool aborts the process if two threads use it at once."""
    try:
        return numba.threading_layer() == "workqueue"
    except ValueError:  # No kernel so far has a parallel loop.
        return False


def _register(compiled: Any, name: str, arrays: Sequence[Any], threads: int) -> int:
    """The key follows from the code, so a stored program finds the same code or none."""
    code = KernelCode(compiled)
    digest = hashlib.sha256(f"{name} {describe(arrays)} {threads} {code.digest}".encode()).digest()
    key = int.from_bytes(digest[:8], "little", signed=True)
    if key not in _registered:
        address, library = code.address()
        kernel = numba_entry.NativeKernel(
            entry=numba_entry.entry_point(compiled, _array_types(arrays, name)),
            code=address,
            name=name.encode(errors="replace"),
            set_threads=_thread_setter().address if threads else None,
            threads=threads,
            exclusive=code.raises_in_threads or _pool_is_exclusive(),
            loop_error=ctypes.addressof(numba_entry.LOOP_ERROR) if code.raises_in_threads else None,
        )
        _add_kernel(key, ctypes.byref(kernel))
        _registered[key] = kernel, compiled, library
    return key


def register_kernel(
    dispatcher: Any, name: str, ins: Sequence[Any], outs: Sequence[Any], aliased: Collection[int]
) -> tuple[int, set[int]]:
    """The key under which the engine runs the kernel on such arrays, and the inputs to copy."""
    arrays = [*ins, *outs]
    if len(arrays) > numba_entry.MAX_ARRAYS:
        raise ValueError(
            f"{name} has {len(arrays)} inputs and outputs; the limit is {numba_entry.MAX_ARRAYS}. "
            "Stack those of one shape."
        )
    threads = _thread_count()
    identity = (dispatcher, describe(arrays), len(ins), frozenset(aliased), threads)
    with _lock:
        if identity not in _calls:
            compiled = _compile(dispatcher, name, arrays)
            unproven = unproven_inputs(dispatcher, compiled.signature.args, len(ins), infer_on_cpu)
            warn_of_copies(name, unproven, aliased)
            _calls[identity] = _register(compiled, name, arrays, threads), unproven
        return _calls[identity]
