"""Compile source, or find it in the cache, then load and register it."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ranvier._kernels.cpp import engine, targets
from ranvier._kernels.cpp.engine import PathLike
from ranvier._kernels.cpp.module import CompiledModule, build_module
from ranvier._runtime import native
from ranvier._runtime.errors import KernelError

Functions = Mapping[str, Sequence[str] | None] | Sequence[str] | None


@dataclasses.dataclass
class _Files:
    """Stands in for inline source."""

    paths: list[Path]
    separate: bool = False


def _request(
    name: str, sources: Any, functions: Functions, build_directory: PathLike | None, verbose: bool
) -> engine.Request:
    request = engine.Request(name, verbose)
    if isinstance(sources, _Files):
        request.add("file", sources.paths, "paths")
        request.set(separate=sources.separate)
    else:
        request.add("text", [sources] if isinstance(sources, str) else sources, "the sources")
    if isinstance(functions, Mapping):
        for function, tokens in functions.items():
            request.add(
                "detected_function" if tokens is None else "function", [function], "functions"
            )
            request.add("token", tokens, f"functions[{function!r}]")
    else:
        request.add("detected_function", functions, "functions")
    if build_directory is not None:
        request.add("cache_directory", [build_directory], "build_directory")
    return request


def _load(
    request: engine.Request, prefix: str | None, replace: bool, force_rebuild: bool
) -> CompiledModule:
    """Builds the module and, unless `prefix` is None, registers its functions."""
    request.set(force_rebuild=bool(force_rebuild))
    module = build_module(request)
    if prefix is not None:
        functions = {f"{prefix}.{name}": module[name] for name in module.function_names}
        platform = next(iter(functions.values())).platform
        targets.register_all(functions, platform, replace or force_rebuild, module.content_hash)
    return module


def load_cpp_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    functions: Functions = None,
    *,
    extra_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    force_rebuild: bool = False,
    replace: bool = False,
    auto_register: bool = True,
    target_prefix: str | None = None,
) -> CompiledModule:
    """Compiles C++17 source and loads it. Source with a CUDA kernel is built as CUDA.

    Args:
        name: Names the module in the cache, in errors and in its targets.
        cpp_sources: Source text, or a list of texts that are joined into one unit.
        functions: What to export: a dict from names to tokens, a list of names whose signatures
            are read from the source, or None for those with a `// @BE` annotation.
        extra_cflags: Arguments for the compiler, one to an item.
        extra_ldflags: Arguments for the link.
        extra_include_paths: Directories to search for headers.
        build_directory: A cache directory for this module alone.
        verbose: Print the commands and the compiler's warnings.
        force_rebuild: Ignore the cache. Implies `replace`.
        replace: Let this code take over targets that hold other code.
        auto_register: Register each function as the target "<target_prefix or name>.<function>".
        target_prefix: Stands in for `name` in the targets' names.
    """
    request = _request(name, cpp_sources, functions, build_directory, verbose)
    request.add_flags(extra_cflags, extra_ldflags, extra_include_paths)
    return _load(
        request, (target_prefix or name) if auto_register else None, replace, force_rebuild
    )


def load_cuda_inline(
    name: str,
    cuda_sources: str | Sequence[str],
    functions: Functions = None,
    *,
    extra_cuda_cflags: Sequence[str] | None = None,
    extra_ldflags: Sequence[str] | None = None,
    extra_include_paths: Sequence[PathLike] | None = None,
    build_directory: PathLike | None = None,
    verbose: bool = False,
    compute_capability: str | Sequence[str] | None = None,
    force_rebuild: bool = False,
    replace: bool = False,
    auto_register: bool = True,
    target_prefix: str | None = None,
    ninja_workers: int | None = None,
    optimization_level: int = 3,
    use_fast_math: bool = False,
    allow_cuda_graph: bool = True,
) -> CompiledModule:
    """Compiles CUDA source with nvcc and loads it. The other arguments are `load_cpp_inline`'s.

    Args:
        extra_cuda_cflags: Arguments for nvcc, one to an item.
        compute_capability: The GPUs to build for, such as "8.6" or "sm_86".
        ninja_workers: How many of a directory's files to compile at once; by default one a core.
        optimization_level: nvcc's -O, from 0 to 3.
        use_fast_math: Pass --use_fast_math.
        allow_cuda_graph: Let XLA record the launches in a CUDA graph and replay them.
    """
    request = _request(name, cuda_sources, functions, build_directory, verbose)
    request.add_flags(extra_cuda_cflags, extra_ldflags, extra_include_paths)
    request.add("architectures", engine.architecture_list(compute_capability), "compute_capability")
    request.set(
        cuda=True,
        workers=ninja_workers or 0,
        optimization_level=optimization_level,
        fast_math=bool(use_fast_math),
        allow_cuda_graph=bool(allow_cuda_graph),
    )
    return _load(
        request, (target_prefix or name) if auto_register else None, replace, force_rebuild
    )


def _one_file(filepath: PathLike, name: str | None) -> tuple[str, Any]:
    path = Path(filepath).expanduser().absolute()
    path.open("rb").close()  # For Python's own errors, such as FileNotFoundError.
    return path.stem if name is None else name, _Files([path])


def load_cpp_file(
    filepath: PathLike, functions: Functions = None, *, name: str | None = None, **kwargs: Any
) -> CompiledModule:
    """`load_cpp_inline` for a file, which may include its neighbours. `name` is its stem."""
    return load_cpp_inline(*_one_file(filepath, name), functions, **kwargs)


def load_cuda_file(
    filepath: PathLike, functions: Functions = None, *, name: str | None = None, **kwargs: Any
) -> CompiledModule:
    """`load_cuda_inline` for a file, which may include its neighbours. `name` is its stem."""
    return load_cuda_inline(*_one_file(filepath, name), functions, **kwargs)


def load_cuda_dir(
    directory: PathLike,
    functions: Functions = None,
    *,
    name: str | None = None,
    file_patterns: Sequence[str] | None = None,
    **kwargs: Any,
) -> CompiledModule:
    """Compiles the files that match `file_patterns` (["*.cu"]) in parallel, into one module.

    `name` defaults to the directory's. The other arguments are `load_cuda_inline`'s.
    """
    root = Path(directory).expanduser().resolve()
    patterns = [file_patterns] if isinstance(file_patterns, str) else file_patterns or ["*.cu"]
    matches = [
        path for pattern in patterns for path in sorted(root.glob(pattern)) if path.is_file()
    ]
    if not matches:
        problem = (
            f"No file matches {list(patterns)} in" if root.is_dir() else "There is no directory"
        )
        raise KernelError(f"{problem} {root}. Check the path and file_patterns.")
    files: Any = _Files(list(dict.fromkeys(matches)), separate=True)
    return load_cuda_inline(root.name if name is None else name, files, functions, **kwargs)


def normalize_tokens(tokens: Sequence[str]) -> list[str]:
    """Turns "args", "rets", "ctx.stream" and "attrs.<name>" into their short forms."""
    return native.ask(engine.normalize_tokens, engine.c_list(engine.encode_each(tokens, "tokens")))
