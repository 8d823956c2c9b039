"""The compiler's C interface (src/kernel/xla/capi.cc), and the conversions it needs."""

import ctypes
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax

from ranvier._runtime import native
from ranvier._runtime.errors import KernelError, PerformanceWarning

PathLike = str | os.PathLike[str]

_Text = ctypes.c_char_p
_List = native.Strings
_Pointer = ctypes.c_void_p
_Size = ctypes.c_size_t
_Notify = ctypes.CFUNCTYPE(None, ctypes.c_int, _Text)

build = native.function("ranvier_build", _List, _Text, _Notify, _Pointer)
compile_library = native.function("ranvier_compile_library", _List, _Text, _Notify, _Text, _Text)
open_module = native.function("ranvier_open_module", _Text, _List, _Pointer)
prepare_call = native.function(
    "ranvier_prepare_call", _Pointer, _Size, _Size, _List, _List, _Pointer
)
add_routine = native.function("ranvier_add_routine", _Text, _Pointer)
make_target = native.function("ranvier_make_target", _Pointer, ctypes.c_bool, _Pointer, _Pointer)
check_replacement = native.function("ranvier_check_replacement", _Pointer, _Pointer)
replace_target = native.function("ranvier_replace_target", _Pointer, _Pointer)
normalize_tokens = native.function("ranvier_normalize_tokens", _List, _Pointer)
set_cache_directory = native.function("ranvier_set_cache_directory", _Text)
cache_directory = native.function("ranvier_cache_directory", _Pointer)
clear_cache = native.function("ranvier_clear_cache", _Text, _Pointer)
set_toolchain = native.function("ranvier_set_toolchain", _Text, _List)
chosen_architectures = native.function("ranvier_chosen_architectures", _Pointer)
describe_toolchain = native.function("ranvier_describe_toolchain", _Pointer)

# The type of an XLA handler: a call frame in, an error out.
Handler = ctypes.CFUNCTYPE(_Pointer, _Pointer)


def encode(text: PathLike, what: str) -> bytes:
    """A string or path for the engine. `what` names it in errors."""
    if isinstance(text, os.PathLike):
        text = os.fspath(text)
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}.")
    if "\0" in text:
        raise KernelError(f"{what} holds a null character at position {text.index(chr(0))}.")
    return text.encode(errors="surrogateescape")


def encode_each(texts: Iterable[PathLike] | None, what: str) -> list[bytes]:
    if isinstance(texts, str | bytes | os.PathLike):
        raise TypeError(f"{what} must be a list; write [{texts!r}].")
    return [encode(text, f"An item of {what}") for text in (() if texts is None else texts)]


def c_list(items: list[bytes]) -> Any:
    return (_Text * (len(items) + 1))(*items, None)


def announce_packages() -> None:
    """Tells the engine where NVIDIA's wheels may be."""
    holders = [os.path.abspath(path) for path in sys.path if os.path.isdir(f"{path or '.'}/nvidia")]
    set_toolchain(b"package_directories", c_list(encode_each(holders, "sys.path")))


class Request:
    """The fields of a `BuildRequest` (include/ranvier/compiler.h)."""

    def __init__(self, name: str, verbose: bool) -> None:
        self._fields = [b"name", encode(name, "name")]
        self._verbose = verbose

    def add(self, field: str, values: Iterable[PathLike] | None, what: str) -> None:
        for value in encode_each(values, what):
            self._fields += [field.encode(), value]

    def set(self, **numbers: int) -> None:
        for field, number in numbers.items():
            if not -(2**31) <= number < 2**31 or number != int(number):
                raise ValueError(f"{field} must be a small integer, not {number!r}.")
            self.add(field, [str(int(number))], field)

    def add_flags(self, compile_flags: Any, link_flags: Any, include_paths: Any) -> None:
        self.add("compile_flags", compile_flags, "the compiler's flags")
        self.add("link_flags", link_flags, "extra_ldflags")
        self.add("include_paths", include_paths, "extra_include_paths")
        # Last on the path, for the kernels that include XLA's headers themselves.
        self.add("include_paths", [jax.ffi.include_dir()], "jaxlib's path")

    def run(self, function: Callable[..., None], *args: Any) -> None:
        """Hands the request to `build` or `compile_library`."""
        notices: list[tuple[int, bytes]] = []
        notify = _Notify(lambda *notice: notices.append(notice))
        announce_packages()
        includes = encode(native.ENGINE_DIR / "include", "The package's path")
        try:
            function(c_list(self._fields), includes, notify, *args)
        finally:
            for is_warning, text in notices:
                if is_warning:
                    warnings.warn(text.decode(errors="replace"), PerformanceWarning, stacklevel=5)
                elif self._verbose:
                    print(text.decode(errors="replace"))


def architecture_list(value: Any) -> list[str]:
    """One compute capability or several, as a list."""
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int | float) else [str(item) for item in value]
