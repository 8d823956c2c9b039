"""One `__global__` function, given as source, as a JAX operation. NVRTC compiles it."""

import ctypes
import dataclasses
from collections.abc import Sequence
from typing import Any

from ranvier import _cuda, _native
from ranvier._custom.device_kernel import ADDRESS, DeviceCode, launch_natively
from ranvier._custom.launch import Launch
from ranvier._custom.primitive import Avals, describe
from ranvier._errors import CompilationError
from ranvier._jit import engine

_names = _native.function("ranvier_device_kernel_names", ctypes.c_char_p, ctypes.c_void_p)
_symbol = _native.function(
    "ranvier_device_kernel_symbol", ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p
)

# Follows the user's source, and fails to compile unless the kernel's parameters fit the arrays.
# A type's code is its size, plus 16 for floating point. Pointers to other types, such as `void`,
# `__half` or `float4`, state that the kernel reads the memory in its own way, and fit any array.
_PARAMETER_CHECK = """
#line 1 "parameter_check"
namespace ranvier_check {
template <class T> constexpr int code = 0;
template <class T> constexpr int code<const T> = code<T>;
%(codes)s
template <class T> __device__ constexpr bool fits(T**, int c) { return !code<T> || code<T> == c; }
template <class T> __device__ constexpr bool fits(T*, int) { return false; }
template <int... Arrays, class... Ps> __device__ constexpr bool takes(void (*)(Ps...)) {
  if constexpr (sizeof...(Ps) != sizeof...(Arrays)) return false;
  else return (fits(static_cast<Ps*>(nullptr), Arrays) && ...);
}
}
static_assert(ranvier_check::takes<%(arrays)s>(static_cast<decltype(&%(name)s)>(nullptr)),
              "ranvier_parameters_mismatch");
"""
_SIZES = ("char", "short", "int", "long", "long long")
_INTEGERS = ("bool", "char", *(f"{s} {size}" for s in ("signed", "unsigned") for size in _SIZES))
_CODES = "\n".join(
    f"template <> constexpr int code<{name}> = sizeof({name}) + {bonus};"
    for names, bonus in ((_INTEGERS, 0), (("float", "double"), 16))
    for name in names
)


def _type_code(dtype: Any) -> int:
    """Half-precision arrays may be read as their bits, and complex ones as their parts."""
    if dtype.kind == "c":
        return dtype.itemsize // 2 + 16
    return dtype.itemsize + (16 if dtype.kind == "f" and dtype.itemsize >= 4 else 0)


def find_kernel(source: str, operation: str) -> str:
    """The source's only kernel, or the one named as the operation, or the one named "kernel"."""
    names = list(dict.fromkeys(engine.ask(_names, engine.encode(source, "gpu_kernel"))))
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

    def _compile(self, arrays: Sequence[Any]) -> str:
        """Checks the source against the arrays, and returns the kernel's symbol."""
        codes = ", ".join(str(_type_code(array.dtype)) for array in arrays)
        check = _PARAMETER_CHECK % {"codes": _CODES, "arrays": codes, "name": self.function}
        checked = engine.encode(f"{self.source}\n{check}", "gpu_kernel")
        _cuda.locate_nvrtc()
        try:
            return engine.ask(_symbol, checked, self.function.encode())[0]
        except CompilationError as error:
            if 'failed with "ranvier_parameters_mismatch"' not in error.compiler_output:
                raise
            raise TypeError(
                f"{self.name} must take one pointer to each array's element type, inputs first: "
                f"{describe(arrays)}. Scalars too arrive as pointers."
            ) from None

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        arrays = [*ins, *outs]
        code = DeviceCode("cuda", self.source, self._compile(arrays))
        parameters = [ADDRESS] * len(arrays)
        return launch_natively(self.name, code, self.launch, parameters, ins, outs, aliases)
