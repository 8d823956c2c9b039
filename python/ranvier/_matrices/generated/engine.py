"""The engine's builders and exports, which return compressed rows in host memory."""

import ctypes
import os
import weakref
from typing import Any, NamedTuple

import numpy as np

from ranvier._runtime import native

_INT, _INT64, _POINTER = ctypes.c_int, ctypes.c_int64, ctypes.c_void_p


class _Rows(ctypes.Structure):
    _fields_ = (
        *((name, _POINTER) for name in ("owner", "indptr", "indices", "draws")),
        ("rows", _INT64),
        ("entries", _INT64),
    )


_OUT = _INT, ctypes.POINTER(_Rows)
_REQUEST = _INT, _INT64, _INT64, ctypes.c_float, _INT64, ctypes.c_uint64, *[ctypes.c_bool] * 2
_build = native.function("ranvier_build_rows", *_REQUEST, *_OUT)
_build_shard = native.function("ranvier_build_shard", *_REQUEST, _INT64, _INT64, *_OUT)
_export = native.function("ranvier_export_rows", _INT64, _INT64, _POINTER, _INT, *_OUT)
_free = native.function("ranvier_free_rows", _POINTER)


class BuiltRows(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    draws: np.ndarray  #: Empty unless weights are drawn.


def _receive(function: Any, *args: Any) -> BuiltRows:
    out = _Rows()
    has_affinity = hasattr(os, "sched_getaffinity")
    function(*args, len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1, out)
    # The arrays borrow the engine's memory, which is freed when the last of them goes.
    release: Any = weakref.finalize(out, _free, out.owner)
    release.atexit = False

    def borrow(address: int | None, count: int, dtype: type) -> np.ndarray:
        if address is None:
            return np.empty(0, dtype)
        memory: Any = (ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address)
        memory.owner = out
        return np.frombuffer(memory, dtype)

    return BuiltRows(
        borrow(out.indptr, out.rows + 1, np.int64),
        borrow(out.indices, out.entries, np.int32),
        borrow(out.draws, out.entries, np.float32),
    )


def build_rows(*request: int | float) -> BuiltRows:
    """Takes the fields of `BuildRequest` in include/ranvier/builders.h, which must fit them."""
    return _receive(_build, *request)


def build_shard(*request: int | float) -> BuiltRows:
    """Takes the same, then the shard's first postsynaptic neuron and the one after its last."""
    return _receive(_build_shard, *request)


def export_rows(generator: Any, rows: int, cols: int, kind: int) -> BuiltRows:
    words = np.ascontiguousarray(generator, np.uint32)
    return _receive(_export, rows, cols, words.ctypes.data, kind)
