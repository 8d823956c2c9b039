"""The engine's shared library, through its C interface (src/capi/status.h)."""

import ctypes
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ranvier._runtime import errors

ENGINE_DIR = Path(__file__).parents[1] / "_engine"
Strings = ctypes.POINTER(ctypes.c_char_p)

_LIBRARY_PATH = ENGINE_DIR / "lib" / "libranvier_jax.so"

# The handlers of src/xla/, less their prefix "ranvier_cpu_" or "ranvier_cuda_".
_CUDA_HANDLERS = ["product", "bitpack", "compact", "generated_dense", "fused_loop", "layout"]
_CUDA_HANDLERS += ["linear_scan", "cell_pass"]
_CPU_HANDLERS = [*_CUDA_HANDLERS, "product_or_nan", "barrier", "require", "check"]
_CPU_HANDLERS += ["build_when_repaid"]
HANDLERS = {
    "cpu": ["ranvier_native_kernel", *(f"ranvier_cpu_{name}" for name in _CPU_HANDLERS)],
    "CUDA": ["ranvier_device_kernel", *(f"ranvier_cuda_{name}" for name in _CUDA_HANDLERS)],
}

_BUILTIN_ERRORS = {"InvalidArgument": ValueError, "OutOfMemory": MemoryError}


def is_built() -> bool:
    return _LIBRARY_PATH.exists()


@functools.cache
def library() -> ctypes.CDLL:
    """The library, which opens CUDA's only when it needs them."""
    if not is_built():
        raise ImportError(
            f"Ranvier's engine is missing from {_LIBRARY_PATH}. Install the package with pip, or "
            "run `make build` in a source checkout."
        )
    engine = ctypes.CDLL(str(_LIBRARY_PATH))
    engine.ranvier_last_error.restype = Strings
    return engine


def read_strings(strings: Any) -> list[str]:
    """Copies a list that the engine lent. A path that is not UTF-8 survives the round trip."""
    present = itertools.takewhile(lambda text: text is not None, strings)
    return [text.decode(errors="surrogateescape") for text in present]


def _last_error() -> Exception:
    # A lone surrogate would make the message unprintable.
    kind, message, *fields = (
        text.encode(errors="surrogateescape").decode(errors="replace")
        for text in read_strings(library().ranvier_last_error())
    )
    error_type: Any = _BUILTIN_ERRORS.get(kind) or getattr(errors, kind, RuntimeError)
    return error_type(message, **dict(zip(fields[::2], fields[1::2], strict=True)))


def function(name: str, *argtypes: Any) -> Callable[..., None]:
    """A function of the engine that raises the matching Python exception when it fails."""

    @functools.cache
    def resolve() -> Any:
        native = library()[name]
        native.argtypes = argtypes
        return native

    def call(*args: Any) -> None:
        if resolve()(*args):
            raise _last_error()

    return call


def ask(function: Callable[..., None], *args: Any) -> list[str]:
    """Calls a function whose last parameter receives a list of strings."""
    result: Any = Strings()
    function(*args, ctypes.byref(result))
    return read_strings(result)


_dtype_names = function("ranvier_dtype_names", ctypes.c_int, ctypes.c_void_p)


@functools.cache
def dtype_codes(with_complex: bool = False) -> dict[str, int]:
    """The engine's `DType` for each NumPy name that it has. Products take no complex type."""
    return {name: code for code, name in enumerate(ask(_dtype_names, with_complex))}


@functools.cache
def ffi_target(symbol: str, platform: str) -> str:
    """Registers a handler of the engine with XLA, once, and returns the target's name."""
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(library()[symbol]), platform=platform)
    return symbol


def ffi_call(platform: str, name: str, results: Any, aliases: Any = None) -> Callable[..., Any]:
    """`jax.ffi.ffi_call` of the handler that `HANDLERS` has for "cpu" or "cuda" under `name`."""
    target = ffi_target(f"ranvier_{platform}_{name}", platform.replace("cuda", "CUDA"))
    return jax.ffi.ffi_call(target, results, input_output_aliases=aliases)


def register_handlers() -> None:
    """Makes every handler known, for programs that were traced in another process.

    This starts no backend. JAX keeps the handlers for CUDA until it has that platform.
    """
    for platform, symbols in HANDLERS.items():
        for symbol in symbols:
            ffi_target(symbol, platform)
