"""Users' kernels as JAX operations."""

from ranvier._kernels.backends import KernelEntry
from ranvier._kernels.languages.numba_cpu import numba_kernel
from ranvier._kernels.languages.numba_cuda import numba_cuda_callable, numba_cuda_kernel
from ranvier._kernels.languages.pallas_lfsr import (
    PallasLFSR88RNG,
    PallasLFSR113RNG,
    PallasLFSR128RNG,
    PallasLFSRRNG,
    get_pallas_lfsr_rng_class,
)
from ranvier._kernels.languages.warp_types import jaxinfo_to_warpinfo, jaxtype_to_warptype
from ranvier._kernels.registry import get_all_primitive_names, get_primitives_by_tags, get_registry
from ranvier._runtime.rules import defjvp, general_batching_rule

__all__ = [
    "KernelEntry",
    "PallasLFSR88RNG",
    "PallasLFSR113RNG",
    "PallasLFSR128RNG",
    "PallasLFSRRNG",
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
