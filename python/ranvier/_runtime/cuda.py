"""The engine's CUDA backend: whether it can run here, and readying its kernels."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from ranvier._runtime import native
from ranvier._runtime.errors import CUDANotInstalledError

# Where the pip wheels of CUDA 13 and 12 put NVRTC, under the namespace package `nvidia`.
_WHEEL_LIBRARIES = ("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")

_SIGNATURE_CALL = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_prepare = native.function("ranvier_cuda_prepare", *_SIGNATURE_CALL)
_compile = native.function("ranvier_cuda_compile", *_SIGNATURE_CALL)
_KIND_AND_SHAPE = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_prepare_packing = native.function("ranvier_cuda_prepare_packing", ctypes.c_int, *_KIND_AND_SHAPE)
_prepare_dense = native.function("ranvier_cuda_prepare_generated_dense", *_KIND_AND_SHAPE)
_set_candidates = native.function("ranvier_set_nvrtc_candidates", native.Strings)
_unavailable_reason = native.function("ranvier_cuda_unavailable_reason", ctypes.c_void_p)


@functools.cache
def locate_nvrtc() -> list[Path]:
    """Tells the engine which NVRTC libraries pip has installed. It looks on the system itself."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    paths = [Path(root, library) for library in _WHEEL_LIBRARIES for root in roots]
    paths = [path for path in paths if path.exists()]
    _set_candidates((ctypes.c_char_p * (len(paths) + 1))(*map(os.fsencode, paths)))
    return paths


@functools.cache
def unavailable_reason() -> str | None:
    """Why the native kernels cannot run on this machine's GPUs, or None if they can."""
    locate_nvrtc()
    reason = native.Strings()
    _unavailable_reason(ctypes.byref(reason))
    return native.read_strings(reason)[0] or None


def usable_gpu() -> jax.Device:
    """JAX's first NVIDIA GPU. Raises, with the remedy, unless the native kernels can run there."""
    if reason := unavailable_reason():
        raise CUDANotInstalledError(reason)
    try:
        return jax.devices("cuda")[0]
    # JAX fails an assertion if it is told to use CUDA alone and finds no GPU.
    except (RuntimeError, AssertionError) as error:
        raise CUDANotInstalledError(
            "The driver has a GPU, but JAX does not use it. Install jax[cuda12] or jax[cuda13], "
            f"and unset JAX_PLATFORMS or add cuda to it. {error}"
        ) from error


def _size_from(function: Any, signature: npt.NDArray[np.int64], option: int) -> int:
    fields = np.ascontiguousarray(signature, np.int64)
    size = ctypes.c_size_t()
    function(fields.ctypes.data, fields.size, option, ctypes.byref(size))
    return size.value


def prepare(signature: npt.NDArray[np.int64]) -> int:
    """Returns a product's scratch bytes, after loading its kernels on the GPUs in use, if any.

    Loading can wait for a device, so it is best done before a program with collectives starts.
    """
    return _size_from(_prepare, signature, unavailable_reason() is None)


def prepare_packing(is_compact: bool, dtype_code: int, shape: tuple[int, ...]) -> None:
    """Loads the kernels that pack or compact (groups, length, batch) events, as `prepare` does."""
    if unavailable_reason() is None:
        _prepare_packing(is_compact, dtype_code, *shape)


def prepare_generated_dense(kind: int, groups: int, rows: int, cols: int) -> None:
    """Loads the kernel that writes out generated matrices, as `prepare` does."""
    if unavailable_reason() is None:
        _prepare_dense(kind, groups, rows, cols)


def compile_product(signature: npt.NDArray[np.int64], architecture: int) -> int:
    """Puts a product's kernels for sm_<architecture> in the disk cache, and returns their size.

    Needs NVRTC, but no GPU.
    """
    locate_nvrtc()
    return _size_from(_compile, signature, architecture)
