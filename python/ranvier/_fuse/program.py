"""A translated step, and what the engine does with one (fused_loop.cc and loop_plans.cc)."""

import ctypes
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier._runtime import cuda, native
from ranvier._runtime.errors import UnsupportedOperationError


def _function(name: str, *more: Any) -> Callable[..., None]:
    return native.function(name, ctypes.c_void_p, ctypes.c_size_t, *more, ctypes.c_void_p)


_build = _function("ranvier_fuse_build")
_is_built = _function("ranvier_fuse_is_built")
_describe = _function("ranvier_fuse_describe")
_cuda_prepare = _function("ranvier_fuse_cuda_prepare")
_cuda_fit = _function("ranvier_fuse_cuda_fit", ctypes.c_void_p)
_cuda_compile = _function("ranvier_fuse_cuda_compile", ctypes.c_int)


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
class Plan:
    """How a step would run on one kind of device."""

    description: str
    source: str  # Of a GPU's kernel, or of a CPU's stages.
    counts: dict[str, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    words: np.ndarray  # Only the engine reads them.
    constants: tuple[Any, ...]  # The arguments after the step's own.
    cpu_only: str = ""  # The first operation that a GPU lacks, in words.

    def _ask(self, function: Callable[..., None], *args: Any) -> list[str]:
        return native.ask(function, self.words.ctypes.data, self.words.size, *args)

    def _plan(self, function: Callable[..., None], *args: Any) -> Plan:
        description, source, *rest = self._ask(function, *args)
        return Plan(description, source, dict(zip(rest[::2], map(int, rest[1::2]), strict=True)))

    def prepare(self, platform: str | None) -> tuple[str, int]:
        """Builds the native code. Returns its FFI target and its bytes of scratch memory."""
        if platform == "cpu":
            return native.ffi_target("ranvier_cpu_fused_loop", "cpu"), int(self._ask(_build)[0])
        if platform != "cuda":
            raise UnsupportedOperationError("fused_scan runs only on CPUs and NVIDIA GPUs.")
        return native.ffi_target("ranvier_cuda_fused_loop", "CUDA"), self.load_on_gpus()

    def is_built(self) -> bool:
        """Whether this process has its code for the CPU."""
        return bool(self._ask(_is_built))

    def _check_for_gpu(self) -> None:
        if self.cpu_only:
            raise UnsupportedOperationError(f"On a GPU, fused_scan cannot fuse {self.cpu_only}.")

    def load_on_gpus(self) -> int:
        self._check_for_gpu()
        if reason := cuda.unavailable_reason():
            raise UnsupportedOperationError(f"fused_scan cannot run on this GPU: {reason}")
        return int(self._ask(_cuda_prepare)[0])

    def cpu_plan(self) -> Plan:
        return self._plan(_describe)

    def gpu_plan(self, target: Target | None = None) -> Plan:
        """Needs neither a GPU nor NVRTC."""
        self._check_for_gpu()
        fields = np.array(dataclasses.astuple(target or Target()), np.int64)
        return self._plan(_cuda_fit, fields.ctypes.data)

    def compiler_report(self, architecture: int) -> str:
        """Compiles the default target's kernel, and returns what registers and stack it takes."""
        cuda.locate_nvrtc()
        return self._ask(_cuda_compile, architecture)[0]

    def describe(self) -> str:
        try:
            on_gpu = self.gpu_plan().description
        except UnsupportedOperationError as error:
            on_gpu = error.args[0]
        return f"{self.cpu_plan().description}\n\nOn a GPU such as an H100: {on_gpu}"
