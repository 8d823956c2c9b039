"""One `__global__` function, given as source, as a JAX operation. NVRTC compiles it."""

import ctypes
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from ranvier._kernels.cpp import engine
from ranvier._kernels.languages.copies import warn_of_copies
from ranvier._kernels.languages.device_kernel import ADDRESS, DeviceCode, launch_natively
from ranvier._kernels.languages.launch import Launch
from ranvier._runtime import cuda, native
from ranvier._runtime.errors import CompilationError
from ranvier._runtime.primitive import Avals, describe

_names = native.function("ranvier_device_kernel_names", ctypes.c_char_p, ctypes.c_void_p)
_inspect = native.function("ranvier_inspect_device_kernel", *[ctypes.c_char_p] * 3, ctypes.c_void_p)


def _type_code(dtype: Any) -> int:
    """An element's size, plus 16 for floating point, as src/kernel/xla/device_kernel.cc counts.

    Half-precision arrays may be read as their bits, and complex ones as their parts.
    """
    if dtype.kind == "c":
        return dtype.itemsize // 2 + 16
    return dtype.itemsize + (16 if dtype.kind == "f" and dtype.itemsize >= 4 else 0)


def inspect_kernel(
    source: str, function: str, inputs: int, arrays: Sequence[Any] = ()
) -> tuple[str, str, set[int]]:
    """Compiles a kernel, and returns its symbol, a hash of its code, and the inputs it may change.

    Those are the inputs whose parameters do not point to `const`. Given `arrays`, the parameters
    must fit them.
    """
    codes = ", ".join(str(_type_code(array.dtype)) for array in arrays)
    text = engine.encode(source, "gpu_kernel")
    cuda.locate_nvrtc()
    try:
        symbol, spelled, version = native.ask(_inspect, text, function.encode(), codes.encode())
    except CompilationError as error:
        if 'failed with "ranvier_parameters_mismatch"' not in error.compiler_output:
            raise
        raise TypeError(
            f"CUDA kernel {function!r} must take one pointer to each array's element type, inputs "
            f"first: {describe(arrays)}. Scalars too arrive as pointers."
        ) from None
    flags = re.findall(r"Lb([01])E", spelled)
    return symbol, version, {i for i in range(inputs) if flags[i : i + 1] != ["1"]}


def find_kernel(source: str, operation: str) -> str:
    """The source's only kernel, or the one named as the operation, or the one named "kernel"."""
    names = list(dict.fromkeys(native.ask(_names, engine.encode(source, "gpu_kernel"))))
    chosen = names if len(names) == 1 else [name for name in (operation, "kernel") if name in names]
    if not chosen:
        raise ValueError(
            f"{operation}: the CUDA source must have one __global__ function, or one named "
            f"{operation!r} or 'kernel'; found {names}."
        )
    return chosen[0]


@dataclasses.dataclass(frozen=True)
class CudaSourceKernel:
    source: str
    function: str
    launch: Launch
    platform = "gpu"

    @property
    def name(self) -> str:
        return f"CUDA kernel {self.function!r}"

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        arrays = [*ins, *outs]
        symbol, version, unproven = inspect_kernel(self.source, self.function, len(ins), arrays)
        warn_of_copies(self.name, unproven, aliases)
        code = DeviceCode("cuda", self.source, symbol, version)
        parameters = [ADDRESS] * len(arrays)
        return launch_natively(
            self.name, code, self.launch, parameters, ins, outs, aliases, unproven
        )
