"""Ranvier: event-driven (spiking) computation for JAX, on a C++ and CUDA engine."""

import importlib as _importlib
from typing import Any as _Any

from ranvier import config as config
from ranvier import random as random
from ranvier._fuse import *
from ranvier._io import pickles as _pickles
from ranvier._io.checkpoints.archive import load as load
from ranvier._io.checkpoints.archive import save as save
from ranvier._io.connectivity import read_connectivity as read_connectivity
from ranvier._io.errors import FileFormatError as FileFormatError
from ranvier._kernels.backends import KernelEntry as KernelEntry
from ranvier._kernels.cpp.compilers import CompilerBackend as CompilerBackend
from ranvier._kernels.cpp.compilers import CPPBackend as CPPBackend
from ranvier._kernels.cpp.compilers import CUDABackend as CUDABackend
from ranvier._kernels.cpp.compilers import HIPBackend as HIPBackend
from ranvier._kernels.cpp.loaders import load_cpp_file as load_cpp_file
from ranvier._kernels.cpp.loaders import load_cpp_inline as load_cpp_inline
from ranvier._kernels.cpp.loaders import load_cuda_dir as load_cuda_dir
from ranvier._kernels.cpp.loaders import load_cuda_file as load_cuda_file
from ranvier._kernels.cpp.loaders import load_cuda_inline as load_cuda_inline
from ranvier._kernels.cpp.loaders import normalize_tokens as normalize_tokens
from ranvier._kernels.cpp.module import CompiledModule as CompiledModule
from ranvier._kernels.cpp.targets import list_registered_targets as list_registered_targets
from ranvier._kernels.cpp.targets import register_ffi_target as register_ffi_target
from ranvier._kernels.cpp.utilities import clear_cache as clear_cache
from ranvier._kernels.cpp.utilities import get_cache_dir as get_cache_dir
from ranvier._kernels.cpp.utilities import print_diagnostics as print_diagnostics
from ranvier._kernels.cpp.utilities import set_cache_dir as set_cache_dir
from ranvier._kernels.languages.numba_cpu import numba_kernel as numba_kernel
from ranvier._kernels.languages.numba_cuda import numba_cuda_callable as numba_cuda_callable
from ranvier._kernels.languages.numba_cuda import numba_cuda_kernel as numba_cuda_kernel
from ranvier._kernels.languages.pallas_lfsr import PallasLFSR88RNG as PallasLFSR88RNG
from ranvier._kernels.languages.pallas_lfsr import PallasLFSR113RNG as PallasLFSR113RNG
from ranvier._kernels.languages.pallas_lfsr import PallasLFSR128RNG as PallasLFSR128RNG
from ranvier._kernels.languages.pallas_lfsr import PallasLFSRRNG as PallasLFSRRNG
from ranvier._kernels.languages.pallas_lfsr import (
    get_pallas_lfsr_rng_class as get_pallas_lfsr_rng_class,
)
from ranvier._kernels.languages.warp_types import jaxinfo_to_warpinfo as jaxinfo_to_warpinfo
from ranvier._kernels.languages.warp_types import jaxtype_to_warptype as jaxtype_to_warptype
from ranvier._kernels.registry import get_all_primitive_names as get_all_primitive_names
from ranvier._kernels.registry import get_primitives_by_tags as get_primitives_by_tags
from ranvier._kernels.registry import get_registry as get_registry
from ranvier._matrices.base import DataRepresentation as DataRepresentation
from ranvier._matrices.events.arrays import EventRepresentation as EventRepresentation
from ranvier._matrices.events.packed import BitPackedBinary as BitPackedBinary
from ranvier._matrices.events.packed import CompactBinary as CompactBinary
from ranvier._matrices.events.packed import bitpack as bitpack
from ranvier._matrices.events.unpacked import BinaryArray as BinaryArray
from ranvier._matrices.events.unpacked import WeightedArray as WeightedArray
from ranvier._matrices.generated.families import JITCNormalC as JITCNormalC
from ranvier._matrices.generated.families import JITCNormalR as JITCNormalR
from ranvier._matrices.generated.families import JITCScalarC as JITCScalarC
from ranvier._matrices.generated.families import JITCScalarMatrix as JITCScalarMatrix
from ranvier._matrices.generated.families import JITCScalarR as JITCScalarR
from ranvier._matrices.generated.families import JITCUniformC as JITCUniformC
from ranvier._matrices.generated.families import JITCUniformR as JITCUniformR
from ranvier._matrices.generated.matrix import JITCMatrix as JITCMatrix
from ranvier._matrices.stored.columns import Columns as Columns
from ranvier._matrices.stored.compressed import CSC as CSC
from ranvier._matrices.stored.compressed import CSR as CSR
from ranvier._matrices.stored.coordinate import COO as COO
from ranvier._matrices.stored.delays import CSRDelayLayout as CSRDelayLayout
from ranvier._matrices.stored.delays import csr_delay_deliver as csr_delay_deliver
from ranvier._matrices.stored.delays import csr_delay_deliver_layout as csr_delay_deliver_layout
from ranvier._matrices.stored.dense import Dense as Dense
from ranvier._matrices.stored.fixed import FixedNumConn as FixedNumConn
from ranvier._matrices.stored.fixed import FixedNumPerPost as FixedNumPerPost
from ranvier._matrices.stored.fixed import FixedNumPerPre as FixedNumPerPre
from ranvier._matrices.stored.plasticity_rules import csr_apply_on_post as csr_apply_on_post
from ranvier._matrices.stored.plasticity_rules import csr_apply_on_pre as csr_apply_on_pre
from ranvier._runtime import cuda as _cuda
from ranvier._runtime import native as _native
from ranvier._runtime.errors import *
from ranvier._runtime.public import publish as _publish
from ranvier._runtime.rules import defjvp as defjvp
from ranvier._runtime.rules import general_batching_rule as general_batching_rule
from ranvier._runtime.version import __version__ as __version__
from ranvier.compat import renamed as _renamed
from ranvier.compat.alias import alias_as_brainevent as alias_as_brainevent
from ranvier.compat.benchmark.record import BenchmarkRecord as BenchmarkRecord
from ranvier.compat.benchmark.result import BenchmarkResult as BenchmarkResult
from ranvier.compat.benchmark.timing import BenchmarkConfig as BenchmarkConfig
from ranvier.compat.benchmark.timing import benchmark_function as benchmark_function
from ranvier.compat.custom_kernel import XLACustomKernel as XLACustomKernel
from ranvier.compat.custom_op import XLACustomOp as XLACustomOp
from ranvier.compat.functions.generated import *
from ranvier.compat.functions.indices import *
from ranvier.compat.functions.plasticity import *
from ranvier.compat.functions.products import *
from ranvier.compat.functions.synapses import *
from ranvier.compat.hybrid import HybridConfig as HybridConfig
from ranvier.compat.hybrid import get_hybrid_config as get_hybrid_config
from ranvier.compat.hybrid import init_csr_config as init_csr_config
from ranvier.compat.primitives import *
from ranvier.compat.tcsr import TCSR as TCSR

__version_info__ = tuple(int(part) for part in __version__.split("."))

# `random` is left out: `import *` would hide Python's.
_publish(globals(), "config")
_pickles.register_old_paths(globals())

# An exported program needs these, and does nothing in Python that could set them up.
if _native.is_built():
    _native.register_handlers()
    _cuda.locate_nvrtc()

# Imported on first use, so that `import ranvier` stays quick.
_SUBMODULES = ("layout", "models", "nir", "pararnn", "plot", "sharding", "simulation")


def __getattr__(name: str) -> _Any:
    if name in _SUBMODULES:
        return _importlib.import_module(f"ranvier.{name}")
    return globals()[_renamed.successor(name)]
