"""The cache of built kernels, and a report on the installation."""

import ctypes
import platform

import jax
import jaxlib

from ranvier._kernels.cpp import engine
from ranvier._kernels.cpp.targets import list_registered_targets
from ranvier._runtime import native
from ranvier._runtime.version import __version__


def set_cache_dir(path: engine.PathLike | None) -> None:
    """Keeps built kernels in `path`, which is made when first needed. None restores the default."""
    engine.set_cache_directory(b"" if path is None else engine.encode(path, "path"))


def get_cache_dir() -> str:
    """Where built kernels are kept."""
    return native.ask(engine.cache_directory)[0]


def clear_cache(name: str | None = None) -> int:
    """Removes the entries of the module `name`, or all, and returns how many there were.

    Anything else in the directory stays, and modules already loaded keep working.
    """
    if name == "":
        return 0
    removed = ctypes.c_int64()
    engine.clear_cache(b"" if name is None else engine.encode(name, "name"), ctypes.byref(removed))
    return removed.value


def print_diagnostics() -> None:
    """Prints the versions, compilers, GPU architectures, cache and targets. It needs no GPU."""
    engine.announce_packages()
    targets = list_registered_targets()
    lines = [
        f"Ranvier: {__version__}",
        f"Python: {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"JAX: {jax.__version__}",
        f"jaxlib: {jaxlib.__version__}",
        *native.ask(engine.describe_toolchain),
        f"Registered FFI targets: {len(targets)}",
        *(f"  {name}" for name in targets),
    ]
    print("\n".join(lines))
