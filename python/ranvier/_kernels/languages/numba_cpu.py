"""`numba_kernel`: a Numba function as a JAX operation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ranvier._kernels.languages.copies import with_copies
from ranvier._kernels.languages.foreign import foreign_function, located
from ranvier._runtime import native, routines
from ranvier._runtime.packages import require
from ranvier._runtime.primitive import Avals

_TARGET = "ranvier_native_kernel"
routines.BY_TARGET[_TARGET] = lambda _, __, attributes: ("a Numba kernel", attributes["kernel"])


@dataclasses.dataclass(frozen=True)
class _NumbaKernel:
    dispatcher: Any
    platform = "cpu"

    @property
    def name(self) -> str:
        return f"Numba kernel {located(self.dispatcher.py_func)}"

    def emit(self, ins: Sequence[Any], outs: Avals, aliases: dict[int, int]) -> Sequence[Any]:
        from ranvier._kernels.languages.numba_build import register_kernel

        key, unproven = register_kernel(self.dispatcher, self.name, ins, outs, aliases)
        results, aliases = with_copies(ins, outs, aliases, unproven)
        target = native.ffi_target(_TARGET, "cpu")
        call = jax.ffi.ffi_call(target, results, input_output_aliases=aliases)
        return call(*ins, kernel=np.array([key], np.int64))[: len(outs)]


def is_numba_function(function: Any) -> bool:
    """Whether it is a result of `numba.njit`."""
    return isinstance(function, require("numba.core.registry").CPUDispatcher)


def numba_kernel(
    kernel: Callable[..., Any],
    outs: Any,
    *,
    vmap_method: str | None = None,
    input_output_aliases: dict[int, int] | None = None,
) -> Callable[..., Any]:
    """Makes a JAX function of a `numba.njit` kernel. XLA calls its machine code directly.

    Args:
        kernel: gets `(*ins, *outs)` as arrays, and fills the outputs, which start uninitialised.
        outs: a pytree of objects with `shape` and `dtype`.
        vmap_method: by default `vmap` runs the kernel once per element. With "broadcast_all" or
            "expand_dims", as in `jax.ffi.ffi_call`, it runs once, on arrays with a batch axis.
        input_output_aliases: maps an input's index to that of the output that shares its memory
            and so starts with its values.

    Returns:
        `f(*ins)`, whose result has the structure of `outs`.
    """
    if not is_numba_function(kernel):
        raise TypeError(
            f"numba_kernel: expected a function decorated with @numba.njit, got {kernel!r}. With "
            "NUMBA_DISABLE_JIT set, that decorator does nothing: unset it."
        )
    return foreign_function(_NumbaKernel(kernel), outs, vmap_method, input_output_aliases)
