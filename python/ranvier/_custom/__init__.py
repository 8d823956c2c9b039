"""Users' kernels as JAX operations."""

from ranvier._custom.backends import KernelEntry
from ranvier._custom.benchmark import BenchmarkConfig, benchmark_function
from ranvier._custom.benchmark_record import BenchmarkRecord
from ranvier._custom.benchmark_result import BenchmarkResult
from ranvier._custom.kernel import XLACustomKernel
from ranvier._custom.registry import get_all_primitive_names, get_primitives_by_tags, get_registry
from ranvier._custom.rules import defjvp, general_batching_rule

__all__ = [
    "BenchmarkConfig",
    "BenchmarkRecord",
    "BenchmarkResult",
    "KernelEntry",
    "XLACustomKernel",
    "benchmark_function",
    "defjvp",
    "general_batching_rule",
    "get_all_primitive_names",
    "get_primitives_by_tags",
    "get_registry",
]
