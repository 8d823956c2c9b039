"""C++ and CUDA source, compiled and loaded by the engine."""

from ranvier._jit.backends import CompilerBackend, CPPBackend, CUDABackend, HIPBackend
from ranvier._jit.loaders import (
    load_cpp_file,
    load_cpp_inline,
    load_cuda_dir,
    load_cuda_file,
    load_cuda_inline,
    normalize_tokens,
)
from ranvier._jit.module import CompiledModule
from ranvier._jit.targets import list_registered_targets, register_ffi_target
from ranvier._jit.utilities import clear_cache, get_cache_dir, print_diagnostics, set_cache_dir

__all__ = [
    "CPPBackend",
    "CUDABackend",
    "CompiledModule",
    "CompilerBackend",
    "HIPBackend",
    "clear_cache",
    "get_cache_dir",
    "list_registered_targets",
    "load_cpp_file",
    "load_cpp_inline",
    "load_cuda_dir",
    "load_cuda_file",
    "load_cuda_inline",
    "normalize_tokens",
    "print_diagnostics",
    "register_ffi_target",
    "set_cache_dir",
]
