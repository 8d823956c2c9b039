"""The engine's CUDA backend for fused loops (src/fuse/cuda/plan.h)."""

import ctypes
import dataclasses

import numpy as np
import numpy.typing as npt

from ranvier._runtime import cuda, native
from ranvier._runtime.errors import UnsupportedOperationError

Words = npt.NDArray[np.int64]

_PROGRAM = (ctypes.c_void_p, ctypes.c_size_t)
_prepare = native.function("ranvier_fuse_cuda_prepare", *_PROGRAM, ctypes.c_void_p)
_fit = native.function("ranvier_fuse_cuda_fit", *_PROGRAM, ctypes.c_void_p, ctypes.c_void_p)
_compile = native.function("ranvier_fuse_cuda_compile", *_PROGRAM, ctypes.c_int, ctypes.c_void_p)


@dataclasses.dataclass(frozen=True)
class Target:
    """Field for field, `CudaTarget`. A negative number leaves the engine's default."""

    multiprocessors: int = -1
    most_blocks: int = -1
    most_threads: int = -1
    shared_bytes: int = -1
    registers: int = -1
    one_block_work: int = -1


@dataclasses.dataclass(frozen=True)
class Kernel:
    source: str
    blocks: int
    threads: int
    shared_bytes: int
    scratch_bytes: int
    description: str


def prepare(words: Words) -> int:
    """Compiles the loop and loads it on the GPUs in use. Returns its scratch bytes."""
    if reason := cuda.unavailable_reason():
        raise UnsupportedOperationError(f"fused_scan cannot run on this GPU: {reason}")
    size = ctypes.c_size_t()
    _prepare(words.ctypes.data, words.size, ctypes.byref(size))
    return size.value


def fit(words: Words, target: Target) -> Kernel:
    """The kernel that such a device would run. Needs neither a GPU nor NVRTC."""
    fields = np.array(dataclasses.astuple(target), np.int64)
    source, description, *sizes = native.ask(
        _fit, words.ctypes.data, words.size, fields.ctypes.data
    )
    blocks, threads, shared_bytes, scratch_bytes = map(int, sizes)
    return Kernel(source, blocks, threads, shared_bytes, scratch_bytes, description)


def compiler_report(words: Words, architecture: int) -> str:
    """Compiles the default target's kernel, and returns what registers and stack it takes."""
    cuda.locate_nvrtc()
    return native.ask(_compile, words.ctypes.data, words.size, architecture)[0]
