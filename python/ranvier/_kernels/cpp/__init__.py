"""C++ and CUDA source, compiled and loaded by the engine."""

from ranvier._kernels.cpp.compilers import CompilerBackend, CPPBackend, CUDABackend, HIPBackend
from ranvier._kernels.cpp.loaders import (
    load_cpp_file,
    load_cpp_inline,
    load_cuda_dir,
    load_cuda_file,
    load_cuda_inline,
    normalize_tokens,
)
from ranvier._kernels.cpp.module import CompiledModule
from ranvier._kernels.cpp.targets import list_registered_targets, register_ffi_target
from ranvier._kernels.cpp.utilities import (
    clear_cache,
    get_cache_dir,
    print_diagnostics,
    set_cache_dir,
)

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
