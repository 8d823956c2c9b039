"""brainevent's classes for timing a kernel's backends."""

from ranvier.compat.benchmark.record import BenchmarkRecord
from ranvier.compat.benchmark.result import BenchmarkResult
from ranvier.compat.benchmark.timing import BenchmarkConfig, benchmark_function

__all__ = ["BenchmarkConfig", "BenchmarkRecord", "BenchmarkResult", "benchmark_function"]
