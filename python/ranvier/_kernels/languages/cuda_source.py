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
_symbols = native.function("ranvier_device_kernel_symbols", *[ctypes.c_char_p] * 3, ctypes.c_void_p)

# Follows the user's source. The symbol of `report` spells out which parameters point to `const`.
_CONST_REPORT = """
#line 1 "parameter_check"
namespace ranvier_check {
template <class T> constexpr bool is_const = false;
template <class T> constexpr bool is_const<const T*> = true;
template <bool... Each> struct Flags {};
template <class... Ps> Flags<is_const<Ps>...> flags_of(void (*)(Ps...));
template <class> __global__ void report() {}
}
"""
# Follows the user's source too, and fails to compile unless the kernel's parameters fit the arrays.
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


def inspect_kernel(source: str, function: str, inputs: int) -> tuple[str, str, set[int]]:
    """Compiles a kernel, and returns its symbol, a hash of its code, and the inputs it may change.

    Those are the inputs whose parameters do not point to `const`.
    """
    report = f"ranvier_check::report<decltype(ranvier_check::flags_of(&{function}))>"
    text = engine.encode(f"{source}\n{_CONST_REPORT}", "gpu_kernel")
    cuda.locate_nvrtc()
    symbol, spelled, version = native.ask(_symbols, text, function.encode(), report.encode())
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

    def _compile(self, arrays: Sequence[Any], inputs: int) -> tuple[str, str, set[int]]:
        """`inspect_kernel`, which also checks the source against the arrays."""
        codes = ", ".join(str(_type_code(array.dtype)) for array in arrays)
        check = _PARAMETER_CHECK % {"codes": _CODES, "arrays": codes, "name": self.function}
        try:
            return inspect_kernel(f"{self.source}\n{check}", self.function, inputs)
        except CompilationError as error:
            if 'failed with "ranvier_parameters_mismatch"' not in error.compiler_output:
                raise
            raise TypeError(
                f"{self.name} must take one pointer to each array's element type, inputs first: "
                f"{describe(arrays)}. Scalars too arrive as pointers."
            ) from None

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        arrays = [*ins, *outs]
        symbol, version, unproven = self._compile(arrays, len(ins))
        warn_of_copies(self.name, unproven, aliases)
        code = DeviceCode("cuda", self.source, symbol, version)
        parameters = [ADDRESS] * len(arrays)
        return launch_natively(
            self.name, code, self.launch, parameters, ins, outs, aliases, unproven
        )
