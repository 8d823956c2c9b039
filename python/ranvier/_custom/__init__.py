"""Users' kernels as JAX operations."""

from ranvier._custom.backends import KernelEntry
from ranvier._custom.benchmark import BenchmarkConfig, benchmark_function
from ranvier._custom.benchmark_record import BenchmarkRecord
from ranvier._custom.benchmark_result import BenchmarkResult
from ranvier._custom.kernel import XLACustomKernel
from ranvier._custom.lfsr import (
    PallasLFSR88RNG,
    PallasLFSR113RNG,
    PallasLFSR128RNG,
    PallasLFSRRNG,
    get_pallas_lfsr_rng_class,
)
from ranvier._custom.numba_cpu import numba_kernel
from ranvier._custom.numba_cuda import numba_cuda_callable, numba_cuda_kernel
from ranvier._custom.registry import get_all_primitive_names, get_primitives_by_tags, get_registry
from ranvier._custom.rules import defjvp, general_batching_rule
from ranvier._custom.warp_types import jaxinfo_to_warpinfo, jaxtype_to_warptype

__all__ = [
    "BenchmarkConfig",
    "BenchmarkRecord",
    "BenchmarkResult",
    "KernelEntry",
    "PallasLFSR88RNG",
    "PallasLFSR113RNG",
    "PallasLFSR128RNG",
    "PallasLFSRRNG",
    "XLACustomKernel",
    "benchmark_function",
    "defjvp",
    "general_batching_rule",
    "get_all_primitive_names",
    "get_pallas_lfsr_rng_class",
    "get_primitives_by_tags",
    "get_registry",
    "jaxinfo_to_warpinfo",
    "jaxtype_to_warptype",
    "numba_cuda_callable",
    "numba_cuda_kernel",
    "numba_kernel",
]
