"""A `cuda.jit` kernel as PTX, so that the engine can launch it without Python."""

import functools
import itertools
import operator
import re
from collections.abc import Sequence
from typing import Any

from ranvier._kernels.languages.device_kernel import ADDRESS, DeviceCode
from ranvier._kernels.languages.numba_reads import unproven_inputs
from ranvier._runtime.errors import KernelCompilationError
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import describe

numba = require("numba")
cuda = require("numba.cuda")

_OLDEST_ARCHITECTURE = (7, 5)
_FORWARDED_OPTIONS = ("fastmath", "lineinfo", "opt", "launch_bounds")
# Options of `cuda.jit` that only Numba's own linker and launcher honour.
_LAUNCHER_OPTIONS = ("debug", "link", "extensions", "max_registers", "shared_memory_carveout")
_DRIVER_FUNCTIONS = {"vprintf", "__assertfail"}

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")
_EXTERNAL_FUNCTION = re.compile(r"\.extern\s+\.func\s*(?:\([^)]*\))?\s*([\w$]+)")
_RELEASE = re.compile(r"release (\d+)\.(\d+)")


class NeedsNumbasLauncherError(Exception):
    """The engine cannot launch this kernel. The message completes "since ..."."""


def parameters_of(arrays: Sequence[Any]) -> list[int]:
    """Numba passes an array as: two null pointers, size, item size, data, shape, byte strides."""
    words = []
    for array in arrays:
        itemsize = array.dtype.itemsize
        spans = list(itertools.accumulate(reversed(array.shape), operator.mul, initial=itemsize))
        words += [0, 0, array.size, itemsize, ADDRESS, *array.shape, *spans[-2::-1]]
    return words


def _types_of(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(numba.types.Array(numba.from_dtype(a.dtype), a.ndim, "C") for a in arrays)


def _architecture() -> tuple[int, ...]:
    devices = cuda.gpus if cuda.is_available() else []
    return tuple(min((gpu.compute_capability for gpu in devices), default=_OLDEST_ARCHITECTURE))


@functools.cache
def _infer(dispatcher: Any, types: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    compile_cuda = require("numba.cuda.compiler").compile_cuda
    typed = compile_cuda(dispatcher.py_func, None, types, cc=_architecture()).type_annotation
    return typed.blocks, typed.typemap, typed.calltypes


def unproven_of(dispatcher: Any, arrays: Sequence[Any], inputs: int) -> set[int]:
    """Those of the first `inputs` arrays that the kernel is not proven only to read."""
    return unproven_inputs(dispatcher, _types_of(arrays), inputs, _infer)


@functools.cache
def _compile(dispatcher: Any, types: tuple[Any, ...]) -> str:
    options = dispatcher.targetoptions
    if used := [option for option in _LAUNCHER_OPTIONS if options.get(option)]:
        raise NeedsNumbasLauncherError(f"it is compiled with {', '.join(used)}")
    forwarded = {
        name: options[name] for name in _FORWARDED_OPTIONS if options.get(name) is not None
    }
    try:
        ptx, _ = cuda.compile_ptx(dispatcher.py_func, types, cc=_architecture(), **forwarded)
    except RuntimeError as error:
        raise NeedsNumbasLauncherError(f"it does not compile to PTX alone ({error})") from error
    if external := sorted(set(_EXTERNAL_FUNCTION.findall(ptx)) - _DRIVER_FUNCTIONS):
        raise NeedsNumbasLauncherError(f"it must be linked with {', '.join(external)}")
    if cuda.is_available() and (release := _RELEASE.search(ptx)):
        driver = require("numba.cuda.cudadrv.driver").driver.get_version()
        if tuple(map(int, release.groups())) > tuple(driver):
            raise NeedsNumbasLauncherError(f"the driver is older than CUDA {release.group()}")
    return ptx


def device_code(dispatcher: Any, name: str, arrays: Sequence[Any]) -> DeviceCode:
    """The kernel, compiled for these arrays. It takes `parameters_of(arrays)`."""
    try:
        ptx = _compile(dispatcher, _types_of(arrays))
    except NeedsNumbasLauncherError:
        raise
    except Exception as error:
        raise KernelCompilationError(
            f"{name} cannot be compiled for its inputs and outputs {describe(arrays)}: {error}"
        ) from error
    # Numba does not promise how it passes parameters, so check what can be checked.
    entries = _ENTRY.findall(ptx)
    widths = re.findall(r"\.param\s+\.[a-z](\d+)", entries[0][1]) if len(entries) == 1 else None
    if widths != ["64"] * len(parameters_of(arrays)):
        raise NeedsNumbasLauncherError("this release of Numba passes arrays in an unknown way")
    return DeviceCode("ptx", ptx, entries[0][0])
