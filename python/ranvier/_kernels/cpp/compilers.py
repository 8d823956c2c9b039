"""The compilers on their own: source in, shared library out, with no cache or entry points."""

import abc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ranvier._kernels.cpp import engine
from ranvier._kernels.cpp.engine import PathLike


class CompilerBackend(abc.ABC):
    """Builds shared libraries for one platform."""

    platform_name = "unknown"

    @abc.abstractmethod
    def compile_source(
        self,
        source: str,
        output_path: PathLike,
        build_dir: PathLike,
        *,
        extra_cflags: Sequence[str] | None = None,
        extra_ldflags: Sequence[str] | None = None,
        extra_include_paths: Sequence[PathLike] | None = None,
        verbose: bool = False,
        **kwargs: Any,
    ) -> str:
        """Compiles `source` into `output_path` and returns that. It works under `build_dir`."""


class CPPBackend(CompilerBackend):
    """The host's C++ compiler. `toolchain` is a path, an object with `cxx`, or None to search."""

    platform_name = "cpu"

    def __init__(self, toolchain: Any = None) -> None:
        self.toolchain = toolchain

    def compile_source(
        self,
        source: str,
        output_path: PathLike,
        build_dir: PathLike,
        *,
        extra_cflags: Sequence[str] | None = None,
        extra_ldflags: Sequence[str] | None = None,
        extra_include_paths: Sequence[PathLike] | None = None,
        verbose: bool = False,
        **kwargs: Any,
    ) -> str:
        request = _request(source, output_path, verbose)
        request.add_flags(extra_cflags, extra_ldflags, extra_include_paths)
        _choose(request, "host_compiler", getattr(self.toolchain, "cxx", self.toolchain))
        return _compile(request, output_path, build_dir)


class CUDABackend(CompilerBackend):
    """nvcc. `toolchain` is a path, an object with `nvcc` and perhaps `cxx`, or None to search."""

    platform_name = "cuda"

    def __init__(self, toolchain: Any = None) -> None:
        self.toolchain = toolchain

    def compile_source(
        self,
        source: str,
        output_path: PathLike,
        build_dir: PathLike,
        *,
        extra_cuda_cflags: Sequence[str] | None = None,
        extra_ldflags: Sequence[str] | None = None,
        extra_include_paths: Sequence[PathLike] | None = None,
        verbose: bool = False,
        gpu_arch: str | Sequence[str] = "sm_80",
        optimization_level: int = 3,
        use_fast_math: bool = False,
        **kwargs: Any,
    ) -> str:
        request = _request(source, output_path, verbose)
        request.add("compile_flags", kwargs.get("extra_cflags"), "extra_cflags")
        request.add_flags(extra_cuda_cflags, extra_ldflags, extra_include_paths)
        request.add("architectures", engine.architecture_list(gpu_arch), "gpu_arch")
        request.set(cuda=True, optimization_level=optimization_level, fast_math=bool(use_fast_math))
        _choose(request, "nvcc", getattr(self.toolchain, "nvcc", self.toolchain))
        _choose(request, "host_compiler", getattr(self.toolchain, "cxx", None))
        return _compile(request, output_path, build_dir)


class HIPBackend(CompilerBackend):
    """AMD GPUs, which Ranvier does not support."""

    platform_name = "hip"

    def compile_source(
        self, source: str, output_path: PathLike, build_dir: PathLike, **kwargs: Any
    ) -> str:
        raise NotImplementedError("Ranvier cannot build for HIP. Use CUDABackend or CPPBackend.")


def _request(source: str, output_path: PathLike, verbose: bool) -> engine.Request:
    request = engine.Request(Path(output_path).stem, verbose)
    request.add("text", [source], "source")
    return request


def _choose(request: engine.Request, field: str, program: PathLike | None) -> None:
    if program is not None:
        request.add(field, [program], "toolchain")


def _compile(request: engine.Request, output_path: PathLike, build_dir: PathLike) -> str:
    output = engine.encode(output_path, "output_path")
    request.run(engine.compile_library, output, engine.encode(build_dir, "build_dir"))
    return os.fspath(output_path)
