"""Checks that each layer of docs/architecture.md uses only the layers before it."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The parts of the C++ core, lowest first. Each may include only itself and the parts before it.
CORE = {
    "core": ["include/ranvier/core/", "include/ranvier/error.h"],
    "toolchain": ["src/toolchain/", "include/ranvier/include_directory.h"],
    "product": ["src/product/", "include/ranvier/product.h"],
    "cpu": ["src/cpu/", "include/ranvier/cpu/"],
    "cuda": ["src/cuda/", "include/ranvier/cuda/", "include/ranvier/cuda_product.h"],
    "builders": ["src/builders/", "include/ranvier/builders.h"],
    "fuse": ["src/fuse/", "include/ranvier/fuse/", "include/ranvier/loop"],
    "adapters": ["src/xla/", "src/capi/"],
}
# A leaf may include the core and itself, and of another leaf only what BORROWED lists.
LEAVES = {
    "kernel": [
        *("src/kernel/", "include/ranvier/kernel", "include/ranvier/compiler.h"),
        *("include/brainevent/", "include/cuda_common.h", "include/curand_common.h"),
    ],
    "layout": ["src/layout/", "include/ranvier/layout"],
    "pararnn": ["src/pararnn/", "include/ranvier/pararnn/"],
    "services": ["src/services.cc"],
}
BORROWED = {
    "layout": {"include/ranvier/kernel/abi.h", "include/ranvier/kernel/parallel.h"},
    "services": {"src/kernel/services.h", "include/ranvier/layout/problem.h"},
}
# NVRTC compiles these, and it has no standard library.
DEVICE_HEADERS = (
    *("include/ranvier/core/", "include/ranvier/cuda/", "include/ranvier/pararnn/"),
    *("include/ranvier/layout/cuda.h", "include/ranvier/layout/index_map.h"),
)
C_HEADERS = {"stdint.h"}

_INCLUDE = re.compile(r'^#\s*include\s+(["<])([^">]+)', re.MULTILINE)


def part_of(name: str) -> str | None:
    parts = (CORE | LEAVES).items()
    return next((part for part, prefixes in parts if name.startswith(tuple(prefixes))), None)


def is_adapter(name: str) -> bool:
    """Whether the file goes into the library that Python loads, and not into the engine."""
    return name.startswith("src/capi/") or "/xla/" in name


def objection(name: str, included: str) -> str | None:
    """What is wrong, if anything, with one of Ranvier's files including another."""
    part, other = part_of(name), part_of(included)
    if name.startswith("include/") and included.startswith("src/"):
        return "which is not installed"
    if is_adapter(included) and not is_adapter(name):
        return "an adapter"
    if other in LEAVES and other != part and included not in BORROWED.get(str(part), ()):
        return "of a leaf"
    if part in CORE and other in CORE and list(CORE).index(other) > list(CORE).index(part):
        return "of a higher layer"
    return None


def check_cpp(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/**/*.h"), *root.glob("src/**/*.[hc]*")]):
        name = path.relative_to(root).as_posix()
        if part_of(name) is None:
            yield f"{name} is in no layer; add its folder to CORE or LEAVES"
            continue
        for bracket, header in _INCLUDE.findall(path.read_text()):
            found = [
                f"{top}/{header}" for top in ("include", "src") if (root / top / header).exists()
            ]
            if header.startswith("xla/ffi/") or header == "Python.h":
                if header == "Python.h" or "/xla/" not in name:
                    yield f"{name} includes {header}; only xla folders know XLA, and none Python"
            elif found and (reason := objection(name, found[0])):
                yield f"{name} includes {found[0]}, {reason}"
            elif bracket == "<" and name.startswith(DEVICE_HEADERS) and header not in C_HEADERS:
                yield f"{name} includes <{header}>, which NVRTC lacks"


def imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def check_python(root: Path) -> Iterator[str]:
    """import-linter checks the layers, but not a circle through a package's own `__init__`."""
    paths = {
        ".".join(path.relative_to(root / "python").with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in sorted((root / "python/ranvier").rglob("*.py"))
    }
    uses: dict[str, set[str]] = {}
    for name, path in paths.items():
        imports = list(imports_of(path))
        uses[name] = {each if each in paths else each.rpartition(".")[0] for each in imports}
        for module in imports:
            if f"{module}.".startswith("jax._src.") and name != "ranvier._runtime.jax_private":
                yield f"{name} imports {module}; only jax_private.py may"
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield f"These modules import each other in a circle: {', '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join([*check_cpp(ROOT), *check_python(ROOT)]) or None)
