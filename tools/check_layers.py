"""Checks that each layer of docs/architecture.md uses only the layers before it."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Folders of C++, lowest first. Those on one line may use each other: the compiler of users' kernels
# needs the driver, and the built-in CUDA kernels need its NVRTC. The first match counts.
LAYERS = [
    ["include/ranvier/core/"],
    ["include/ranvier/cuda/", "include/ranvier/kernel/"],
    ["include/ranvier/cpu/", "include/ranvier/layout/", "include/ranvier/*.h"],
    ["include/brainevent/", "include/*.h"],
    ["src/engine/"],
    ["src/cuda/", "src/jit/"],
    ["src/layout/", "src/pararnn/"],
    ["include/ranvier/fuse/", "src/fuse/"],
    ["src/xla/", "src/capi/"],
]
# NVRTC compiles these, and it has no standard library.
DEVICE_FOLDERS = ("include/ranvier/core/", "include/ranvier/cuda/")
C_HEADERS = {"stdint.h"}

_INCLUDE = re.compile(r'^#\s*include\s+(["<])([^">]+)', re.MULTILINE)


def layer_of(name: str) -> int | None:
    for level, folders in enumerate(LAYERS):
        for folder in folders:
            if name.startswith(folder) or f"{name.rpartition('/')[0]}/*.h" == folder:
                return level
    return None


def check_cpp(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("include/**/*.h"), *root.glob("src/**/*.[hc]*")]):
        name = path.relative_to(root).as_posix()
        if (level := layer_of(name)) is None:
            yield f"{name} is in no layer; add its folder to LAYERS"
            continue
        for bracket, header in _INCLUDE.findall(path.read_text()):
            found = [
                f"{top}/{header}" for top in ("include", "src") if (root / top / header).exists()
            ]
            if header.startswith("xla/ffi/") or header == "Python.h":
                if header == "Python.h" or not name.startswith("src/xla/"):
                    yield f"{name} includes {header}; only src/xla knows XLA, and nothing Python"
            elif bracket == "<":
                if name.startswith(DEVICE_FOLDERS) and header not in C_HEADERS:
                    yield f"{name} includes <{header}>, which NVRTC lacks"
            elif found and (layer_of(found[0]) or 0) > level:
                yield f"{name} includes {found[0]}, of a higher layer"
            elif found and name.startswith("include/") and found[0].startswith("src/"):
                yield f"{name} includes {found[0]}, which is not installed"


def imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def check_python(root: Path) -> Iterator[str]:
    package = root / "python/ranvier"
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package).as_posix()
        is_export = path.name == "__init__.py" and not name.partition("/")[0].startswith("_")
        may_forward = is_export or name == "__init__.py" or name.startswith(("compat/", "_cli/"))
        for module in imports_of(path):
            if f"{module}.".startswith("ranvier.compat.") and not may_forward:
                yield f"{name} imports {module}; only the public modules' exports may"
            if f"{module}.".startswith("jax._src.") and name != "_runtime/jax_private.py":
                yield f"{name} imports {module}; only jax_private.py may"


if __name__ == "__main__":
    sys.exit("\n".join([*check_cpp(ROOT), *check_python(ROOT)]) or None)
