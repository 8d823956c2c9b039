"""Compiles a Numba kernel for one call's arrays and hands it to the engine."""

import collections
import ctypes
import functools
import hashlib
import threading
from collections.abc import Collection, Sequence
from typing import Any

from ranvier import _native
from ranvier._custom import numba_entry, settings
from ranvier._custom.numba_hazards import warn_of_hazards
from ranvier._custom.numba_writes import written_arrays
from ranvier._custom.packages import require
from ranvier._custom.primitive import describe
from ranvier._errors import KernelCompilationError

numba = require("numba")

_add_kernel = _native.function("ranvier_add_native_kernel", ctypes.c_int64, ctypes.c_void_p)

_lock = threading.RLock()
# Also keeps each kernel's code alive, for the programs that call it.
_keys: dict[tuple[Any, ...], tuple[int, list[int]]] = {}
_namesakes: collections.Counter[str] = collections.Counter()


def _array_types(arrays: Sequence[Any], readonly: Collection[int], name: str) -> tuple[Any, ...]:
    for index, array in enumerate(arrays):
        if array.dtype.kind not in "biufc" or array.dtype.name.startswith(("float16", "float8")):
            raise TypeError(
                f"{name}: array {index} is {array.dtype}, which Numba lacks on the CPU. Convert "
                "it with astype, or pass its bits with jax.lax.bitcast_convert_type."
            )
    return tuple(
        numba.types.Array(numba.from_dtype(array.dtype), array.ndim, "C", index in readonly)
        for index, array in enumerate(arrays)
    )


def _overload(dispatcher: Any, types: tuple[Any, ...]) -> Any:
    """The compiled form that takes `types`, or None if stated signatures refuse them."""
    signature = numba.typeof(dispatcher).get_call_type(dispatcher.typingctx, types, {})
    return signature and dispatcher.overloads[signature.args]


def _compile(
    dispatcher: Any, name: str, arrays: Sequence[Any], readonly: Collection[int]
) -> tuple[Any, tuple[Any, ...], list[int]]:
    """The compiled kernel, the types of its arrays, and the inputs of which it needs copies.

    JAX shares an input's memory with its other readers, so inputs are typed read-only. A kernel
    that compiles only for mutable ones may write to any of them. Stated signatures nearly always
    say "mutable" without meaning it, so there only the code counts.
    """
    types, mutable = _array_types(arrays, readonly, name), _array_types(arrays, (), name)
    try:
        compiled, may_write = _overload(dispatcher, types), False
    except Exception:
        compiled, may_write = None, True
    try:
        if compiled is None:
            compiled, types = _overload(dispatcher, mutable), mutable
        if compiled is None:
            raise TypeError(f"its signatures are {dispatcher.signatures}, or it needs object mode.")
    except Exception as error:
        raise KernelCompilationError(
            f"{name} cannot be compiled for its inputs and outputs {describe(arrays)}: {error}"
        ) from error
    written = readonly if may_write else written_arrays(compiled, types).intersection(readonly)
    return compiled, types, sorted(written)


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


def _new_key(description: str) -> int:
    """The same in every run of a script. Equal keys mean equal names, shapes and types."""
    _namesakes[description] += 1
    digest = hashlib.sha256(f"{description} {_namesakes[description]}".encode()).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def register_kernel(
    dispatcher: Any, name: str, ins: Sequence[Any], outs: Sequence[Any], aliased: Collection[int]
) -> tuple[int, list[int]]:
    """The key under which the engine runs the kernel on such arrays, and the inputs to copy."""
    arrays = [*ins, *outs]
    if len(arrays) > numba_entry.MAX_ARRAYS:
        raise ValueError(
            f"{name} has {len(arrays)} inputs and outputs; the limit is {numba_entry.MAX_ARRAYS}. "
            "Stack those of one shape."
        )
    readonly = frozenset(range(len(ins))).difference(aliased)
    threads = _thread_count()
    identity = (dispatcher, describe(arrays), readonly, threads)
    with _lock:
        if identity not in _keys:
            compiled, types, copied = _compile(dispatcher, name, arrays, readonly)
            warn_of_hazards(dispatcher, compiled, copied, name)
            kernel = numba_entry.NativeKernel(
                *numba_entry.entry_point(compiled, types, name),
                set_threads=_thread_setter().address if threads else None,
                threads=threads,
                exclusive=_pool_is_exclusive(),
            )
            key = _new_key(f"{name} {describe(arrays)} {copied}")
            _add_kernel(key, ctypes.byref(kernel))
            _keys[identity] = key, copied
        return _keys[identity]
